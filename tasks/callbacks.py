"""Callbacks that watch a task's solver, or set its epsilon."""

import time
import warnings
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from diffopt import ConvergenceWarning, calibrate
from diffopt.arguments import real_number, whole_number
from diffopt.problems import Problem
from diffopt.seeding import seeded_aside
from diffopt.solvers import DifferentiableSolver

_LOOKS_BEFORE_WARNING = 3


class VanishedGradientWarning(RuntimeWarning):
    """No gradient is passing through the solver."""


def _solver_with_epsilon(task: LightningModule, callback: Callback) -> DifferentiableSolver:
    solver = getattr(task, "solver", None)
    if solver is None or not hasattr(solver, "epsilon"):
        raise ValueError(f"{type(callback).__name__} needs a solver with an epsilon, but the task has {solver!r}")
    with_epsilon: DifferentiableSolver = solver
    return with_epsilon


class SolverDiagnostics(Callback):
    """Logs what the solver does, to every logger. Each task adds one, unless the trainer has its own.

    `solver/zero_gradients` is the share of real scores whose gradient is exactly zero, `solver/unconverged` the share
    of rows that did not converge, `solver/distance` is `|y - exact| / |exact|`, and `solver/seconds` the time of a
    step's forward solves. The last three come from solving the step's first input again, aside, so training does not
    change.

    Args:
        every: Steps between looks. The first three steps are always looked at.
    """

    def __init__(self, every: int = 50) -> None:
        self.every = whole_number("every", every, 1)
        self.history: list[dict[str, float]] = []
        self._calls: list[tuple[Problem, Tensor, Tensor | None]] = []
        self._zeros = self._entries = self._dead_looks = 0
        self._due = 0

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        solver = getattr(task, "solver", None)
        if solver is not None and trainer.global_step >= self._due:
            self._zeros = self._entries = 0
            solver._observer = self._observe

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _observe(self, problem: Problem, scores: Tensor, mask: Tensor | None) -> None:
        real = scores.isfinite() if mask is None else scores.isfinite() & mask
        self._calls.append((problem, scores.detach(), mask))
        self._zeros, self._entries = self._zeros + int(real.sum()), self._entries + int(real.sum())

        def count(gradient: Tensor | None) -> None:
            self._zeros -= 0 if gradient is None else int(gradient[real].count_nonzero())

        if scores.requires_grad:
            scores.register_hook(count)

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        solver, calls, self._calls = getattr(task, "solver", None), self._calls, []
        if solver is not None:
            solver._observer = None
        if solver is None or not calls:
            return
        figures = {"zero_gradients": self._zeros / max(self._entries, 1), **_solve_aside(solver, *calls[0])}
        figures["seconds"] *= len(calls)
        self.history.append(figures)
        self._due = trainer.global_step + (0 if len(self.history) < _LOOKS_BEFORE_WARNING else self.every - 1)
        for logger in trainer.loggers:
            logger.log_metrics({f"solver/{name}": value for name, value in figures.items()}, trainer.global_step)

        self._dead_looks = self._dead_looks + 1 if figures["zero_gradients"] > 0.999 and outputs["loss"] > 0 else 0
        if self._dead_looks == _LOOKS_BEFORE_WARNING:
            remedy = (
                "Raise its epsilon, or choose one with diffopt.calibrate."
                if hasattr(solver, "epsilon")
                else "Use a solver that smooths."
            )
            message = f"The gradient through {type(solver).__name__} has vanished, though the loss has not. {remedy}"
            warnings.warn(message, VanishedGradientWarning, stacklevel=1)


def _solve_aside(
    solver: DifferentiableSolver, problem: Problem, scores: Tensor, mask: Tensor | None
) -> dict[str, float]:
    with torch.no_grad(), seeded_aside(scores.device), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        started = time.perf_counter()
        solution = solver.solve(problem, scores, mask)
        unconverged = 1 - solution.converged.float().mean().item()
        seconds, exact = time.perf_counter() - started, problem.solve(scores, mask).float()
    distance = (solution.value - exact).norm() / exact.norm() if exact.shape == solution.value.shape else torch.nan
    return {"unconverged": unconverged, "distance": float(distance), "seconds": seconds}


class AnnealEpsilon(Callback):
    """Move the solver's epsilon geometrically, from its own value at the first step to `final` at the last.

    Args:
        final: Above 0.
    """

    def __init__(self, final: float) -> None:
        self.final = real_number("final", final, 1e-300)
        self._first: float | None = None

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        solver, steps = _solver_with_epsilon(task, self), trainer.estimated_stepping_batches
        if not 0 < steps < float("inf"):
            raise ValueError("AnnealEpsilon needs trainer.max_epochs or trainer.max_steps")
        progress = min(1.0, trainer.global_step / max(steps - 1, 1))
        if progress > 0:  # Read after the first step, in which `CalibrateEpsilon` may have set it.
            self._first = solver.epsilon if self._first is None else self._first
            solver.epsilon = self._first ** (1 - progress) * self.final**progress
        task.log("solver/epsilon", solver.epsilon, batch_size=1)

    def state_dict(self) -> dict[str, Any]:
        return {"first": self._first}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._first = state_dict["first"]


class CalibrateEpsilon(Callback):
    """Set the solver's epsilon by `diffopt.calibrate`, on the first scores that it meets in training.

    Args:
        softness: From 0, the exact answer, to below 1, the uninformative one.
    """

    def __init__(self, softness: float) -> None:
        self.softness = real_number("softness", softness, 0, 0.999)
        self._done = False

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Any, index: int) -> None:
        if self._done:
            return
        solver, calls = _solver_with_epsilon(task, self), []
        watching, solver._observer = solver._observer, lambda *call: calls.append(call)
        # A trial pass, which leaves the random state and batch norm's statistics as they were.
        buffers = [buffer.clone() for buffer in task.buffers()]
        with torch.no_grad(), seeded_aside(task.device), trainer.precision_plugin.train_step_context():
            task.batch_loss(batch)  # type: ignore[operator]
            for buffer, before in zip(task.buffers(), buffers, strict=True):
                buffer.copy_(before)
        solver._observer = None
        if calls:
            problem, scores, mask = calls[0]
            solver.epsilon = trainer.strategy.broadcast(calibrate(solver, problem, scores, self.softness, mask).epsilon)
        solver._observer, self._done = watching, bool(calls)

    def state_dict(self) -> dict[str, Any]:
        return {"done": self._done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._done = state_dict["done"]
