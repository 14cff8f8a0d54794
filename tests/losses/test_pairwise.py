import itertools
import math

import pytest
import torch
from sklearn.metrics import ndcg_score
from torch.testing import assert_close

from diffopt import losses

BASELINES = [losses.RankNetLoss, losses.AdjacentPairsLoss, losses.LambdaRankLoss, losses.HuberLoss, losses.CauchyLoss]


def ordered_pairs(relevance):
    return [(i, j) for i, j in itertools.permutations(range(len(relevance)), 2) if relevance[i] > relevance[j]]


def test_ranknet_is_the_sum_over_ordered_pairs():
    scores, relevance = torch.randn(7, dtype=torch.float64), torch.tensor([0, 2, 1, 0, 0, 1, 2])
    pairs = [math.log1p(math.exp(scores[j] - scores[i])) for i, j in ordered_pairs(relevance)]
    assert losses.RankNetLoss()(scores, relevance).item() == pytest.approx(sum(pairs))
    assert losses.RankNetLoss(damped=True)(scores, relevance).item() == pytest.approx(sum(map(math.log1p, pairs)))


def test_adjacent_pairs_are_those_with_no_relevance_between_them():
    scores, relevance = torch.randn(7, dtype=torch.float64), torch.tensor([0, 5, 2, 0, 9, 2, 5])
    pairs = [(i, j) for i, j in ordered_pairs(relevance) if not any(relevance[j] < r < relevance[i] for r in relevance)]
    expected = sum(math.log1p(math.log1p(math.exp(scores[j] - scores[i]))) for i, j in pairs)
    assert losses.AdjacentPairsLoss()(scores, relevance).item() == pytest.approx(expected)


@pytest.mark.parametrize(("k", "gain"), [(None, "linear"), (2, "exponential"), (9, "linear")])
@pytest.mark.parametrize("scores", [[0.3, -1, 2, 0.5, 1.5], [1, 1, 2, 1, 2]], ids=["distinct", "tied"])
def test_lambdarank_has_the_papers_lambdas_averaged_over_the_orders_of_ties(k, gain, scores):
    scores, relevance = torch.tensor(scores, dtype=torch.float64, requires_grad=True), torch.tensor([2, 0, 1, 0, 1])
    gains = [(2**relevance - 1 if gain == "exponential" else relevance).tolist()]
    orders = [order for order in itertools.permutations(range(5)) if (scores[list(order)].diff() >= 0).all()]
    lambdas = torch.zeros_like(scores)
    for order, (i, j) in itertools.product(orders, ordered_pairs(relevance)):
        ranks = [order.index(item) for item in range(5)]
        before = ndcg_score(gains, [ranks], k=k)
        ranks[i], ranks[j] = ranks[j], ranks[i]
        pull = abs(ndcg_score(gains, [ranks], k=k) - before) * (scores[j] - scores[i]).detach().sigmoid() / len(orders)
        lambdas[i] -= pull
        lambdas[j] += pull
    assert_close(torch.autograd.grad(losses.LambdaRankLoss(k, gain)(scores, relevance), scores)[0], lambdas)


@pytest.mark.parametrize("kind", BASELINES)
def test_padding_changes_nothing_and_nan_stays_in_its_row(kind):
    scores, target = torch.randn(4, 6).round(), torch.tensor([1.0, 0, 2, 0, 1, 0]).repeat(4, 1)
    mask = torch.tensor([[1, 0, 1, 1, 0, 1], [1] * 6, [0] * 6, [1] * 6]).bool()
    scores[3, 0] = math.nan
    padded = scores.masked_fill(~mask, math.nan).requires_grad_()
    found = kind(reduction="none")(padded, target.masked_fill(~mask, -1), mask)
    alone = [kind()(scores[row, mask[row]], target[row, mask[row]]) for row in (0, 1)]
    assert_close(found, torch.tensor([*alone, 0, math.nan]), equal_nan=True)
    (gradient,) = torch.autograd.grad(found[:3].sum(), padded)
    assert gradient[:3].isfinite().all()
    assert not gradient[~mask].any()


@pytest.mark.parametrize("kind", BASELINES[:3])
def test_pairwise_losses_on_large_scores_no_pairs_and_too_many(kind):
    assert kind()(torch.tensor([1e30, -1e30]), torch.tensor([1, 0])) == 0
    assert kind()(torch.randn(4), torch.zeros(4)) == 0
    with pytest.raises(ValueError, match="Use CrossEntropyLoss"):
        kind()(torch.zeros(40_000), torch.zeros(40_000))
