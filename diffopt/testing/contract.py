"""Run every check on every problem that a solver supports."""

import warnings
from collections.abc import Callable, Collection, Iterable

import torch
from torch import Tensor

from ..kernels.runtime import ConvergenceWarning, has_float64
from ..problems import Problem
from ..solvers import DifferentiableSolver
from . import answers, copying, derivatives, devices, inputs
from .cases import Case, all_cases
from .trial import NotApplicable, Trial

Check = Callable[[Trial], None]

_ALWAYS: tuple[Check, ...] = (
    inputs.any_batch_shape,
    inputs.independent_rows,
    inputs.padding,
    inputs.nan_stays_in_its_row,
    inputs.every_precision,
    inputs.wrong_arguments,
    answers.extremes_stay_finite,
    answers.reports_convergence,
    derivatives.under_transforms,
    derivatives.under_compile,
    copying.survives_copies,
    # The fork comes first. A thread that has just ended may still hold MKL's lock, which a child would never get.
    copying.works_after_fork,
    copying.works_in_threads,
)
# Each is named after a field of `Traits`, and must pass exactly when the solver declares that field True.
_AS_DECLARED: tuple[Check, ...] = (
    copying.deterministic,
    derivatives.true_gradient,
    answers.shares_ties,
    answers.feasible,
    answers.tends_to_exact,
)
_FOR_THE_CPU_ALONE = (
    answers.reports_convergence,
    derivatives.under_transforms,
    derivatives.under_compile,
    copying.works_in_threads,
    copying.works_after_fork,
)


class ContractError(AssertionError):
    """A solver or a problem breaks its contract. The message lists every breach."""


def check_solver(
    solver: DifferentiableSolver,
    problems: Collection[type[Problem]] | None = None,
    *,
    cases: Iterable[Case | tuple[Problem, Tensor]] | None = None,
    compile_backend: str | None = "aot_eager",
    device: torch.device | str = "cpu",
) -> None:
    """Check a solver against the whole contract, on small seeded inputs. This resets `torch.compile`'s caches.

    Args:
        solver: The solver to check. It is left unchanged.
        problems: Check only these problem types. By default, every built-in one that the solver supports.
        cases: Check these in place of the built-in problems. Each is a `Case`, or a problem with a typical input.
        compile_backend: The backend of `torch.compile`, or None to skip compiling. "inductor" needs a C++ compiler.
        device: The device to run on. Its answers must equal the CPU's, and without float64 that is the only check.
            Transforms, threads, forks and convergence reports are checked on the CPU alone.

    Raises:
        ContractError: If a check fails, or a trait that is declared False holds on a built-in problem. The message
            lists every such case.

    Example:
        >>> from diffopt.problems import TopK
        >>> from diffopt.solvers import SoftTopK
        >>> check_solver(SoftTopK(0.5), [TopK], compile_backend=None)
    """
    if cases is None:
        chosen = [case for case in all_cases() if solver.supports(case.problem)]
    else:
        chosen = [case if isinstance(case, Case) else Case.around(*case) for case in cases]
    chosen = [case for case in chosen if problems is None or type(case.problem) in problems]
    if not chosen:
        raise ContractError(
            f"{solver!r} supports none of the problems to check. List them in its `problems`, and pass a problem of "
            "your own as cases=[(problem, scores)]."
        )
    unsupported = [type(case.problem).__name__ for case in chosen if not solver.supports(case.problem)]
    if unsupported:
        raise ContractError(f"{solver!r} does not support {unsupported[0]}; list it in the solver's `problems`")
    breaches: list[tuple[str, Exception | None]] = []
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        for case in chosen:
            trial = Trial(solver, case, compile_backend, device)
            for check in _checks_for(torch.device(device)):
                expected = check not in _AS_DECLARED or getattr(trial.traits, check.__name__)
                error, where = _failure(check, trial), f"{type(case.problem).__name__}, {check.__name__}"
                if isinstance(error, NotApplicable):
                    continue
                # A sampled gradient's bias can be too small for any number of draws that a check can afford.
                is_proof = trial.traits.deterministic or check is not derivatives.true_gradient
                if error is None and not expected and case.example is None and is_proof:
                    breaches.append((f"{where}: declared False in `traits`, but it holds", None))
                elif error is not None and (expected or not isinstance(error, AssertionError | ConvergenceWarning)):
                    breaches.append((f"{where}: {type(error).__name__}: {error}", error))
    if breaches:
        listed = "\n".join(f"- {text}" for text, _ in breaches)
        raise ContractError(f"{solver!r} breaks the contract:\n{listed}") from breaches[0][1]


def _checks_for(device: torch.device) -> list[Check]:
    if device.type == "cpu":
        return [*_ALWAYS, *_AS_DECLARED]
    in_float64 = [check for check in (*_ALWAYS, *_AS_DECLARED) if check not in _FOR_THE_CPU_ALONE]
    return [devices.agrees_with_the_cpu, *(in_float64 if has_float64(device) else ())]


def _failure(check: Check, trial: Trial) -> Exception | None:
    try:
        check(trial)
    except Exception as error:
        return error
    return None
