"""The exact answer with another solver's gradient."""

from torch import Tensor

from ..problems import Problem
from .base import DifferentiableSolver, checked_solver
from .records import Solution, Traits


class StraightThrough(DifferentiableSolver):
    """The exact answer forward, and the inner solver's gradient backward.

    Args:
        inner: The solver whose gradient is used. Its epsilon is this solver's.

    Example:
        >>> import torch
        >>> from diffopt.problems import TopK
        >>> from diffopt.solvers import SoftTopK
        >>> StraightThrough(SoftTopK(1.0))(TopK(1), torch.tensor([0.3, -1.0, 2.0]))
        tensor([0., 0., 1.])
    """

    problems = (Problem,)

    def __init__(self, inner: DifferentiableSolver) -> None:
        super().__init__()
        self.inner = checked_solver(inner, "inner")
        self.remedy = inner.remedy

    @property
    def epsilon(self) -> float:
        return self.inner.epsilon

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        self.inner.epsilon = value

    @property
    def is_exact(self) -> bool:
        return self.inner.is_exact

    @property
    def is_scale_free(self) -> bool:  # type: ignore[override]
        return self.inner.is_scale_free

    def make_exact(self) -> None:
        self.inner.make_exact()

    def solve_at_zero(self, problem: Problem, scores: Tensor, mask: Tensor) -> Tensor:
        return self.inner.solve_at_zero(problem, scores, mask)

    def supports(self, problem: Problem) -> bool:
        return self.inner.supports(problem)

    def needs_float64(self, problem: Problem) -> bool:
        return self.inner.needs_float64(problem)

    def supported_names(self) -> str:
        return self.inner.supported_names()

    def traits(self, problem: Problem) -> Traits:
        return Traits(deterministic=self.inner.traits(problem).deterministic, true_gradient=False, shares_ties=False)

    def largest_array(self, problem: Problem, scores: Tensor) -> int:
        return self.inner.largest_array(problem, scores)

    def relax(self, problem: Problem, scores: Tensor, mask: Tensor) -> Solution:
        soft, *reports = self.inner.relax(problem, scores, mask)
        exact = problem.exact(scores.detach(), mask)
        if soft.shape != exact.shape:
            raise ValueError(
                f"StraightThrough needs an inner answer of the exact one's shape, {tuple(exact.shape[1:])}; "
                f"got {tuple(soft.shape[1:])}"
            )
        return Solution(exact + (soft - soft.detach()), *reports)
