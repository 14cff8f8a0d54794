"""EntropicOT against POT run to convergence, and at the edges of its range."""

import numpy as np
import ot
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import diffopt
from diffopt.problems import Permutation, Quantiles, Ranks, Sort, SortedTopK, TopK
from diffopt.solvers import EntropicOT


def plan_by_pot(scores, a, b, epsilon, squash="logistic", power=2):
    standard = (scores - scores.mean()) / scores.std(correction=0)
    points = {"logistic": standard.sigmoid(), "arctan": standard.atan() / np.pi + 0.5, "none": scores}[squash]
    cost = (points[:, None] - torch.linspace(0, 1, len(b), dtype=torch.float64)).abs() ** power
    plan = ot.sinkhorn(a.numpy(), b.numpy(), cost.numpy(), epsilon, "sinkhorn_log", numItermax=100_000, stopThr=1e-13)
    return torch.from_numpy(plan)


def shares(*weights):
    return torch.tensor(weights, dtype=torch.float64) / sum(weights)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": "sinkhorn"},
        {"squash": "arctan"},
        {"squash": "none"},
        {"power": 1},
        {"power": 1.5},
        {"targets": 3},
        {"weights": [1, 5, 2, 1, 0.1, 3, 1], "target_weights": [1, 2, 4]},
    ],
    ids=str,
)
def test_against_pot(backend, options):
    scores, solver = torch.randn(7, dtype=torch.float64), EntropicOT(0.1, **{"squash": "logistic"} | options)
    a = shares(*options.get("weights", [1] * 7))
    b = shares(*options.get("target_weights", [1] * options.get("targets", 7)))
    plan = plan_by_pot(scores, a, b, 0.1, solver.squash, solver.power)
    assert_close(solver(Permutation(), scores), 7 * plan, rtol=0, atol=1e-9)
    assert_close(solver(Ranks(), scores), 7 * plan @ b.cumsum(0) / a, rtol=0, atol=1e-9)
    assert_close(solver(Sort(), scores), plan.T @ scores / b, rtol=0, atol=1e-9)


def test_few_targets_against_pot(backend):
    scores, solver, a = torch.randn(9, dtype=torch.float64), EntropicOT(0.05, squash="logistic"), shares(*[1] * 9)
    assert_close(solver(TopK(2), scores), 9 * plan_by_pot(scores, a, shares(7, 2), 0.05)[:, 1])
    assert_close(solver(SortedTopK(2), scores), 9 * plan_by_pot(scores, a, shares(7, 1, 1), 0.05)[:, [2, 1]])
    middle = plan_by_pot(scores, a, shares(0.3 * 8, 1, 0.7 * 8), 0.05)[:, 1]
    assert_close(solver(Quantiles(0.3), scores)[0], 9 * middle @ scores)


@pytest.mark.parametrize("epsilon", [1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-9)])
@pytest.mark.parametrize("squash", ["robust", "logistic"])
def test_marginals_hold(backend, awkward_rows, epsilon, dtype, tolerance, squash):
    scores = awkward_rows(60).to(dtype)
    solution = EntropicOT(epsilon, squash=squash).solve(Permutation(), scores)
    assert solution.iterations.max() <= 10
    for dim in (1, 2):
        assert (solution.value.double().sum(dim) - 1).abs().max() <= tolerance
    weights = torch.randn(60, dtype=torch.float64).exp()
    weighted = EntropicOT(epsilon, squash=squash, weights=weights, target_weights=[1, 30, 2, 9])
    plan = weighted(Permutation(), scores).double() / 60
    assert (plan.sum(1) / shares(1, 30, 2, 9) - 1).abs().max() <= tolerance
    assert (plan.sum(2) / shares(*weights.tolist()) - 1).abs().max() <= tolerance


@pytest.mark.parametrize("epsilon", [1, 1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("problem", [Ranks(), Sort(), Quantiles([0, 0.001, 0.5]), SortedTopK(4)], ids=repr)
def test_twins_agree(awkward_rows, problem, epsilon):
    """At 150 scores these epsilons take the compiled path through both of its linear solvers."""
    scores = awkward_rows(150)[[0, 2, 4, 6, 8]].requires_grad_()
    mask, results = torch.rand(scores.shape) < 0.9, []
    torch.set_num_threads(2)
    for name in ("numba", "torch"):
        with diffopt.backend(name):
            value = EntropicOT(epsilon)(problem, scores, mask)
            upstream = torch.arange(value.numel()).double().sin().view_as(value)
            results.append((value, *torch.autograd.grad(value, scores, upstream)))
    assert_close(*results, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("problem", [Ranks(), Sort(), Permutation()], ids=repr)
def test_weighted_gradients_and_limit(backend, problem):
    options = {"weights": [1, 3, 2, 0.5, 1], "target_weights": [2, 1, 1]}
    scores, mask = torch.randn(2, 5, dtype=torch.float64, requires_grad=True), torch.arange(10).view(2, 5) != 3
    assert torch.autograd.gradcheck(lambda x: EntropicOT(0.1, **options)(problem, x, mask), scores)
    assert torch.autograd.gradgradcheck(lambda x: EntropicOT(0.1, **options)(problem, x, mask), scores)
    assert_close(EntropicOT(0, **options)(problem, scores, mask), EntropicOT(1e-8, **options)(problem, scores, mask))


@pytest.mark.parametrize("problem", [Ranks(), Sort(), Quantiles(0.5)], ids=repr)
def test_no_square_array_is_kept_for_the_backward_pass(problem):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()) or saved, lambda s: s):
        EntropicOT()(problem, torch.randn(1, 200, requires_grad=True))
    assert max(sizes) <= 200


def test_sinkhorn_says_when_it_has_not_converged():
    with pytest.warns(diffopt.ConvergenceWarning, match="algorithm='newton'"):
        solution = EntropicOT(1e-4, algorithm="sinkhorn", max_iterations=50).solve(Ranks(), torch.randn(3, 20))
    assert not solution.converged.any()
    assert solution.iterations.tolist() == [50] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"weights": [1, 0, 1]}, "positive"), ({"weights": [1, 1]}, "2 weights"), ({"power": 0.5}, "at least 1")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        EntropicOT(**options)(Ranks(), torch.randn(3))


def test_the_robust_squash_against_pot():
    scores = (2 * torch.randn(9, dtype=torch.float64)).exp()
    points, even = (diffopt.rank(scores) - 1) / 8, shares(*[1] * 9)
    plan = 9 * plan_by_pot(points, even, even, 0.1, "none")
    assert_close(EntropicOT(0.1)(Permutation(), scores), plan)
    mean_places = stats.rankdata(scores) @ plan.numpy()
    assert_close(EntropicOT(0.1)(Sort(), scores).numpy(), np.interp(mean_places, np.arange(1, 10), np.sort(scores)))


def test_a_stored_state_keeps_its_squash():
    of_format_1, restored, again, own = (
        torch.tensor([1.0, 0.05]),
        EntropicOT(),
        EntropicOT(),
        EntropicOT(squash="robust"),
    )
    assert restored.squash == "robust"
    for solver in (restored, own):
        solver.load_state_dict({"_extra_state": of_format_1})
    again.load_state_dict(restored.state_dict())
    assert (restored.squash, again.squash, own.squash) == ("logistic", "logistic", "robust")


def test_a_robust_quantile_spreads_its_gradient_and_ignores_an_outlier():
    scores = torch.cat([torch.arange(99.0), torch.tensor([1e6])]).requires_grad_()
    assert EntropicOT()(Quantiles(0.9), scores).item() == pytest.approx(89.1, abs=0.2)
    (gradient,) = torch.autograd.grad(EntropicOT(0.1)(Quantiles(0.5), scores), scores)
    assert gradient.abs().max() < 0.1
    assert gradient[35:65].sum() > 0.7
