"""Data for each instance, regret, pools of answers, and the losses for predicted costs."""

import itertools
import math

import pytest
import torch

import diffopt
from diffopt import losses, solvers
from diffopt.metrics import NormalisedRegret
from diffopt.problems import AnswerPool, GridPath, Oracle, TopK

PAIRS = torch.tensor([row for row in itertools.product([0.0, 1.0], repeat=5) if sum(row) == 2])


CHEAPEST_PAIR = Oracle(lambda costs: PAIRS[(costs.nan_to_num(posinf=1e9) @ PAIRS.T).argmin(1)], "min")


@pytest.mark.parametrize("problem", [TopK(2), CHEAPEST_PAIR], ids=["scores", "costs"])
def test_regret_and_losses_equal_their_formulas(problem):
    predicted, true = torch.randn(7, 5), torch.randn(7, 5)
    p, c = (-problem.sign * each @ PAIRS.T for each in (predicted, true))  # As costs, of every answer.
    at_best, chosen = (lambda values: values.gather(1, c.argmin(1, keepdim=True))[:, 0]), p.argmin(1, keepdim=True)
    regret = c.gather(1, chosen)[:, 0] - c.amin(1)
    torch.testing.assert_close(diffopt.regret(problem, predicted, true), regret)
    metric = NormalisedRegret(problem)
    for part in (slice(2), slice(2, None)):
        metric.update(predicted[part], true[part])
    torch.testing.assert_close(metric.compute(), regret.sum() / c.amin(1).abs().sum())

    pool = AnswerPool(problem, 1.0)
    pool.add(PAIRS)
    for loss, expected in (
        (losses.SPOPlusLoss(), at_best(2 * p - c) - (2 * p - c).amin(1)),
        (losses.RegretLoss(solvers.Blackbox()), regret),
        (losses.PerturbationGradientLoss(0.5), (p.amin(1) - (p - c / 2).amin(1)) * 2),
        (losses.PerturbationGradientLoss(0.5, central=True), (p + c / 2).amin(1) - (p - c / 2).amin(1)),
        (losses.ContrastiveLoss("mean", subtract_true=False), at_best(p) - p.mean(1)),
        (losses.ContrastiveLoss(), at_best(p - c) - (p - c).amin(1)),
        (losses.ListwiseLoss(2.0), -((-c / 2).softmax(1) * (-p / 2).log_softmax(1)).sum(1)),
    ):
        for optima in (None, problem.solve(true)):
            torch.testing.assert_close(loss(pool.problem, predicted, true, optima=optima), expected.mean())


def test_known_optima_are_not_solved_again(counted):
    oracle, solved = counted
    true = torch.randn(4, 5)
    losses.SPOPlusLoss()(oracle, torch.randn(4, 5), true, optima=TopK(2).solve(true))
    assert solved == [4]


def test_a_ranking_loss_asks_for_a_pool():
    with pytest.raises(TypeError, match="AnswerPool"):
        losses.ListwiseLoss()(TopK(1), torch.randn(3), torch.randn(3))


def test_spo_plus_on_grids_is_a_convex_bound_on_regret():
    problem, loss = GridPath(4), losses.SPOPlusLoss("none")
    true = 10 * torch.rand(300, 3, 3, dtype=torch.float64)
    true[::2, 1, 1] = math.inf
    first, second = (torch.rand_like(true) * scale for scale in (0.5, 8))
    values = [loss(problem, each, true) for each in (first, second, (first + second) / 2)]
    for predicted, value in zip((first, second), values, strict=False):
        paths = problem.solve(predicted, true.isfinite()) - problem.solve(true)
        assert (value >= (true.nan_to_num(posinf=0) * paths).sum((1, 2)) - 1e-9).all()
    assert (values[2] <= (values[0] + values[1]) / 2 + 1e-9).all()
    assert torch.autograd.gradcheck(lambda x: loss(problem, x, true[:4]), second[:4].requires_grad_())
