"""The Fenchel-Young loss."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels.runtime import GradientRule, guard, is_readable, without_derivative
from ..problems import LinearProblem, Problem
from ..problems.base import check_answer_shape
from ..problems.rows import Rows, by_row, row_sums
from ..solvers.base import DifferentiableSolver, checked_solver
from ..solvers.records import Optima
from .base import Reduction, StructuredLoss, linear, masked_like

_ROUNDING = 1e-4
_INFEASIBLE = (
    "A target beats the solver's best answer, so it is not a feasible answer (ranks count from 1, and a top-k mask "
    "sums to k) or the oracle is not exact. Its loss is reported as 0."
)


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

    target_kinds = ("answer",)

    def __init__(self, solver: DifferentiableSolver, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.solver = checked_solver(solver)

    def clean_rows(self, problem: Problem, scores: Tensor, mask: Tensor | None) -> Rows[Problem]:
        needs_float64 = self.solver.needs_float64(problem)
        return Rows(problem, scores, mask, allow_infinite=self.solver.is_exact, needs_float64=needs_float64)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        problem, target = linear(rows.problem, self), masked_like(target.detach(), rows.real())
        parts: list[tuple[Tensor, Tensor]] = []

        def add(optima: Optima) -> None:
            check_answer_shape(problem, optima.answers.shape[2:], target.shape[1:])
            gap, slope = _gap_and_slope(problem, optima, target)
            if optima.samples is not None:
                slope = without_derivative(slope, rows.scores, "sampled Fenchel-Young")
            parts[:] = [(gap + parts[0][0], slope + parts[0][1]) if parts else (gap, slope)]

        self.solver.report_optima(rows, add)
        gap, slope = parts[0]
        slope = slope if rows.given_mask() is None else torch.where(rows.mask, slope, 0)
        if not (gap.is_cpu and is_readable(gap) and (gap >= 0).all()):
            size = row_sums(rows.scores.detach().abs() * (target.abs() + slope.detach().abs()))
            gap = guard(gap, ~(gap < -_ROUNDING * (size + 1)) | (size == 0) | ~rows.are_sound(), "warning", _INFEASIBLE)
        return _WITH_SLOPE(rows.scores, slope, gap.clamp(min=0).to(slope.dtype))[0]


def _gap_and_slope(problem: LinearProblem, optima: Optima, target: Tensor) -> tuple[Tensor, Tensor]:
    """These optima's share of how far the target's objective falls short of the best, and the gradient of that."""
    if optima.maximum is not None:
        gap = optima.maximum - problem.sign * row_sums(optima.inputs[:, 0] * target)
        return gap, optima.answers[:, 0] - target if problem.sign > 0 else target - optima.answers[:, 0]
    inputs = optima.inputs if problem.floor is None else optima.inputs.clamp(min=problem.floor)
    excess, weight = optima.answers - target[:, None], problem.sign / (optima.samples or 1)
    gap = weight * row_sums(inputs * excess.detach())
    if optima.penalty is not None:
        gap = gap - optima.penalty
    if optima.regulariser is not None:
        gap = gap + optima.regulariser(target)
    return gap, weight * (excess if optima.input_slopes is None else excess * optima.input_slopes).sum(1)


def _backward(arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
    return [by_row(upstream[0], arguments[1]) * arguments[1]]


# (scores, slope, value) -> value, with `slope` as its gradient. Second derivatives flow through the slope.
_WITH_SLOPE = GradientRule("with_slope", lambda scores, slope, value: (value.clone(),), _backward)
