"""The interface of all solvers, and the work that it does for them."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..arguments import real_number
from ..kernels.runtime import guard, without_autocast
from ..limits import fits, refusal
from ..problems import LinearProblem, Problem, SortedTopK
from ..problems.rows import Rows, total

STATE_FORMAT = 1

_CONVERGED, _NO_RESIDUAL, _NO_ITERATIONS = torch.tensor(True), torch.tensor(0.0), torch.tensor(0)


class Solution(NamedTuple):
    """A solver's answer, and how far to trust it. A solver that does not iterate returns `Solution(value)`.

    Attributes:
        value: The differentiable answer.
        converged: For each row, whether it met the solver's tolerance. False for a row that holds NaN.
        residual: For each row, the error that was compared with the tolerance.
        iterations: For each row, the steps taken.
    """

    value: Tensor
    converged: Tensor = _CONVERGED
    residual: Tensor = _NO_RESIDUAL
    iterations: Tensor = _NO_ITERATIONS


@dataclass(frozen=True)
class Traits:
    """The parts of the contract that a method may lack by its definition. `check_solver` tests each either way.

    Attributes:
        deterministic: Neither value nor gradient depends on the random seed.
        true_gradient: The gradient is the derivative of the value, or an unbiased estimate of its mean's.
        shares_ties: Tied scores get equal values, on average if there is noise.
        feasible: Answers lie in the convex hull of the exact ones.
        tends_to_exact: The answer becomes the exact one as epsilon falls.
    """

    deterministic: bool = True
    true_gradient: bool = True
    shares_ties: bool = True
    feasible: bool = True
    tends_to_exact: bool = True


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

    _observer: Callable[[Problem, Tensor, Tensor | None], None] | None = None
    """Shown each input, for diagnostics."""

    def __init__(self, epsilon: float | None = None) -> None:
        super().__init__()
        self._epsilon: float | None = None
        self._is_exact = False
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

    def supports(self, problem: Problem) -> bool:
        """Whether the solver can solve this problem."""
        return isinstance(problem, self.problems)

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

    def forward(self, problem: Problem, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """The differentiable answer, for scores of any batch shape. `mask` is True for real entries."""
        rows = self._rows(problem, scores, mask)
        return rows.restore(self._solve_rows(rows.problem, rows.scores, rows.mask).value, self._answer_mask)

    def solve(self, problem: Problem, scores: Tensor, mask: Tensor | None = None) -> Solution:
        """As calling the solver, but with each row's convergence."""
        rows = self._rows(problem, scores, mask)
        value, *reports = self._solve_rows(rows.problem, rows.scores, rows.mask)
        converged, residual, iterations = (
            torch.as_tensor(report).detach().to(scores.device).expand(rows.scores.shape[0]) for report in reports
        )
        residual = rows.poisoned(residual.to(rows.scores.dtype)).detach()
        reports = [rows.unflatten(report.clone()) for report in (converged & ~residual.isnan(), residual, iterations)]
        return Solution(rows.restore(value, self._answer_mask), *reports)

    def log_weights(self, problem: SortedTopK, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """The logarithm of the answer to `SortedTopK`, with `-inf` for padding.

        `SoftTopK` and `IteratedSoftmax` keep the value and gradient of weights that underflow. For the others a
        weight counts as at least 1e-30.
        """
        if not isinstance(problem, SortedTopK):
            raise TypeError(f"log_weights is for SortedTopK, got {type(problem).__name__}")
        rows = self._rows(problem, scores, mask)
        with without_autocast(scores):
            relax = DifferentiableSolver._log_relax if self._is_exact else type(self)._log_relax
            logarithms = rows.poisoned(relax(self, problem, rows.scores, rows.mask))
        return rows.unflatten(logarithms.masked_fill(~rows.real_entries(logarithms), -math.inf).to(scores.dtype))

    def _log_relax(self, problem: SortedTopK, scores: Tensor, mask: Tensor) -> Tensor:
        return self._solve_rows(problem, scores, mask).value.clamp(min=1e-30).log()

    def regulariser(self, problem: Any, scores: Tensor, answer: Tensor, mask: Tensor) -> Tensor:
        """(rows,): R(answer), for a solver whose value maximises <scores, y> - R(y). `FenchelYoungLoss` needs it."""
        raise TypeError(
            f"{type(self).__name__} does not maximise a regularised inner product, so it has no Fenchel-Young loss. "
            "Use Perturbed or a solver that defines `regulariser`, or use SquaredLoss."
        )

    def _fenchel_gap(
        self, problem: LinearProblem, scores: Tensor, target: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """How far the target's smoothed objective falls short of the best, and the gradient of that."""
        answer = torch.where(mask, self._solve_rows(problem, scores, mask).value, 0)
        slope, scores = problem.sign * (answer - target), scores.detach().double()
        gap = total(scores * slope.detach())
        if not self._is_exact:
            gap = gap - self.regulariser(problem, scores, answer.detach().double(), mask)
            gap = gap + self.regulariser(problem, scores, target.double(), mask)
        return gap, slope

    def _rows(self, problem: Problem, scores: Tensor, mask: Tensor | None) -> Rows:
        if not isinstance(problem, Problem):
            found = f"the class {problem.__name__}" if isinstance(problem, type) else type(problem).__name__
            raise TypeError(f"The first argument must be a problem, such as TopK(5) or Ranks(); got {found}")
        if not self.supports(problem):
            raise TypeError(
                f"{type(self).__name__} does not support {type(problem).__name__}. It supports "
                f"{self._supported_names()}; Perturbed supports every problem."
            )
        rows = Rows(problem, scores, mask, allow_infinite=self._is_exact)
        entries = 0 if self._is_exact else self._largest_array(problem, rows.scores)
        if not fits(entries, scores.numel()):
            remedy = "Projection ranks, sorts and finds quantiles, and SoftTopK selects, in linear memory."
            raise refusal(f"{type(self).__name__}'s {type(problem).__name__}", entries, tuple(scores.shape), remedy)
        if self._observer is not None:
            self._observer(problem, scores, mask)
        return rows

    def _largest_array(self, problem: Problem, scores: Tensor) -> int:
        """Entries of the largest array that these rows take, apart from the answer."""
        return 0

    def _supported_names(self) -> str:
        return ", ".join([kind.__name__ for kind in self.problems]) or "nothing, as its `problems` is empty"

    def _solve_rows(self, problem: Problem, scores: Tensor, mask: Tensor) -> Solution:
        with without_autocast(scores):
            if self._is_exact:
                # The empty sum ties the answer to the graph, so that its gradient is zero rather than missing.
                answer = self._limit(problem, scores, mask)
                return Solution(answer + scores.flatten(1)[:, :0].sum())
            return self._reported(self.relax(problem, scores, mask))

    def _reported(self, solution: Solution) -> Solution:
        """Warn about rows that did not converge."""
        if solution.converged is _CONVERGED:
            return solution
        message = f"{type(self).__name__} did not converge on some rows; solve() tells which. {self.remedy}"
        converged = torch.as_tensor(solution.converged).expand(solution.value.shape[0])
        return Solution(guard(solution.value, converged, "convergence", message), *solution[1:])

    def _limit(self, problem: Problem, scores: Tensor, mask: Tensor) -> Tensor:
        """The answer at epsilon 0."""
        return problem.exact(scores, mask)

    def _answer_mask(self, problem: Problem, mask: Tensor) -> Tensor:
        return problem.answer_mask(mask)

    def _epsilon_tensor(self, shape: tuple[int, ...] = (), device: torch.device | str = "cpu") -> Tensor:
        """Epsilon in the form that kernels take, since a number would be baked into a compiled graph."""
        if torch.compiler.is_compiling():
            return torch.ones(shape, dtype=torch.float64, device=device) * self.epsilon
        return torch.full(shape, self.epsilon, dtype=torch.float64, device=device)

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
        raise TypeError(f"{name} must be a DifferentiableSolver, such as Perturbed(0.1); got {solver!r}")
    return solver
