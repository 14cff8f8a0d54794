"""Regression losses that ignore the largest residuals. Each row of predictions, such as a batch, gives one loss."""

from typing import Any

import torch
from torch import Tensor

from ..arguments import real_number
from ..problems import Quantiles, Sort, TopK
from ..problems.rows import Rows
from ..solvers import DifferentiableSolver
from .base import MetricLoss, Reduction, masked_like


class LeastQuantileLoss(MetricLoss):
    """A quantile of the absolute residuals along the last dimension.

    Args:
        solver: One that supports `Quantiles`.
        level: From 0 to 1; 0.5 gives the median.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> LeastQuantileLoss(Hard())(torch.zeros(3), torch.tensor([1.0, -2.0, 90.0]))
        tensor(2.)
    """

    target_kinds = ("values",)

    def __init__(self, solver: DifferentiableSolver, level: float = 0.5, reduction: Reduction = "mean") -> None:
        super().__init__(solver, reduction)
        self.level = real_number("level", level, 0, 1)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        residuals = (rows.scores - masked_like(target, rows.real())).abs()
        return self.soft_answer(Quantiles(self.level), residuals, rows)[:, 0]


class LeastTrimmedSquaresLoss(MetricLoss):
    """The mean of the squared residuals along the last dimension, without the largest.

    Args:
        solver: One that supports `Sort`, or else `TopK`.
        trim: The share that is left out, rounded down to whole residuals. One at least is kept.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> LeastTrimmedSquaresLoss(Hard(), trim=0.4)(torch.zeros(3), torch.tensor([1.0, -2.0, 90.0]))
        tensor(2.5000)
    """

    target_kinds = ("values",)

    def __init__(self, solver: DifferentiableSolver, trim: float = 0.1, reduction: Reduction = "mean") -> None:
        super().__init__(solver, reduction)
        self.trim = real_number("trim", trim, 0, 1)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        squares, count = (rows.scores - masked_like(target, rows.real())).square(), rows.mask.sum(1)
        kept = (count - (count.double() * self.trim + 1e-9).long()).clamp(min=1)
        if not self.solver.supports(Sort()):
            return (self.soft_answer(TopK(kept), -squares, rows) * squares).sum(1) / kept
        is_kept = torch.arange(squares.shape[1], device=squares.device) < kept[:, None]
        return (self.soft_answer(Sort(), squares, rows) * is_kept).sum(1) / kept
