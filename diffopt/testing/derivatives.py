"""Checks of gradients, alone and under torch's transforms."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..problems import Argmax, built_in_problems
from ..solvers import Perturbed
from .trial import SOFT_EPSILON, NotApplicable, Trial, copies, require, same, same_on_average

_DRAWS = 1024
_SAMPLES_IN_ALL = 2**15


def true_gradient(trial: Trial) -> None:
    """Check that the gradient is the derivative of the value, or of its mean for a random solver."""
    soft = trial.with_epsilon(SOFT_EPSILON)
    if not trial.traits.deterministic:
        _against_differences_of_the_mean(soft)
        _against_the_closed_form(soft)
        return
    scores = trial.case.inputs(2).requires_grad_()
    mask = torch.stack([torch.ones_like(trial.case.padding), trial.case.padding])
    trials = (soft, trial) if getattr(trial.solver, "epsilon", 0) >= 1e-2 else (soft,)
    functions = [partial(each.value, mask=mask) for each in trials]
    for solve in functions:
        require(torch.autograd.gradcheck(solve, scores, raise_exception=False), "gradcheck failed")
    if not trial.traits.transforms:
        _require_refusal(lambda: torch.autograd.functional.hessian(lambda x: soft.value(x).square().sum(), scores[0]))
        return
    for solve in functions:
        try:
            holds = torch.autograd.gradgradcheck(solve, scores, raise_exception=False, fast_mode=True)
        except NotImplementedError as error:  # A surrogate gradient gets this far where it happens to be zero.
            raise AssertionError(f"a second derivative was refused: {error}") from error
        require(holds, "gradgradcheck failed")


def _require_refusal(call: Callable[[], object]) -> None:
    """Require an error, and not a wrong result, from a solver that declares that it has no `transforms`."""
    try:
        call()
    except NotImplementedError:
        return
    raise AssertionError("`transforms` is declared False, but a transform or a second derivative was not refused")


def _against_differences_of_the_mean(trial: Trial) -> None:
    """Compare the mean gradient with central differences under shared noise, along two directions."""
    draws = max(_DRAWS, _SAMPLES_IN_ALL // getattr(trial.solver, "samples", 32))
    scores, step = copies(trial.case.inputs(), draws), 0.1
    value, gradient = trial.value_and_gradient(scores)
    upstream = trial.upstream(value, scores)
    for direction in (gradient.mean(0), trial.case.inputs(seed=1)):
        direction = direction / direction.norm().clamp(min=1e-12)
        ahead, behind = (trial.value(scores + sign * step * direction, seed=1) for sign in (1, -1))
        differences = ((ahead - behind) * upstream).flatten(1).sum(1) / (2 * step)
        slack = 0.02 * float(gradient.mean(0).norm()) + 1e-6
        same_on_average((gradient * direction).flatten(1).sum(1), differences, "gradient against differences", slack)


def _against_the_closed_form(trial: Trial) -> None:
    """Compare `Perturbed` on two scores with the normal or logistic probability that the first wins."""
    solver = trial.solver
    if not (isinstance(solver, Perturbed) and isinstance(trial.problem, Argmax) and solver.noise != "multiplicative"):
        return
    pair = torch.tensor([0.3, 0.0], dtype=torch.float64, requires_grad=True)
    lead = (pair[0] - pair[1]) / solver.epsilon
    wins = lead.sigmoid() if solver.noise == "gumbel" else torch.special.ndtr(lead / math.sqrt(2))
    value, gradient = trial.value_and_gradient(copies(pair, _DRAWS), upstream=torch.tensor([1.0, 0.0]))
    same_on_average(gradient, torch.autograd.grad(wins, pair)[0], "gradient against the closed form")
    same_on_average(value[:, 0], wins.detach(), "value against the closed form")


def _seeded(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    torch.manual_seed(0)
    return function(*arguments)


def _can_be_traced(trial: Trial) -> bool:
    """Return whether the problem works under `vmap`. One that calls NumPy does not, whatever the solver."""
    if type(trial.problem) in built_in_problems():
        return True
    try:
        torch.func.vmap(trial.problem.solve)(trial.case.inputs(2))
    except RuntimeError as error:
        if not re.search("vmap|storage|data-dependent", str(error)):
            raise
        return False
    return True


class _Eager(NamedTuple):
    """The solver and a loss as functions of (scores, mask), with a padded input and its results in eager mode."""

    solve: Callable[..., Tensor]
    loss: Callable[..., Tensor]
    scores: Tensor
    mask: Tensor
    value: Tensor
    gradient: Tensor
    upstream: Tensor


def _eager(trial: Trial) -> _Eager:
    solver, problem = trial.solver, trial.problem
    if not _can_be_traced(trial):
        raise NotApplicable
    scores = trial.case.inputs(3)
    mask = torch.stack([torch.ones_like(trial.case.padding)] * 2 + [trial.case.padding])
    value, gradient = trial.value_and_gradient(scores, mask)
    upstream = trial.upstream(value, scores)

    def solve(scores: Tensor, mask: Tensor | None = None) -> Tensor:
        answer: Tensor = solver(problem, scores, mask)
        return answer

    def loss(scores: Tensor, mask: Tensor) -> Tensor:
        return (solve(scores, mask) * upstream).sum()

    return _Eager(solve, loss, scores, mask, value, gradient, upstream)


def under_transforms(trial: Trial) -> None:
    """Check that `vmap`, `grad`, `jacrev`, `jacfwd` and inference mode agree with eager mode."""
    solve, loss, scores, mask, value, gradient, _ = _eager(trial)
    with torch.inference_mode():
        same(trial.value(scores.clone(), mask), value, "inference mode")
    if not trial.traits.transforms:
        _require_refusal(lambda: torch.func.vmap(solve)(scores, mask))
        _require_refusal(lambda: torch.func.grad(loss)(scores, mask))
        return
    same(_seeded(torch.func.vmap(solve, randomness="different"), scores, mask), value, "vmap")
    same(_seeded(torch.func.grad(loss), scores, mask), gradient, "grad")
    same(
        _seeded(torch.func.vmap(torch.func.grad(loss), randomness="different"), scores, mask), gradient, "vmap of grad"
    )

    jacobian = _seeded(lambda row: torch.autograd.functional.jacobian(solve, row), scores[0])
    same(_seeded(torch.func.jacrev(solve), scores[0]), jacobian, "jacrev")
    try:
        forward = _seeded(torch.func.jacfwd(solve, randomness="same"), scores[0])
    except NotImplementedError as error:
        is_smooth = trial.traits.deterministic and trial.traits.true_gradient
        require(not is_smooth, f"a deterministic solver with a true gradient must have forward mode: {error}")
    else:
        same(forward, jacobian, "jacfwd")


def under_compile(trial: Trial) -> None:
    """Check that `torch.compile` agrees with eager mode, in one graph if the solver has `transforms`."""
    if trial.compile_backend is None:
        raise NotApplicable
    solve, loss, scores, mask, value, gradient, upstream = _eager(trial)
    torch.compiler.reset()
    leaf = scores.clone().requires_grad_()
    compiled = _seeded(
        torch.compile(solve, fullgraph=trial.traits.transforms, backend=trial.compile_backend), leaf, mask
    )
    same(compiled.detach(), value, "compile")
    same(torch.autograd.grad(compiled, leaf, upstream.expand_as(compiled))[0], gradient, "gradient of compile")
    if not trial.traits.transforms:
        return
    compiled_grad = torch.compile(torch.func.grad(loss), fullgraph=True, backend=trial.compile_backend)
    same(_seeded(compiled_grad, scores, mask), gradient, "compile of grad")
