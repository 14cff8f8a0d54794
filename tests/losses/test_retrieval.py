import math

import pytest
import torch
from references import exact
from sklearn import metrics
from torch.testing import assert_close

import diffopt
from diffopt import losses, solvers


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


def test_the_conventions_of_ndcg():
    scores, relevance = torch.tensor([[3.0, 2, 1]] * 2), torch.tensor([[0, 1, 2], [0, 0, 0]])
    letor = losses.NDCGLoss(solvers.Hard(), gain="exponential", reduction="none", discount="letor")
    assert letor(scores, relevance).tolist() == pytest.approx([1 - (1 + 3 / math.log2(3)) / 4, 1])
    first = losses.NDCGLoss(solvers.Hard())(scores[0], relevance[0])
    for convention, expected in (("zero", (first + 1) / 2), ("one", first / 2), ("skip", first)):
        assert_close(losses.NDCGLoss(solvers.Hard(), no_relevant=convention)(scores, relevance), expected)


@pytest.mark.parametrize(
    "loss",
    [
        losses.NDCGLoss(solvers.IteratedSoftmax()),
        losses.NDCGLoss(solvers.NeuralSort(), 3),
        losses.NDCGLoss(solvers.Projection(), 3),
        losses.RecallLoss(solvers.IteratedSoftmax(), 3),
        losses.PrecisionLoss(solvers.SigmoidThreshold(), 3),
    ],
    ids=repr,
)
def test_training_finds_the_best_order_and_nothing_better(loss):
    relevance = torch.tensor([[0, 3, 0, 0, 0, 0], [1, 1, 0, 1, 1, 1], [0, 1, 3, 0, 2, 0]])
    scores = (0.1 * torch.randn(3, 6)).requires_grad_()
    exact, optimizer, loss.reduction = diffopt.exact(loss), torch.optim.Adam([scores], 0.3), "none"
    for _ in range(30):
        optimizer.zero_grad()
        (values := loss(scores, relevance)).sum().backward()
        optimizer.step()
        assert (values >= -1e-5).all()
    assert exact(scores, relevance).item() == pytest.approx(exact(relevance.float(), relevance).item(), abs=0.01)


def test_recall_at_several_k():
    scores, labels = torch.randn(30, 8), torch.arange(30) % 8
    expected = sum(metrics.top_k_accuracy_score(labels, scores, k=k) for k in (1, 2, 4)) / 3
    assert 1 - losses.RecallLoss(solvers.Hard(), [1, 2, 4])(scores, torch.eye(8)[labels]) == pytest.approx(expected)
