"""Losses on the order of a row's scores."""

import math
from typing import Any

import torch
from torch import Tensor

from ..arguments import whole_number
from ..kernels.runtime import guard
from ..problems import Permutation, Ranks
from ..problems.rows import Rows
from ..solvers import DifferentiableSolver
from .base import MetricLoss, Reduction, masked_like

_SMALLEST_WEIGHT = 1e-20
_KEEPS_ORDER = torch.float64  # In float32, large targets such as timestamps would tie.


def _places_of_ties(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each value, the first ascending place that it and its equals take, and the place after their last."""
    ascending, values = values.masked_fill(~mask, math.inf).sort().values.contiguous(), values.contiguous()
    return torch.searchsorted(ascending, values), torch.searchsorted(ascending, values, right=True)


def _unit_deviations(values: Tensor, mask: Tensor) -> Tensor:
    centred = (values - (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)) * mask
    squared_norm = centred.square().sum(1, keepdim=True)
    return centred * torch.where(squared_norm > 0, squared_norm, 1).rsqrt()


class SpearmanLoss(MetricLoss):
    """1 - the correlation of the scores' soft ranks with the target's ranks.

    The target is any values in the wanted order. Its ties get their average rank, and if all tie the loss is 1.

    Args:
        solver: One that supports `Ranks`.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> SpearmanLoss(Hard())(torch.tensor([1.0, 3.0, 2.0]), torch.tensor([10, 20, 30]))
        tensor(0.5000)
    """

    target_kinds = ("order",)

    target_dtype = _KEEPS_ORDER

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        first, stop = _places_of_ties(masked_like(target.detach(), rows.real()), rows.mask)
        wanted = (first + stop).to(rows.scores.dtype)
        ranks = self.soft_answer(Ranks(), rows.scores, rows)
        return 1 - (_unit_deviations(ranks, rows.mask) * _unit_deviations(wanted, rows.mask)).sum(1)


class TopKClassificationLoss(MetricLoss):
    """By how many places the true class misses the top k: `max(0, classes - its rank - k + 1)`.

    At epsilon 0 it is positive exactly where the top-k error is 1. `RecallLoss` relaxes that error itself, through
    `TopK`. The target is a class index for each row, or one-hot.

    Args:
        solver: One that supports `Ranks`.
        k: Number of guesses allowed.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> TopKClassificationLoss(Hard(), k=1)(torch.tensor([1.0, 3.0, 2.0]), torch.tensor(0))
        tensor(2.)

    Reference:
        Cuturi, Teboul and Vert 2019, Differentiable ranks and sorting using optimal transport.
    """

    target_kinds = ("class",)

    def __init__(self, solver: DifferentiableSolver, k: int = 1, reduction: Reduction = "mean") -> None:
        super().__init__(solver, reduction)
        self.k = whole_number("k", k, 1)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        if target.ndim == 1:
            target = (target[:, None] == torch.arange(rows.mask.shape[1], device=target.device)).to(target.dtype)
        target, real = masked_like(target, rows.real()), rows.real()
        message = "The target of {instance} is not one of its real classes; give an index from 0, or a one-hot row"
        target = guard(target, ((target.sum(1) - 1).abs() < 1e-2) | ~real.any(1), "error", message, rows.batch_shape)
        rank = (self.soft_answer(Ranks(), rows.scores, rows) * target).sum(1)
        return (real.sum(1) - rank - self.k + 1).relu()


class PermutationCrossEntropyLoss(MetricLoss):
    """The mean over items of `-log` of the item's weight in its true place. Weights count as at least 1e-20.

    The target is any values in the wanted order, or the (..., n, n) matrix that `Permutation` gives for them. Tied
    values share their places equally.

    Args:
        solver: One that supports `Permutation`.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import NeuralSort
        >>> PermutationCrossEntropyLoss(NeuralSort())(torch.tensor([0.0, 0.0]), torch.tensor([1, 2]))
        tensor(0.6931)
    """

    target_kinds = ("order",)

    target_dtype = _KEEPS_ORDER

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        if target.ndim == 2:
            first, stop = (each[:, :, None] for each in _places_of_ties(masked_like(target, rows.real()), rows.mask))
            places = torch.arange(target.shape[1], device=target.device)
            target = ((first <= places) & (places < stop)).to(rows.scores.dtype) / (stop - first).clamp(min=1)
        target = masked_like(target.to(rows.scores.dtype), Permutation().answer_mask(rows.real()))
        weights = self.soft_answer(Permutation(), rows.scores, rows)
        return -(target * (weights + _SMALLEST_WEIGHT).log()).sum((1, 2)) / rows.mask.sum(1)
