"""Losses on which items come first. The target is each item's relevance: 0 for none, and larger for more."""

from typing import Any, Literal

import torch
from torch import Tensor

from ..arguments import one_of, whole_number
from ..problems import Ranks, SortedTopK, TopK
from ..problems.rows import Rows
from ..solvers import DifferentiableSolver
from .base import MetricLoss, Reduction, masked_like


class _HitsLoss(MetricLoss):
    target_kinds = ("relevance",)

    def __init__(self, solver: DifferentiableSolver, k: int, reduction: Reduction = "mean") -> None:
        super().__init__(solver, reduction)
        self.k = whole_number("k", k, 1)

    def _hits_and_relevant(self, rows: Rows[Any], target: Tensor) -> tuple[Tensor, Tensor]:
        relevant = masked_like(target, rows.real()) > 0
        chosen = self.soft_answer(TopK(min(self.k, target.shape[1])), rows.scores, rows)
        return (chosen * relevant).sum(1), relevant.sum(1)


class PrecisionLoss(_HitsLoss):
    """1 - precision at k: the share of the k first places that relevant items do not fill.

    Args:
        solver: One that supports `TopK`.
        k: Number of places.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> PrecisionLoss(Hard(), k=2)(torch.tensor([3.0, 2.0, 1.0]), torch.tensor([1, 0, 0]))
        tensor(0.5000)
    """

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        return 1 - self._hits_and_relevant(rows, target)[0] / self.k


class RecallLoss(_HitsLoss):
    """1 - recall at k, and 1 for a row with nothing relevant. With a one-hot target it is the top-k error.

    Args:
        solver: One that supports `TopK`.
        k: Number of places.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> RecallLoss(Hard(), k=2)(torch.tensor([3.0, 2.0, 1.0]), torch.tensor([1, 0, 1]))
        tensor(0.5000)
    """

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        hits, relevant = self._hits_and_relevant(rows, target)
        return 1 - hits / relevant.clamp(min=1)


class NDCGLoss(MetricLoss):
    """1 - NDCG at k, and 1 for a row with nothing relevant.

    A solver that supports `SortedTopK` spreads each item over the places. One that gives only `Ranks` has the
    discount taken at the soft rank, fading out between the ranks k and k + 1.

    Args:
        solver: One that supports `SortedTopK` or `Ranks`.
        k: Number of places that count. By default all.
        gain: "linear" is the relevance, as in scikit-learn; "exponential" is 2^relevance - 1, as in LETOR.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.solvers import Hard
        >>> NDCGLoss(Hard(), k=2)(torch.tensor([3.0, 2.0, 1.0]), torch.tensor([0, 1, 0]))
        tensor(0.3691)
    """

    target_kinds = ("relevance",)

    def __init__(
        self,
        solver: DifferentiableSolver,
        k: int | None = None,
        gain: Literal["linear", "exponential"] = "linear",
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(solver, reduction)
        self.k = None if k is None else whole_number("k", k, 1)
        self.gain = one_of("gain", gain, ("linear", "exponential"))

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        relevance = masked_like(target, rows.real())
        gains = relevance.exp2() - 1 if self.gain == "exponential" else relevance
        k = min(self.k or gains.shape[1], gains.shape[1])
        discounts = 1 / torch.arange(2, k + 2, dtype=gains.dtype, device=gains.device).log2()
        if self.solver.supports(SortedTopK(k)):
            credit = (self.soft_answer(SortedTopK(k), rows.scores, rows) * discounts).sum(2)
        else:
            ranks = self.soft_answer(Ranks(), -rows.scores, rows).clamp(min=1)
            credit = (k + 1 - ranks).clamp(0, 1) / (ranks + 1).log2()
        ideal = (gains.topk(k).values * discounts).sum(1)
        return 1 - (gains * credit).sum(1) / torch.where(ideal > 0, ideal, 1)
