import itertools
import math

import pytest
import torch
from references import name_of
from scipy import stats
from sklearn import metrics
from torch.testing import assert_close

from diffopt import losses, solvers
from diffopt.problems import Argmax, Ranks, TopK


@pytest.mark.parametrize("solver", [solvers.EntropicOT(0.1), solvers.NeuralSort()], ids=["entropic", "neuralsort"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (losses.SpearmanLoss, {}),
        (losses.TopKClassificationLoss, {}),
        (losses.NDCGLoss, {"k": 3}),
        (losses.PrecisionLoss, {"k": 2}),
        (losses.RecallLoss, {"k": 2}),
        (losses.PermutationCrossEntropyLoss, {}),
        (losses.LeastQuantileLoss, {}),
        (losses.LeastTrimmedSquaresLoss, {"trim": 0.3}),
    ],
)
def test_padding_gradients_and_descent(kind, options, solver):
    loss, target = kind(solver, **options), torch.tensor([0.0, 1, 0, 0, 0]).double()
    scores = torch.tensor([0.5, -0.2, 0.1, -0.6, 0.9], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: loss(x, target), scores)
    assert loss(scores - 0.01 * torch.autograd.grad(loss(scores, target), scores)[0], target) < loss(scores, target)
    mask = torch.tensor([[True] * 5 + [False] * 2, [False] * 7])
    padded = [torch.full((2, 7), math.nan).double().masked_scatter(mask, each) for each in (scores, target)]
    assert_close(loss(*padded, mask), loss(scores, target))
    assert_close(*(torch.autograd.grad(value, scores) for value in (loss(*padded, mask), loss(scores, target))))


def test_a_problem_is_refused_with_the_right_call():
    with pytest.raises(TypeError, match=r"takes no problem: call it as loss\(scores, target"):
        losses.PrecisionLoss(solvers.SoftTopK(), k=2)(TopK(2), torch.randn(3, 5), torch.ones(3, 5))


EXACT = [solvers.Hard(), solvers.Projection(0), solvers.Blackbox(), solvers.StraightThrough(solvers.NeuralSort())]


METRIC_LOSSES = [
    losses.SpearmanLoss(solvers.Perturbed()),
    losses.KendallLoss(solvers.SoftTopK()),
    losses.NDCGLoss(solvers.NeuralSort()),
    losses.PrecisionLoss(solvers.SoftTopK(), 1),
    losses.RecallLoss(solvers.SoftTopK(), 1),
    losses.TopKClassificationLoss(solvers.Projection()),
    losses.PermutationCrossEntropyLoss(solvers.SoftSort()),
    losses.LeastQuantileLoss(solvers.SoftSort()),
    losses.LeastTrimmedSquaresLoss(solvers.SoftTopK()),
]


STRUCTURED_LOSSES = [
    losses.FenchelYoungLoss(solvers.SoftTopK()),
    losses.FenchelYoungLoss(solvers.Perturbed()),
    losses.SquaredLoss(None),
    losses.HammingLoss(solvers.Blackbox()),
    losses.MaxMarginLoss(),
    losses.SPOPlusLoss(),
    losses.CrossEntropyLoss(),
    losses.BinaryCrossEntropyLoss(),
]


@pytest.mark.parametrize("solver", EXACT, ids=name_of)
def test_tied_scores_get_what_scipy_and_scikit_learn_give(solver):
    scores, relevance = torch.randint(3, (12, 7)).double(), torch.randint(4, (12, 7)).double()
    rows = list(zip(scores.numpy(), relevance.numpy(), strict=True))
    ndcg = 1 - losses.NDCGLoss(solver, 3, reduction="none")(scores, relevance)
    assert ndcg.tolist() == pytest.approx([metrics.ndcg_score([r], [s], k=3) for s, r in rows])
    spearman = 1 - losses.SpearmanLoss(solver, "none")(scores, relevance)
    assert spearman.tolist() == pytest.approx([stats.spearmanr(*row).statistic for row in rows])
    if solver.is_exact:
        kendall = 1 - losses.KendallLoss(solver, "none")(scores, relevance)
        assert kendall.tolist() == pytest.approx([stats.kendalltau(*row).statistic for row in rows])


@pytest.mark.parametrize("kind", [losses.PrecisionLoss, losses.RecallLoss, losses.TopKClassificationLoss])
def test_tied_scores_get_the_mean_over_their_orders(kind):
    scores, target = torch.tensor([1.0, 2, 1, 1, 9]), torch.tensor([0.0, 0, 1, 0, 0])
    mask, loss = torch.tensor([True] * 4 + [False]), kind(solvers.Hard(), 2)
    nudged = scores + torch.tensor(list(itertools.permutations(range(5)))) / 10
    assert_close(loss(scores, target, mask), loss(nudged, target.expand_as(nudged), mask))


@pytest.mark.parametrize("loss", [*METRIC_LOSSES, losses.RankNetLoss(), *STRUCTURED_LOSSES[3:7]], ids=name_of)
def test_a_column_of_predictions_is_refused(loss):
    first = [Argmax()] * isinstance(loss, losses.StructuredLoss)
    for mask in (None, torch.ones(5, 1, dtype=torch.bool)):
        with pytest.raises(ValueError, match=r"shape \(N,\)"):
            loss(*first, torch.randn(5, 1), torch.ones(5, 1), mask)


def test_a_column_is_fine_where_no_scores_are_compared():
    scores, target = torch.zeros(5, 1), torch.ones(5, 1)
    assert losses.HuberLoss()(scores, target) == losses.SquaredLoss(None)(Ranks(), scores, target) == 0.5


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("loss", METRIC_LOSSES + STRUCTURED_LOSSES, ids=name_of)
def test_a_nan_target_spoils_its_own_row_unless_it_is_padding(loss):
    scores, target = torch.randn(3, 4, requires_grad=True), torch.eye(4)[:3]
    mask, first = torch.arange(4) < 3, [Argmax()] * isinstance(loss, losses.StructuredLoss)
    loss.reduction, spoiled = "none", target.clone()
    spoiled[1, 0] = spoiled[2, 3] = math.nan
    values = []
    for each in (target, spoiled):
        torch.manual_seed(0)
        values.append(loss(*first, scores, each, mask))
    assert values[1].isnan().tolist() == [False, True, False]
    assert_close(values[1][::2], values[0][::2])
    assert torch.autograd.grad(values[1].sum(), scores)[0].isnan().any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("loss", METRIC_LOSSES[2:5], ids=name_of)
def test_negative_relevance_is_refused(loss):
    with pytest.raises(ValueError, match="`mask`"):
        loss(torch.randn(3), torch.tensor([2, 0, -1]))
    assert loss(torch.randn(3), torch.tensor([2, 0, -1]), torch.tensor([True, True, False])).isfinite().all()
