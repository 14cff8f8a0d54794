import copy
import math
import pickle

import highspy
import pytest
import torch
from scipy import optimize, sparse

from diffopt import losses, solvers
from diffopt.problems import Knapsack, LinearProgram
from diffopt.testing import check_problem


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
