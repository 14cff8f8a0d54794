"""Every solver keeps the contract, and the contract catches those that do not."""

import inspect
import math
import os
import shutil
import threading

import pytest
import torch

import diffopt
from diffopt import solvers
from diffopt.problems import Alignment, Argmax, Chain, DependencyTree, GraphPath, Oracle, Quantiles, Ranks, Sort, TopK
from diffopt.solvers import DifferentiableSolver, Solution, Traits
from diffopt.testing import Case, ContractError, check_solver
from diffopt.testing.cases import all_cases
from diffopt.testing.derivatives import under_compile
from diffopt.testing.trial import Trial

SOLVERS = [
    solvers.Blackbox(),
    solvers.Gibbs(),
    solvers.GumbelSinkhorn(),
    solvers.Identity(),
    solvers.IMLE(),
    solvers.Implicit(),
    solvers.IteratedSoftmax(),
    solvers.LapSum(),
    solvers.LocalGaps(),
    solvers.NeuralSort(),
    solvers.Noisy(solvers.SoftTopK(0.5)),
    solvers.Projection(),
    solvers.SigmoidThreshold(),
    solvers.SIMPLE(),
    solvers.SoftSort(),
    solvers.SortingNetwork(),
    solvers.SparseMAP(),
    solvers.EntropicOT(),
    solvers.Hard(),
    solvers.Perturbed(samples=16),
    solvers.SoftTopK(),
    solvers.StraightThrough(solvers.EntropicOT(0.1)),
]


VARIANTS = [
    solvers.GumbelSinkhorn(noise=1.0),
    solvers.Identity(center=True, normalize=True),
    solvers.IMLE(samples=2, noise="normal", adaptive=True),
    solvers.Perturbed(0.3, 16, noise="multiplicative"),
    solvers.Projection(regularization="kl"),
    solvers.SortingNetwork(network="bitonic", sigmoid="logistic"),
    solvers.EntropicOT(0.1, squash="arctan", power=3),
    solvers.EntropicOT(0.5, squash="none"),
    solvers.EntropicOT(0.1, squash="logistic"),
    solvers.IMLE(noise="sum-of-gamma"),
    solvers.EntropicOT(0.2, algorithm="sinkhorn", max_iterations=200),
    solvers.Perturbed(0.5, 16, noise="gumbel"),
    solvers.Perturbed(0.5, 32, estimator="plain"),
    solvers.SoftTopK(0.05, normalize=True),
]


CASES = all_cases()


def pairs(listed):
    return [
        pytest.param(solver, case, id=f"{type(solver).__name__}{number}-{type(case.problem).__name__}")
        for number, solver in enumerate(listed)
        for case in CASES
        if solver.supports(case.problem)
    ]


def covering(every):
    """The ids of a few pairs, among which is every solver and every problem, and every kernel of marginals."""
    chosen, solvers_seen, cases_seen = [], set(), set()
    for is_enough in (all, any):
        for pair in every:
            solver, case = pair.values
            is_new = (id(solver) not in solvers_seen, id(case) not in cases_seen)
            if pair.id not in chosen and (is_enough(is_new) or isinstance(solver, solvers.Gibbs)):
                chosen.append(pair.id)
                solvers_seen.add(id(solver))
                cases_seen.add(id(case))
    return chosen


def marked(every, mark):
    """The pairs, with a mark on all but a covering few."""
    few = covering(every)
    return [pytest.param(*pair.values, id=pair.id, marks=[] if pair.id in few else [mark]) for pair in every]


@pytest.mark.parametrize(("solver", "case"), marked(pairs(SOLVERS), pytest.mark.slow))
def test_solver(solver, case):
    check_solver(solver, cases=[case], compile_backend=None)


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.parametrize(("solver", "case"), marked(pairs(SOLVERS), pytest.mark.matrix))
def test_compiled_solver(solver, case):
    under_compile(Trial(solver, case, "aot_eager"))


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "case"), pairs(VARIANTS))
def test_variant(solver, case):
    check_solver(solver, cases=[case], compile_backend=None)


@pytest.mark.parametrize("kind", [Chain, DependencyTree, Alignment, GraphPath])
def test_the_default_cases_reach_the_structures(kind):
    class Leaky(solvers.Gibbs):
        def relax(self, problem, scores, mask):
            return Solution(super().relax(problem, scores, mask).value + scores.sum())

    with pytest.raises(ContractError, match=f"{kind.__name__}, independent_rows"):
        check_solver(Leaky(), [kind], compile_backend=None)


@pytest.mark.parametrize(
    ("solver", "problems"),
    [(solvers.EntropicOT(), [Ranks, Quantiles]), (solvers.SoftTopK(), [TopK]), (solvers.Perturbed(samples=16), [TopK])],
)
def test_torch_twins(solver, problems):
    with diffopt.backend("torch"):
        check_solver(solver, problems, compile_backend=None)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
@pytest.mark.parametrize(("solver", "problem"), [(solvers.SoftTopK(), TopK), (solvers.Perturbed(samples=8), Oracle)])
@pytest.mark.compiles
def test_inductor(solver, problem):
    under_compile(Trial(solver, Case.around(*problem.example()), "inductor"))


@pytest.mark.parametrize(
    ("solver", "problem"),
    [
        (solvers.Noisy(solvers.Hard()), TopK),
        (solvers.Noisy(solvers.StraightThrough(solvers.SoftTopK()), noise="normal"), TopK),
        (solvers.Noisy(solvers.LocalGaps(), 0.5), Sort),
        (solvers.Noisy(solvers.Gibbs(), 0.5), GraphPath),
        (solvers.Noisy(solvers.SoftTopK()).eval(), TopK),
    ],
)
@pytest.mark.slow
def test_noise_around_other_solvers(solver, problem):
    check_solver(solver, [problem], compile_backend=None)


def test_every_exported_solver_is_checked():
    exported = {getattr(solvers, name) for name in solvers.__all__}
    classes = filter(inspect.isclass, exported)
    concrete = {kind for kind in classes if issubclass(kind, DifferentiableSolver) and not inspect.isabstract(kind)}
    assert concrete == {type(solver) for solver in SOLVERS}


class Copied(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda values: values.clone())
    setup_context = staticmethod(lambda *_: None)
    backward = staticmethod(lambda _, upstream: upstream)


class Softmax(DifferentiableSolver):
    problems = (Argmax,)

    def __init__(self, flaw=None):
        super().__init__(0.5)
        self.flaw = flaw

    def traits(self, problem):
        return Traits(feasible=self.flaw != "false modesty")

    def relax(self, problem, scores, mask):
        logits = scores / self.epsilon
        if self.flaw == "mixes rows":
            logits = logits / (1 + scores.square().sum())
        if self.flaw == "favours the first":
            logits = logits - 0.01 * torch.arange(scores.shape[1])
        if self.flaw == "stays soft":
            logits = scores
        if self.flaw == "noisy":
            logits = logits + torch.rand_like(logits)
        if self.flaw == "reads values" and scores.sum().item() == 123:
            logits = -logits
        if self.flaw != "ignores the mask":
            logits = logits.masked_fill(~mask, -math.inf)
        value = logits.exp() / logits.exp().sum(1, keepdim=True) if self.flaw == "overflows" else logits.softmax(1)
        if self.flaw == "no forward mode":
            value = Copied.apply(value)
        if self.flaw == "half the gradient":
            value = (value + value.detach()) / 2
        return Solution(value * 1.01 if self.flaw == "too much weight" else value)


def test_a_users_solver_passes():
    check_solver(Softmax())


@pytest.mark.parametrize(
    ("flaw", "check"),
    [
        ("mixes rows", "independent_rows"),
        ("favours the first", "shares_ties"),
        ("stays soft", "tends_to_exact"),
        ("noisy", "deterministic"),
        ("reads values", "under_transforms"),
        ("no forward mode", "under_transforms"),
        ("ignores the mask", "padding"),
        ("overflows", "extremes_stay_finite"),
        ("half the gradient", "true_gradient"),
        ("too much weight", "feasible"),
        ("false modesty", "feasible: declared False"),
    ],
)
def test_a_flaw_is_caught(flaw, check):
    with pytest.raises(ContractError, match=check):
        check_solver(Softmax(flaw), compile_backend=None)


class Biased(solvers.Perturbed):
    def relax(self, problem, scores, mask):
        value = super().relax(problem, scores, mask).value
        return Solution(0.8 * value + 0.2 * value.detach())


@pytest.mark.parametrize("problem", [Argmax, Sort])
def test_a_biased_estimator_is_caught(problem):
    with pytest.raises(ContractError, match="true_gradient"):
        check_solver(Biased(samples=16), [problem], compile_backend=None)


def test_a_solver_without_problems_does_not_pass():
    with pytest.raises(ContractError, match="supports none"):
        check_solver(Softmax(), [Ranks])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs a fork")
def test_the_fork_does_not_follow_the_end_of_other_threads(monkeypatch):
    """Such a fork can inherit MKL's lock and hang, and a sound solver would be blamed."""
    callers, seen_at_forks, fork, relax = set(), [], os.fork, solvers.Blackbox.relax
    monkeypatch.setattr(solvers.Blackbox, "relax", lambda *given: callers.add(threading.get_ident()) or relax(*given))
    monkeypatch.setattr(os, "fork", lambda: seen_at_forks.append(len(callers)) or fork())
    check_solver(solvers.Blackbox(), [Argmax], compile_backend=None)
    assert seen_at_forks == [1]
    assert len(callers) > 1


class Overstated(solvers.Blackbox):
    def traits(self, problem):
        return Traits(shares_ties=False)


def test_a_surrogate_gradient_that_happens_to_be_zero_passes_unless_it_is_declared_true():
    all_chosen = [(TopK(4), torch.tensor([1.0, 2, 3, 4]))]
    check_solver(solvers.Blackbox(), cases=all_chosen, compile_backend=None)
    with pytest.raises(ContractError, match=r"true_gradient: .*a second derivative was refused"):
        check_solver(Overstated(), cases=all_chosen, compile_backend=None)
