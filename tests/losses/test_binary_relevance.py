"""Average precision, reciprocal rank and AUC against scikit-learn."""

import pytest
import torch
from references import name_of
from sklearn import metrics

from diffopt import solvers
from diffopt.losses import AUCLoss, AveragePrecisionLoss, ReciprocalRankLoss

KINDS = [AveragePrecisionLoss, ReciprocalRankLoss, AUCLoss]


@pytest.mark.parametrize("solver", [solvers.Hard(), solvers.Projection(0), solvers.Blackbox()], ids=name_of)
def test_exact_solvers_give_scikit_learns_metrics_with_ties_and_masks(solver):
    scores, target = torch.randn(20, 9).mul(1.5).round().double(), torch.randint(3, (20, 9))
    mask, target[:, 0], target[:, 1] = torch.arange(9) < torch.randint(2, 10, (20, 1)), 1, 0
    rows = [(own[real].numpy() > 0, row[real].numpy()) for own, row, real in zip(target, scores, mask, strict=True)]
    for kind, metric in ((AveragePrecisionLoss, metrics.average_precision_score), (AUCLoss, metrics.roc_auc_score)):
        assert (1 - kind(solver, "none")(scores, target, mask)).tolist() == pytest.approx([metric(*r) for r in rows])
    only_first = torch.eye(9)[[0] * 20]
    expected = metrics.label_ranking_average_precision_score(only_first, scores)
    assert 1 - ReciprocalRankLoss(solver)(scores, only_first).item() == pytest.approx(expected)
    firsts = [1 / (1 + (row[~own] >= row[own].max()).sum()) for own, row in rows]
    assert (1 - ReciprocalRankLoss(solver, "none")(scores, target, mask)).tolist() == pytest.approx(firsts)


@pytest.mark.parametrize("solver", [solvers.LocalGaps(), solvers.Perturbed(), solvers.Blackbox()], ids=name_of)
@pytest.mark.parametrize("kind", KINDS)
def test_they_train(kind, solver):
    features, weights = torch.randn(30, 12, 3), torch.tensor([-0.1, 0.0, 0.5], requires_grad=True)
    target, optimizer = features[..., 0] > 0.6, torch.optim.Adam([weights], 0.1)
    before = kind(solvers.Hard())(features @ weights, target)
    for _ in range(25):
        optimizer.zero_grad()
        loss = kind(solver)(features @ weights, target)
        assert 0 <= loss <= 1
        loss.backward()
        optimizer.step()
    assert kind(solvers.Hard())(features @ weights, target) < before / 3


def test_rows_without_both_kinds():
    scores, target = torch.randn(3, 4), torch.tensor([[0, 0, 0, 0], [1, 1, 1, 1], [1, 0, 0, 1]])
    for kind in KINDS[:2]:
        assert kind(solvers.Hard(), "none")(scores, target)[:2].tolist() == [1, 0]
    assert AUCLoss(solvers.Hard())(scores, target) == AUCLoss(solvers.Hard())(scores[2], target[2])
