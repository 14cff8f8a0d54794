"""Knapsacks and linear programs, against enumeration and SciPy."""

import copy
import itertools
import math
import pickle

import highspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from diffopt import losses, solvers
from diffopt.problems import Knapsack, LinearProgram
from diffopt.testing import check_problem


def subsets(n):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=n)), dtype=torch.float64)


@given(st.integers(0, 10**6), st.integers(1, 11), st.booleans(), st.sampled_from(["free", "tied", "proportional"]))
def test_a_knapsack_equals_enumeration(seed, n, is_whole, family):
    torch.manual_seed(seed)
    weights, capacity = 6 * torch.rand(20, n, dtype=torch.float64), 3 * n * torch.rand(20, dtype=torch.float64)
    weights, mask = weights.round() if is_whole else weights, torch.rand(20, n) > 0.15
    free = torch.randn(20, n, dtype=torch.float64) + 1
    values = {"free": free, "tied": free.round(), "proportional": weights + 1e-9 * free}[family]
    chosen, every = Knapsack(weights, capacity).solve(values, mask), subsets(n).T
    fits = (weights @ every <= capacity[:, None]) & ((~mask).double() @ every == 0)
    assert ((chosen * weights).sum(1) <= capacity).all()
    assert not chosen[~mask].any()
    best = (values @ every).masked_fill(~fits, -1).amax(1)
    torch.testing.assert_close((chosen * values).sum(1), best, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("spread", [0, 3, 300])
def test_a_long_knapsack_equals_the_textbook_program(spread):
    weights = np.random.default_rng(0).integers(1, 100, 300)
    values, best = weights + 10.0 + spread * np.random.default_rng(1).random(300), np.zeros(5001)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    chosen = Knapsack(weights, 5000).solve(torch.tensor(values)).numpy()
    assert chosen @ weights <= 5000
    assert chosen @ values == pytest.approx(best[-1], rel=1e-12)


def test_rounding_neither_breaks_a_fit_nor_stretches_whole_weights():
    for dtype in (torch.float32, torch.float64):
        assert Knapsack(torch.tensor([0.1, 0.2], dtype=dtype), 0.3).solve(torch.ones(2)).sum() == 2
    assert Knapsack(torch.tensor([2.0**24, 1]), 2**24).solve(torch.ones(2)).sum() == 1


def test_a_knapsack_takes_hostile_values():
    values = torch.tensor([[math.inf, 1, 1], [math.nan, 1, 1], [-math.inf, 1e-45, 3e38], [0, -0.0, 0]])
    expected = torch.tensor([[1, 0, 0], [math.nan] * 3, [0, 1, 1], [0, 0, 0]])
    torch.testing.assert_close(Knapsack([2, 1, 1], 2).solve(values), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Knapsack([[1, 1, 1], [1, -1, 1]], 2), "instance 1 has a weight"),
        (lambda: Knapsack([1, 1, 1], [1, math.nan]), "instance 1 has a weight or a capacity"),
        (lambda: Knapsack([1, 1], 2), "2 weights, but 3 values"),
        (lambda: Knapsack([1, 1, 1], 2).given(capacities=1), "Did you mean capacity"),
        (lambda: LinearProgram([[1, 1]], high=1), "2 columns, but each instance has 3"),
        (lambda: LinearProgram([[1, 1, 1]], high=[1, 2]), "high has shape"),
        (lambda: LinearProgram([[1, 1, 1]]), "constrain nothing"),
        (lambda: LinearProgram([[1, 1, math.nan]], high=1), "finite numbers"),
        (lambda: LinearProgram([[1, 1, 1]], high=[[1], [math.nan]]), "instance 1 is NaN"),
        (lambda: LinearProgram([[1, 1, 1]], low=[[1], [4]]), "instance 1 is infeasible"),
        (lambda: LinearProgram([[2, 2, 2]], [[2], [3]], 3, integral=True), "instance 1 is infeasible"),
        (lambda: LinearProgram([[1, 1, 1]], high=1, bounds=([[0], [-math.inf]], 1)), "instance 1 is unbounded"),
        (lambda: LinearProgram([[1, 1, 1]], high=1, bounds=(None, 1), integral=True), "instance 0 is unbounded"),
    ],
)
@pytest.mark.parametrize("solver", [solvers.Hard(), solvers.Perturbed(0.1, 7)], ids=["exact", "sampled"])
def test_a_bad_instance_is_named(make, message, solver):
    with pytest.raises(ValueError, match=message):
        solver(make(), torch.ones(2, 3))


def test_a_time_limit_is_named_and_counts_for_each_solve():
    matrix = torch.randint(100, (5, 45))
    hard = LinearProgram(matrix, matrix.sum(1) // 2, matrix.sum(1) // 2, integral=True, time_limit=0.05)
    with pytest.raises(ValueError, match=r"instance \(0, 0\) timed out"):
        hard.solve(torch.randn(1, 1, 45))


@pytest.mark.parametrize("form", ["dense", "scipy", "torch", "shared"])
@pytest.mark.parametrize("integral", [False, True, [True, False] * 3])
def test_a_program_equals_scipys(form, integral):
    torch.set_num_threads(2)
    matrices = torch.rand(8, 3, 6, dtype=torch.float64) * (torch.rand(8, 3, 6) > 0.3)
    matrices = matrices[:1].expand(8, 3, 6) if form == "shared" else matrices
    forms = {"scipy": [sparse.csr_array(each) for each in matrices.numpy()], "torch": matrices.to_sparse()}
    forms |= {"dense": matrices.numpy(), "shared": sparse.csc_matrix(matrices[0])}
    high, upper, costs = 1 + torch.rand(8, 3), torch.randint(1, 4, (8, 6)), torch.randn(8, 6, dtype=torch.float64)
    found = LinearProgram(forms[form], high=high, bounds=(-1, upper), integral=integral).solve(costs)
    for row, answer in enumerate(found):
        limits = optimize.LinearConstraint(matrices[row], ub=high[row])
        best = optimize.milp(
            costs[row], constraints=limits, integrality=integral, bounds=optimize.Bounds(-1, upper[row])
        )
        assert float(answer @ costs[row]) == pytest.approx(best.fun, abs=1e-5)
        assert (matrices[row] @ answer <= high[row] + 1e-7).all()


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e25])
def test_a_program_equals_the_knapsack_at_any_scale(scale):
    weights, values, mask = torch.randint(1, 9, (12,)), scale * torch.rand(6, 12), torch.rand(6, 12) > 0.2
    program = LinearProgram(weights[None], high=20, integral=True, sense="max")
    assert torch.equal(program.solve(values, mask), Knapsack(weights, 20).solve(values, mask))
    assert torch.equal(program.given(high=9).solve(values), Knapsack(weights, 9).solve(values))


def test_variables_without_a_cost():
    """Items 0 and 1 need the switch on, and item 2 needs it off."""
    either = LinearProgram([[1, 0, 0, -1], [0, 1, 0, -1], [0, 0, 1, 1]], high=[0, 0, 1], integral=True, sense="max")
    values = torch.tensor([[1.0, 1, 3], [2, 2, 3]])
    assert either.solve(values).tolist() == [[0, 0, 1], [1, 1, 0]]
    assert either.variables(values)[:, 3].tolist() == [0, 1]


def test_the_model_is_kept_and_ties_do_not_depend_on_the_order(monkeypatch):
    made = []
    monkeypatch.setattr(highspy, "Highs", lambda make=highspy.Highs: made.append(1) or make())
    program, costs = LinearProgram(torch.rand(3, 8).round(), low=1), torch.randint(2, (30, 8)).float()
    first = program.solve(costs)
    assert torch.equal(program.given(low=1).solve(costs.flip(0)).flip(0), first)
    assert len(made) == 1
    assert torch.equal(pickle.loads(pickle.dumps(copy.deepcopy(program))).solve(costs), first)


PROBLEMS = {
    "knapsack": Knapsack(torch.tensor([[3.1, 2, 2.5, 1, 4], [1, 2, 3, 4, 5]]), torch.tensor([6, 7])),
    "program": LinearProgram([[3, 2, 2, 1, 4], [1, 1, 1, 1, 1]], high=[[6, 3], [5, 2]], sense="max"),
}
SCORES = torch.tensor([[2.0, 1, 3, -1, 2.5], [1, 2, -1, 3, 4]])


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_problem_contract(name):
    check_problem(PROBLEMS[name], SCORES)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    "loss",
    [
        losses.FenchelYoungLoss(solvers.Perturbed(0.3, 4)),
        losses.MaxMarginLoss(),
        losses.SPOPlusLoss(),
        losses.PerturbationGradientLoss(1.0, central=True),
        losses.RegretLoss(solvers.Blackbox(2.0)),
    ],
    ids=lambda loss: type(loss).__name__,
)
def test_losses_learn_each_instances_answer(name, loss):
    problem, scores = PROBLEMS[name], (-SCORES / 9).requires_grad_()
    best, optimizer = problem.solve(SCORES), torch.optim.SGD([scores], 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        loss(problem, scores, SCORES if "costs" in loss.target_kinds else best).backward()
        optimizer.step()
    assert (problem.solve(scores) * SCORES).sum() >= 0.97 * (best * SCORES).sum()
