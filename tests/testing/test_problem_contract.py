import itertools

import pytest
import torch
from torch.testing import assert_close

from diffopt import solvers
from diffopt.problems import LinearProblem, Problem, TopK, built_in_problems
from diffopt.testing import ContractError, check_problem, check_solver
from diffopt.testing.cases import all_cases

SUBSETS = torch.tensor(list(itertools.product([0.0, 1.0], repeat=4)))


class Packing(LinearProblem):
    """A knapsack by enumeration, with shared weights and a capacity for each instance."""

    instance_tensors = {"capacity": 0}  # noqa: RUF012

    def __init__(self, capacity, flaw=None):
        self.weights, self.capacity, self.flaw = torch.tensor([1.0, 2, 3, 4]), torch.as_tensor(capacity), flaw
        self.subsets = SUBSETS
        self.sense = "min" if flaw == "wrong sense" else "max"

    def exact(self, scores, mask):
        subsets = self.subsets.to(scores.dtype)
        capacity = self.capacity.max() if self.flaw == "mixes rows" else self.capacity[:, None]
        fits = (self.subsets @ self.weights <= capacity) & ((~mask).to(scores.dtype) @ subsets.T == 0)
        if self.flaw == "ignores the mask":
            scores, fits = scores + ~mask, (self.subsets @ self.weights <= capacity)
        values = (scores**5 if self.flaw == "heuristic" else scores) @ subsets.T
        if self.flaw == "random":
            values = values + 9 * torch.randn_like(values)
        answers = subsets[values.masked_fill(~fits, -torch.inf).argmax(1)]
        if self.flaw == "changes its input":
            scores.detach().mul_(2)
        return answers.float() if self.flaw == "always float32" else answers


class Undeclared(LinearProblem):
    def __init__(self, bonus):
        self.bonus = bonus

    def exact(self, scores, mask):
        return ((scores > 0) & mask) * self.bonus.to(scores.dtype)


GENERIC = [solvers.Perturbed(0.5, 16), solvers.Blackbox(), solvers.IMLE(samples=2), solvers.SparseMAP()]


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: type(case.problem).__name__)
def test_our_problems_pass(case):
    check_problem(case.problem, case.inputs(2, 3))


def test_a_users_problem_passes():
    check_problem(Packing([3.0, 5.0, 7.0]), torch.rand(2, 3, 4))


@pytest.mark.parametrize(
    ("flaw", "check"),
    [
        ("wrong sense", "optimal"),
        ("heuristic", "optimal"),
        ("mixes rows", "independent_rows"),
        ("ignores the mask", "padding"),
        ("random", "repeatable"),
        ("changes its input", "answers_like_its_input"),
        ("always float32", "answers_like_its_input"),
    ],
)
def test_a_flawed_problem_is_caught(flaw, check):
    with pytest.raises(ContractError, match=f"- {check}"):
        check_problem(Packing([9.0, 5.0, 3.0], flaw), torch.rand(3, 4))


@pytest.mark.parametrize("solver", GENERIC, ids=repr)
def test_solvers_are_checked_on_it(solver):
    check_solver(solver, cases=[(Packing([5.0, 7.0]), torch.randn(2, 4))], compile_backend=None)


def test_a_solver_for_it_alone_is_checked_and_its_flaw_caught():
    class Leaky(solvers.Hard):
        problems = (Packing,)

        def solve_at_zero(self, problem, scores, mask):
            return problem.exact(scores, mask) + scores.sum()

    with pytest.raises(ContractError, match="cases="):
        check_solver(Leaky())
    with pytest.raises(ContractError, match="independent_rows"):
        check_solver(Leaky(), cases=[(Packing(5.0), torch.randn(4))], compile_backend=None)


@pytest.mark.parametrize("solver", GENERIC, ids=repr)
def test_each_instance_keeps_its_capacity(solver):
    """There are as many instances as items, so the shared weights look like a tensor of the instances."""
    capacity = torch.tensor([1.0, 3.0, 6.0, 10.0])
    packed = solver(Packing(capacity), 50 + torch.rand(4, 4))
    assert_close(packed @ torch.tensor([1.0, 2, 3, 4]), capacity)


def test_an_undeclared_tensor_is_refused_whatever_its_length():
    class Weighted(TopK):
        def __init__(self):
            super().__init__(1)
            self.bonus = torch.ones(3)

    scores, solver = torch.full((2, 3), 9.0), solvers.Perturbed(0.1, 5)
    for problem in (Undeclared(torch.tensor([1, 2, 3])), Undeclared(torch.tensor([[1], [2]])), Weighted()):
        with pytest.raises(ValueError, match="`bonus`, but does not declare `instance_tensors`"):
            solver(problem, scores)
    assert solver(Undeclared(torch.tensor(2)), scores).tolist() == [[2] * 3] * 2
    with pytest.raises(ContractError, match="instance_tensors"):
        check_problem(Undeclared(torch.ones(3)), scores)


@pytest.mark.compiles
def test_a_problem_with_shared_tensors_compiles():
    check_solver(solvers.Blackbox(), cases=[(Packing(5.0), torch.randn(4))])


@pytest.mark.parametrize("n", [2, 5])
@pytest.mark.parametrize("kind", built_in_problems(), ids=lambda kind: kind.__name__)
def test_every_problem_has_an_example_of_its_own_kind(kind, n):
    problem, scores = kind.example(n)
    assert type(problem) is kind
    assert scores.ndim == problem.event_dims
    check_problem(problem, scores)


@pytest.mark.parametrize("solver", [solvers.Perturbed(1e-3), solvers.Blackbox(), solvers.SparseMAP(1e-3)], ids=repr)
def test_two_classes_of_one_name(solver):
    def make(k):
        class Best(LinearProblem):
            def exact(self, scores, mask):
                return TopK(k).exact(scores, mask)

        return Best()

    problems = [make(1), make(2)]
    assert [solver(problem, torch.tensor([1.0, 2, 3])).sum() for problem in problems] == [1, 2]


def test_a_problem_that_optimises_nothing():
    class Signs(Problem):
        def exact(self, scores, mask):
            return scores.sum(1, keepdim=True).sign()

    check_problem(Signs(), torch.randn(3, 4))
    check_solver(solvers.Perturbed(0.5, 16), cases=[(Signs(), torch.randn(4))], compile_backend=None)
