"""At epsilon 0 each loss is its metric, as scikit-learn or SciPy computes it."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torch.testing import assert_close

from diffopt import losses, solvers
from diffopt.problems import Permutation, TopK

exact = pytest.mark.parametrize("solver", [solvers.EntropicOT(0), solvers.Projection(0)], ids=["places", "ranks"])


@pytest.fixture
def lists():
    return torch.randn(40, 8, dtype=torch.float64), torch.randint(4, (40, 8)) * (torch.rand(40, 1) < 0.9)


@exact
def test_spearman(solver, lists):
    scores, target = lists
    target[:, :2] = torch.tensor([1, 2])
    expected = [1 - stats.spearmanr(*pair).statistic for pair in zip(scores, target, strict=True)]
    assert losses.SpearmanLoss(solver, "none")(scores, target).tolist() == pytest.approx(expected, abs=1e-6)


@exact
@pytest.mark.parametrize("k", [1, 3, 20, None])
def test_ndcg(solver, k, lists):
    scores, relevance = lists
    assert 1 - losses.NDCGLoss(solver, k)(scores, relevance) == pytest.approx(
        metrics.ndcg_score(relevance, scores, k=k)
    )
    exponential = losses.NDCGLoss(solver, k, "exponential")(scores, relevance)
    assert 1 - exponential == pytest.approx(metrics.ndcg_score(2**relevance - 1, scores, k=k))


@exact
def test_precision_and_recall(solver, lists):
    scores, relevance = lists
    chosen = scores >= scores.topk(3).values[:, -1:]
    for loss, metric in ((losses.PrecisionLoss, metrics.precision_score), (losses.RecallLoss, metrics.recall_score)):
        expected = metric(relevance > 0, chosen, average="samples", zero_division=0)
        assert 1 - loss(solver, 3)(scores, relevance) == pytest.approx(expected)


@exact
def test_top_k_classification(solver, lists):
    scores, labels = lists[0], torch.arange(40) % 8
    accuracy, loss = metrics.top_k_accuracy_score(labels, scores, k=3), losses.TopKClassificationLoss(solver, 3, "none")
    assert (loss(scores, labels) == 0).double().mean() == pytest.approx(accuracy)
    assert 1 - losses.RecallLoss(solver, 3)(scores, torch.eye(8)[labels]) == pytest.approx(accuracy)
    assert_close(
        loss(scores, torch.eye(8)[labels]), ((scores > scores[range(40), labels, None]).sum(1) - 2.0).relu().double()
    )
    with pytest.raises(ValueError, match="instance 7"):
        loss(scores, labels + 1)


def test_robust_regression():
    predicted, true = torch.randn(2, 30, dtype=torch.float64)
    errors = (predicted - true).abs().numpy()
    assert losses.LeastQuantileLoss(solvers.EntropicOT(0), 0.9)(predicted, true) == pytest.approx(
        np.quantile(errors, 0.9)
    )
    for solver in (solvers.Projection(0), solvers.SoftTopK(0)):
        expected = stats.trim1(errors**2, 0.1, "right").mean()
        assert losses.LeastTrimmedSquaresLoss(solver, 0.1)(predicted, true) == pytest.approx(expected)


def test_permutation_cross_entropy():
    scores, target = torch.randn(2, 4, 5)
    loss, weights = (
        losses.PermutationCrossEntropyLoss(solvers.NeuralSort()),
        solvers.NeuralSort()(Permutation(), scores),
    )
    expected = torch.nn.functional.nll_loss(weights.log().flatten(0, 1), target.argsort().argsort().flatten())
    assert_close(loss(scores, target), expected)
    assert_close(loss(scores, Permutation().solve(target)), expected)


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


@pytest.mark.parametrize("kind", [losses.SpearmanLoss, losses.PermutationCrossEntropyLoss])
def test_large_targets_keep_their_order(kind):
    loss, scores = kind(solvers.NeuralSort()), torch.tensor([1.0, 3.0, 2.0])
    assert_close(loss(scores, 1_700_000_000 + torch.arange(3)), loss(scores, torch.arange(3)))
