"""The Fenchel-Young loss."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..kernels.runtime import GradientRule, guard
from ..problems import Problem
from ..problems.rows import Rows, along, total
from ..solvers.base import DifferentiableSolver, checked_solver
from .base import Reduction, StructuredLoss, linear, masked_like

_ROUNDING = 1e-4


class FenchelYoungLoss(StructuredLoss):
    """A convex loss whose gradient is `y(x) - target` (negated for costs), with no backward pass through the solver.

    The value is the true one, and is never negative. For a solver that maximises `<x, y> - R(y)` it is
    `<x, y - target> - R(y) + R(target)`. For `Perturbed` it is the mean of `<x + noise, solve(x + noise) - target>`:
    unbiased when the target is an exact answer, and too high by a constant when it is a mixture of them.
    The target gets no gradient.

    Args:
        solver: `Perturbed`, or a solver that defines `regulariser`. With `Hard` this is the perceptron loss.
        reduction: "mean", "sum" or "none".

    Example:
        >>> import torch
        >>> from diffopt.problems import Argmax
        >>> from diffopt.solvers import Perturbed
        >>> cross_entropy = FenchelYoungLoss(Perturbed(1.0, noise="gumbel"))
        >>> cross_entropy(Argmax(), torch.tensor([0.0, 0.0]), torch.tensor([1.0, 0.0]))
        tensor(0.6931)

    Reference:
        Blondel, Martins and Niculae 2020, Learning with Fenchel-Young losses.
    """

    def __init__(self, solver: DifferentiableSolver, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.solver = checked_solver(solver)

    def _rows(self, problem: Problem, scores: Tensor, mask: Tensor | None) -> Rows:
        return self.solver._rows(problem, scores, mask)

    def row_losses(self, rows: Rows, target: Tensor) -> Tensor:
        problem, target = linear(rows.problem, self), masked_like(target.detach(), rows.real())
        gap, slope = self.solver._fenchel_gap(problem, rows.scores, target, rows.mask)
        # Rows that stand in for empty or NaN ones are all zeros, and their targets mean nothing.
        size = total(rows.scores.detach().abs() * (target.abs() + slope.detach().abs()))
        gap = guard(
            gap,
            ~(gap < -_ROUNDING * (size + 1)) | (size == 0),
            "warning",
            "A target beats the solver's best answer, so it is not a feasible answer (ranks count from 1, and a "
            "top-k mask sums to k) or the oracle is not exact. Its loss is reported as 0.",
        )
        return _WITH_SLOPE(rows.scores, slope, gap.clamp(min=0).to(slope.dtype))[0]


def _backward(arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
    return [along(upstream[0], arguments[1]) * arguments[1]]


# (scores, slope, value) -> value, with `slope` as its gradient. Second derivatives flow through the slope.
_WITH_SLOPE = GradientRule("with_slope", lambda scores, slope, value: (value.clone(),), _backward)
