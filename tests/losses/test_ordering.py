import pytest
import torch
from references import exact
from scipy import stats
from sklearn import metrics
from torch.testing import assert_close

from diffopt import losses, solvers
from diffopt.problems import Permutation


@exact
def test_spearman(solver, lists):
    scores, target = lists
    target[:, :2] = torch.tensor([1, 2])
    expected = [1 - stats.spearmanr(*pair).statistic for pair in zip(scores, target, strict=True)]
    assert losses.SpearmanLoss(solver, "none")(scores, target).tolist() == pytest.approx(expected, abs=1e-6)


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


def test_permutation_cross_entropy():
    scores, target = torch.randn(2, 4, 5)
    loss, weights = (
        losses.PermutationCrossEntropyLoss(solvers.NeuralSort()),
        solvers.NeuralSort()(Permutation(), scores),
    )
    expected = torch.nn.functional.nll_loss(weights.log().flatten(0, 1), target.argsort().argsort().flatten())
    assert_close(loss(scores, target), expected)
    assert_close(loss(scores, Permutation().solve(target)), expected)


@pytest.mark.parametrize("kind", [losses.SpearmanLoss, losses.PermutationCrossEntropyLoss])
def test_large_targets_keep_their_order(kind):
    loss, scores = kind(solvers.NeuralSort()), torch.tensor([1.0, 3.0, 2.0])
    assert_close(loss(scores, 1_700_000_000 + torch.arange(3)), loss(scores, torch.arange(3)))
