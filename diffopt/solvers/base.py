"""The interface of all solvers, and the work that it does for them."""

import inspect
import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..arguments import ArgumentTypeError, real_number
from ..kernels.runtime import guard, is_exporting, widest, without_autocast
from ..kernels.runtime.limits import fits, refusal, require_memory
from ..problems import LinearProblem, Problem, SortedTopK
from ..problems.rows import Rows, check_problem_type
from .records import CONVERGED, Optima, Solution, Traits

STATE_FORMAT = 1
LINEAR_MEMORY = "Projection ranks, sorts and finds quantiles, and SoftTopK selects, in linear memory."
_LARGEST_SCORE = 1e280  # `finfo.min` is a common padding, and needs room to be divided by epsilon.


InputHook = Callable[[Problem, Tensor, Tensor | None], None]
Relax = Callable[[Any, Tensor, Tensor], Solution]


class DifferentiableSolver(nn.Module, ABC):
    """A differentiable stand-in for a problem's exact answer.

    A subclass lists its `problems` and writes `relax`. This class checks the input, handles batch dimensions,
    precision, padding, NaN and `epsilon=0`, and warns about rows that did not converge.

    Args:
        epsilon: Smoothing strength. Larger is softer, and 0 gives the exact answer. None if the method has none.

    Example:
        >>> from diffopt.problems import Argmax
        >>> class Softmax(DifferentiableSolver):
        ...     problems = (Argmax,)
        ...
        ...     def relax(self, problem, scores, mask):
        ...         return Solution((scores / self.epsilon).masked_fill(~mask, -torch.inf).softmax(1))
        >>> Softmax(epsilon=1.0)(Argmax(), torch.tensor([1.0, 1.0, -torch.inf]))
        tensor([0.5000, 0.5000, 0.0000])
    """

    problems: ClassVar[tuple[type[Problem], ...]] = ()
    """The problem types that the solver supports."""

    remedy = "Raise max_iterations, or raise epsilon."
    """What the convergence warning advises."""

    is_scale_free = False
    """Whether the solver standardises each row, so that its answer ignores the scale of the scores."""

    def __init__(self, epsilon: float | None = None) -> None:
        super().__init__()
        self._epsilon: float | None = None
        self._is_exact = False
        self._input_hooks: OrderedDict[int, InputHook] = OrderedDict()
        if epsilon is not None:
            self.epsilon = epsilon

    @property
    def epsilon(self) -> float:
        """The smoothing strength. Assign to it to anneal; it is part of `state_dict`."""
        if self._epsilon is None:
            raise AttributeError("epsilon")
        return self._epsilon

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        self._epsilon = real_number("epsilon", value, 0)
        # Kept apart, so that a compiled graph depends on this flag and not on each value of epsilon.
        self._is_exact = self._epsilon == 0

    @property
    def is_exact(self) -> bool:
        """Whether answers are exact and come from `solve_at_zero`, as they do at epsilon 0."""
        return self._is_exact

    def make_exact(self) -> None:
        """Give exact answers without noise from now on. `diffopt.exact` calls this on its copies."""
        if self._epsilon is not None:
            self.epsilon = 0.0
        self._is_exact = True

    def register_input_hook(self, hook: InputHook) -> RemovableHandle:
        """Call `hook(problem, scores, mask)` on every input, whether it comes by a call, `solve` or a loss."""
        handle = RemovableHandle(self._input_hooks)
        self._input_hooks[handle.id] = hook
        return handle

    def supports(self, problem: Problem) -> bool:
        """Whether the solver can solve this problem."""
        return isinstance(problem, self.problems)

    def takes_raw_scores(self, problem: Problem) -> bool:
        """Whether `relax` itself keeps the contract on padding, infinities and NaN, so that a call need not."""
        return False

    def needs_float64(self, problem: Problem) -> bool:
        """Whether `relax` computes in float64. If so, it gets CPU tensors in place of those of a device without."""
        return False

    def traits(self, problem: Problem) -> Traits:
        """Which optional parts of the contract hold on this problem."""
        return Traits()

    @abstractmethod
    def relax(self, problem: Any, scores: Tensor, mask: Tensor) -> Solution:
        """Solve checked rows, with epsilon above 0.

        Args:
            problem: One that the solver supports.
            scores: (rows, ...), float32 or float64, finite, and 0 where masked.
            mask: True for real entries, of which each row has one at least. What is returned for the others is
                ignored.
        """

    def forward(
        self, problem: Problem, scores: Tensor, mask: Tensor | None = None, *, relax: Relax | None = None
    ) -> Tensor:
        """The differentiable answer, for scores of any batch shape. `mask` is True for real entries.

        `relax` stands in for the solver's own method in this call. `report_optima` uses it, so that forward hooks fire.
        """
        is_raw = relax is None and not self.is_exact and self.takes_raw_scores(problem)
        rows = self.clean_rows(problem, scores, mask, raw=is_raw)
        return rows.restore(self.solve_rows(rows.problem, rows.scores, rows.mask, relax).value, self.answer_mask)

    def solve(self, problem: Problem, scores: Tensor, mask: Tensor | None = None) -> Solution:
        """As calling the solver, but with each row's convergence."""
        rows = self.clean_rows(problem, scores, mask)
        value, *reports = self.solve_rows(rows.problem, rows.scores, rows.mask)
        converged, residual, iterations = (
            torch.as_tensor(report).detach().to(rows.scores.device).expand(rows.scores.shape[0]) for report in reports
        )
        residual = rows.poisoned(residual.to(rows.scores.dtype)).detach()
        reports = [rows.unflatten(report.clone()) for report in (converged & ~residual.isnan(), residual, iterations)]
        return Solution(rows.restore(value, self.answer_mask), *reports)

    def log_weights(self, problem: SortedTopK, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """The logarithm of the answer to `SortedTopK`, with `-inf` for padding.

        `SoftTopK` and `IteratedSoftmax` keep the value and gradient of weights that underflow. For the others a
        weight counts as at least 1e-30.
        """
        if not isinstance(problem, SortedTopK):
            raise ArgumentTypeError(f"log_weights is for SortedTopK, got {type(problem).__name__}")
        rows = self.clean_rows(problem, scores, mask)
        with without_autocast(scores):
            relax = DifferentiableSolver.relax_in_logs if self.is_exact else type(self).relax_in_logs
            logarithms = rows.poisoned(relax(self, problem, rows.scores, rows.mask))
        return rows.unflatten(logarithms.masked_fill(~rows.real_entries(logarithms), -math.inf).to(scores.dtype))

    def relax_in_logs(self, problem: SortedTopK, scores: Tensor, mask: Tensor) -> Tensor:
        """The logarithm of the answer to clean rows. Override it to keep weights that would underflow."""
        return self.solve_rows(problem, scores, mask).value.clamp(min=1e-30).log()

    def relax_to_values(self) -> Relax | None:
        """A stand-in for `relax` that gives `SortedTopK`'s weights times the scores, if that is quicker than both."""
        return None

    def regulariser(self, problem: Any, scores: Tensor, answer: Tensor, mask: Tensor) -> Tensor:
        """(rows,): R(answer), for a solver whose value maximises <scores, y> - R(y). `FenchelYoungLoss` needs it."""
        raise ArgumentTypeError(
            f"{type(self).__name__} does not maximise a regularised inner product, so it has no Fenchel-Young loss. "
            "Use Perturbed or a solver that defines `regulariser`, or use SquaredLoss."
        )

    def report_optima(self, rows: Rows[LinearProblem], receive: Callable[[Optima], None]) -> None:
        """Solve the rows, and pass what the answers optimise to `receive`, in one or more parts.

        This is all that `FenchelYoungLoss` asks of a solver. Override it only if `regulariser` is not enough.
        """
        answer = self(rows.problem, rows.scores, rows.given_mask())
        scores = rows.scores.detach().to(widest(rows.scores.device))

        def regulariser(other: Tensor) -> Tensor:
            return self.regulariser(rows.problem, scores, other.detach().to(scores.dtype), rows.mask)

        optima = Optima(scores[:, None], answer[:, None])
        receive(optima if self.is_exact else optima._replace(penalty=regulariser(answer), regulariser=regulariser))

    def clean_rows(
        self, problem: Problem, scores: Tensor, mask: Tensor | None = None, raw: bool = False
    ) -> Rows[Problem]:
        """Check a user's input, show it to the input hooks, and turn it into the rows that `solve_rows` takes."""
        check_problem_type(problem)
        if not self.supports(problem):
            raise ArgumentTypeError(
                f"{type(self).__name__} does not support {type(problem).__name__}. It supports "
                f"{self.supported_names()}; Perturbed supports every problem."
            )
        rows = Rows(
            problem, scores, mask, allow_infinite=self.is_exact, raw=raw, needs_float64=self.needs_float64(problem)
        )
        if rows.scores.dtype == torch.float64 and not (self.is_exact or raw):
            rows.scores = rows.scores.clamp(-_LARGEST_SCORE, _LARGEST_SCORE)
        self._check_size(problem, rows.scores)
        for hook in list(self._input_hooks.values()):  # A hook may remove itself.
            hook(problem, scores, mask)
        return rows

    def largest_array(self, problem: Problem, scores: Tensor) -> int:
        """Entries of the largest array that solving these rows needs, apart from the answer, for the size limit."""
        return 0

    def bytes_per_entry(self, problem: Problem) -> float:
        """The peak memory of a forward and backward pass in float32, for each entry of the largest array or answer."""
        return 56

    def _check_size(self, problem: Problem, scores: Tensor) -> None:
        entries = 0 if self.is_exact else self.largest_array(problem, scores)
        most = max(entries, scores.shape[0] * problem.answer_size(scores.shape[1:]))
        if is_exporting() or most <= scores.numel():
            return
        what = f"{type(self).__name__}'s {type(problem).__name__}"
        if not fits(entries, scores.numel()):
            raise refusal(what, entries, tuple(scores.shape), LINEAR_MEMORY)
        size = 10 if self.is_exact else self.bytes_per_entry(problem)
        factor = 1.5 if scores.dtype == torch.float64 else 1
        require_memory(what, most * size * factor, scores, LINEAR_MEMORY)

    def supported_names(self) -> str:
        """The supported problems in words, for error messages."""
        return ", ".join([kind.__name__ for kind in self.problems]) or "nothing, as its `problems` is empty"

    def solve_rows(self, problem: Problem, scores: Tensor, mask: Tensor, relax: Relax | None = None) -> Solution:
        """Solve clean rows at any epsilon. A solver that wraps another calls this on it."""
        with without_autocast(scores):
            if self.is_exact:
                # The empty sum ties the answer to the graph, so that its gradient is zero rather than missing.
                answer = self.solve_at_zero(problem, scores, mask)
                return Solution(answer + scores.flatten(1)[:, :0].sum())
            return self.warn_if_unconverged((self.relax if relax is None else relax)(problem, scores, mask))

    def warn_if_unconverged(self, solution: Solution) -> Solution:
        """Give a `ConvergenceWarning` if some row did not converge. Use the result, or the compiler drops the check."""
        if solution.converged is CONVERGED:
            return solution
        message = f"{type(self).__name__} did not converge on some rows; solve() tells which. {self.remedy}"
        converged = solution.converged
        if not isinstance(converged, Tensor) or converged.ndim != 1:
            converged = torch.as_tensor(converged).expand(solution.value.shape[0])
        return Solution(guard(solution.value, converged, "convergence", message), *solution[1:])

    def solve_at_zero(self, problem: Problem, scores: Tensor, mask: Tensor) -> Tensor:
        """The answer to clean rows at epsilon 0, where they may hold infinite scores."""
        return problem.exact(scores, mask)

    def answer_mask(self, problem: Problem, mask: Tensor) -> Tensor:
        """Which entries of the answers are real. Override it if their shape differs from the exact ones'."""
        return problem.answer_mask(mask)

    def epsilon_tensor(self, shape: tuple[int, ...] = (), device: torch.device | str = "cpu") -> Tensor:
        """Epsilon in the form that kernels take, since a number would be baked into a compiled graph."""
        dtype = widest(torch.device(device))
        if torch.compiler.is_compiling():
            return torch.ones(shape, dtype=dtype, device=device) * self.epsilon
        return torch.full(shape, self.epsilon, dtype=dtype, device=device)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no input hooks: they watch this solver, and need not be copyable."""
        return super().__getstate__() | {"_input_hooks": OrderedDict()}  # type: ignore[no-any-return,no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_input_hooks": OrderedDict()} | state)  # type: ignore[no-untyped-call]

    def get_extra_state(self) -> Tensor:
        return torch.tensor([STATE_FORMAT, math.nan if self._epsilon is None else self._epsilon], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        version, epsilon, *_ = state.tolist()
        if version > STATE_FORMAT:
            raise ValueError(f"This solver was saved in format {version:.0f} by a newer diffopt; upgrade to load it")
        if self._epsilon is not None and not math.isnan(epsilon):
            self.epsilon = epsilon

    def extra_repr(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if name not in self._modules]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names if hasattr(self, name))


def checked_solver(solver: DifferentiableSolver, name: str = "solver") -> DifferentiableSolver:
    if not isinstance(solver, DifferentiableSolver):
        raise ArgumentTypeError(f"{name} must be a DifferentiableSolver, such as Perturbed(0.1); got {solver!r}")
    return solver
