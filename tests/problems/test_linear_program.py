import copy
import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import highspy
import numpy as np
import pytest
import torch
from scipy import optimize, sparse

from diffopt import losses, solvers
from diffopt.problems import Knapsack, LinearProgram, TopK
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


def enumerated(matrix, low, high, costs, amounts):
    """The least cost of three variables in {0, 1, 2} and one in [0, `amounts`], or infinity. The data is whole."""
    best = math.inf
    for whole in itertools.product(range(3), repeat=3):
        least, most, used = 0.0, amounts, matrix[:, :3] @ whole
        for entry, below, above in zip(matrix[:, 3], low - used, high - used, strict=True):
            ends = sorted((below / entry, above / entry)) if entry else (0, math.inf if below <= 0 <= above else -1)
            least, most = max(least, ends[0]), min(most, ends[1])
        if least <= most:
            best = min(best, *(costs @ (*whole, end) for end in (least, most)))
    return best


def check_against_enumeration(seed):
    """Each constraint, each cost and the continuous variable have a unit of their own, from 1e-15 to 1e15."""
    random = np.random.default_rng(seed)
    matrix, high = random.integers(-4, 7, (3, 4)).astype(float), random.integers(-1, 12, 3).astype(float)
    low, amounts = np.where(random.random(3) < 0.4, high - random.integers(0, 6, 3), -math.inf), 3.0 * (seed % 3 > 0)
    costs = random.normal(size=4) * 10 ** random.uniform(-15, 15, 4 if seed % 2 else 1)
    rows, units = 10 ** random.uniform(-15, 15, 3), np.array([1, 1, 1, 10 ** random.uniform(-15, 15)])
    limits = {"bounds": (0, np.array([2, 2, 2, amounts]) * units), "integral": [True] * 3 + [False]}
    program = LinearProgram(matrix * rows[:, None] / units, low * rows, high * rows, **limits)
    best = enumerated(matrix, low, high, costs, amounts)
    if best == math.inf:
        with pytest.raises(ValueError, match="infeasible"):
            program.solve(torch.tensor(costs / units))
        return
    answer = program.solve(torch.tensor(costs / units)).numpy() / units
    assert ((low - 1e-7 <= matrix @ answer) & (matrix @ answer <= high + 1e-7)).all()
    assert abs(costs @ answer - best) <= 1e-8 * (np.abs(costs) @ answer)


def test_a_program_equals_enumeration_over_thirty_orders_of_magnitude():
    for seed in range(150):
        check_against_enumeration(seed)


@pytest.mark.parametrize("seed", [*range(20), 488, 545, 599])  # HiGHS alone gets the last three wrong.
def test_one_constraint_may_span_thirty_orders_of_magnitude(seed):
    random, every = np.random.default_rng(seed), np.array(list(itertools.product([0, 1], repeat=6)))
    matrix = random.choice([-1, 1, 1, 1], (2, 6)) * 10 ** random.uniform(-15, 15, (2, 6))
    high = matrix @ random.integers(0, 2, 6)
    high += np.abs(high) * random.uniform(0.01, 0.3, 2)
    costs = random.normal(size=6) * 10 ** random.uniform(-15, 15, 6)
    best = min(every[(every @ matrix.T <= high).all(1)].tolist(), key=lambda point: sum(map(Fraction, costs * point)))
    assert LinearProgram(matrix, high=high, integral=True).solve(torch.tensor(costs)).tolist() == best


@pytest.mark.parametrize("integral", [False, True])
def test_small_costs_count_beside_large_ones(integral):
    one = LinearProgram([[1] * 7], 1, 1, integral=integral)
    assert one.solve(torch.tensor([0.25, 0.2, 0.3, 1e9, 1e9, 1e9, 1e9])).argmax() == 1
    shares = (15 * torch.randn(10, 8, dtype=torch.float64)).softmax(1)
    for sense, sign in (("min", -1), ("max", 1)):
        three = LinearProgram([[1] * 8], 3, 3, integral=integral, sense=sense)
        assert torch.equal(three.solve(shares), TopK(3).solve(sign * shares))


@pytest.mark.parametrize("big", [1e6, 1e9, 1e12, 1e15, 1e18])
@pytest.mark.parametrize("most", [math.inf, 1e9])
def test_no_flow_passes_a_closed_site(big, most):
    matrix, bounds = [[1, 0, -big, 0], [0, 1, 0, -big], [1, 1, 0, 0]], (0, [most, most, 1, 1])
    sites = LinearProgram(matrix, [-math.inf] * 2 + [1], [0, 0, 1], bounds=bounds, integral=[False, False, True, True])
    assert sites.solve(torch.tensor([[1.0, 2, 9, 5], [1, 2, 5, 9]])).tolist() == [[0, 1, 0, 1], [1, 0, 1, 0]]


def test_rounding_neither_breaks_a_fit_nor_stretches_whole_entries():
    def best(entries, high, dtype):
        program = LinearProgram(torch.tensor([entries], dtype=dtype), high=high, integral=True, sense="max")
        return program.solve(torch.tensor([4.0, 2, 1])).tolist()

    assert best([0.1, 0.6, 0.9], 0.7, torch.float32) == best([0.1, 0.6, 0.9], 0.7, torch.float64) == [1, 1, 0]
    assert best([2**24, 1, 1], 2**24, torch.float32) == best([1e12, 1, 1], 1e12, torch.float64) == [1, 0, 0]


def test_an_answer_is_never_rounded():
    def most(high, dtype):
        return (
            LinearProgram([[1]], high=high, bounds=(0, None), integral=True).solve(-torch.ones(1, dtype=dtype)).item()
        )

    assert (most(259, torch.bfloat16), most(2**24 + 1, torch.float64)) == (259, 2**24 + 1)
    with pytest.raises(ValueError, match="would round"):
        most(2**24 + 1, torch.float32)


def test_limits_that_highs_refuses_do_not_leave_the_last_ones_in_force():
    program, costs = LinearProgram([[1, 1]], low=1), torch.tensor([1.0, 2])
    for wrong in ({"low": math.inf}, {"high": -math.inf}, {"lower": math.inf}, {"lower": 2}):
        assert program.solve(costs).tolist() == [1, 0]
        with pytest.raises(ValueError, match="infeasible"):
            program.given(**wrong).solve(costs)


def test_the_time_limit_does_not_grow(monkeypatch):
    limits, run = [], highspy.Highs.run

    def watched(highs):
        limits.append(highs.getOptions().time_limit)
        return run(highs)

    monkeypatch.setattr(highspy.Highs, "run", watched)
    LinearProgram([[2, 3, 4]], high=5, integral=True, time_limit=9).solve(-torch.rand(5, 3))
    assert 0 < min(limits) <= max(limits) <= 9


def test_the_users_own_highs_works_before_and_after_ours():
    def theirs():
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 2)
        highs.addVariable(0, 1, 1)
        return highs.run().name

    def ours():
        return LinearProgram([[1, 1]], low=1).solve(torch.tensor([1.0, 2])).tolist()

    with ThreadPoolExecutor(1) as pool:  # HiGHS keeps its workers for each thread, so this one starts afresh.
        assert [pool.submit(call).result() for call in (ours, theirs) * 2] == [[1, 0], "kOk"] * 2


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
