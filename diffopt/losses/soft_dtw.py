"""Soft dynamic time warping between series."""

import math

import torch
from torch import Tensor

from ..arguments import boolean
from ..kernels.distances import squared_distances
from ..kernels.runtime import guard
from ..problems import Alignment
from ..problems.rows import check_input
from ..solvers import Gibbs
from .base import Loss, Reduction


class SoftDTWLoss(Loss):
    """The soft minimum, over alignments, of the summed squared distances between two series.

    Called as `loss(x, y, x_mask=None, y_mask=None)`, for x (..., n, features) and y (..., m, features). Each mask is
    True for real steps, which lie together. Both series get gradients.

    Args:
        epsilon: The papers' gamma. 0 gives plain dynamic time warping.
        band: As for `Alignment`. It follows each pair's own lengths.
        divergence: Return `s(x, y) - s(x, x) / 2 - s(y, y) / 2`, which is 0 for equal series. Soft-DTW itself can be
            negative, and is least for a series that differs from the target.
        reduction: "mean", "sum" or "none".

    Example:
        >>> x = torch.tensor([[0.0], [1.0], [1.0], [3.0]])
        >>> SoftDTWLoss(epsilon=0.0)(x, torch.tensor([[0.0], [1.0], [2.0]]))
        tensor(1.)

    Reference:
        Cuturi and Blondel 2017, Soft-DTW; Blondel, Mensch and Vert 2021, Differentiable divergences between time
        series.
    """

    target_kinds = ("series",)

    def __init__(
        self, epsilon: float = 1.0, band: int | None = None, divergence: bool = False, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(reduction)
        self.solver, self.problem = Gibbs(epsilon), Alignment(band)
        self.band, self.divergence = band, boolean("divergence", divergence)

    @property
    def epsilon(self) -> float:
        epsilon: float = self.solver.epsilon
        return epsilon

    def forward(self, x: Tensor, y: Tensor, x_mask: Tensor | None = None, y_mask: Tensor | None = None) -> Tensor:
        for series in (x, y):
            check_input(series, None)
        if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1] or x.shape[:-2] != y.shape[:-2]:
            raise ValueError(
                f"The series must be (..., steps, features), alike but for their steps; got {tuple(x.shape)} and "
                f"{tuple(y.shape)}. For series of single numbers, pass x[..., None]."
            )
        dtype, masks = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32), None
        x, y, counted = x.to(dtype), y.to(dtype), x.new_ones(x.shape[:-2], dtype=torch.bool)
        if x_mask is not None or y_mask is not None:
            (x, x_mask), (y, y_mask) = _without_padding(x, x_mask), _without_padding(y, y_mask)
            masks, counted = (x_mask, y_mask), x_mask.any(-1) & y_mask.any(-1)
        losses = self._warp(x, y, masks)
        if self.divergence:
            own = [self._warp(each, each, masks and (masks[side], masks[side])) for side, each in enumerate((x, y))]
            losses = torch.where(counted, losses - (own[0] + own[1]) / 2, 0)
        return self._reduced(losses, counted)

    def _warp(self, x: Tensor, y: Tensor, masks: tuple[Tensor, Tensor] | None) -> Tensor:
        rows = math.prod(x.shape[:-2])
        (costs,) = squared_distances(x.reshape(rows, *x.shape[-2:]), y.reshape(rows, *y.shape[-2:]))
        costs = costs.reshape(*x.shape[:-1], y.shape[-2])
        return self.solver.log_partition(self.problem, costs, masks and masks[0][..., None] & masks[1][..., None, :])


def _without_padding(series: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The series with 0 for padding, whatever that held, and its mask in full."""
    mask = check_input(series[..., 0], mask)
    if mask is None:
        return series, torch.ones_like(series[..., 0], dtype=torch.bool)
    stretches = (mask[..., 1:] & ~mask[..., :-1]).sum(-1) + mask[..., 0]
    message = "The mask of {instance} has a gap. A series' real steps must lie together."
    return guard(
        torch.where(mask[..., None], series, 0), stretches.flatten() <= 1, "error", message, mask.shape[:-1]
    ), mask
