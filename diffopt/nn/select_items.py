"""A layer that keeps the best tokens or patches."""

import math

import torch
from torch import Tensor, nn

from ..arguments import ArgumentTypeError
from ..problems import SortedTopK, TopK
from ..problems.order import filled_places
from ..problems.rows import check_input
from ..problems.selection import best_first, checked_k
from ..solvers import DifferentiableSolver, LocalGaps
from ..solvers.base import checked_solver


class SelectItems(nn.Module):
    """The k items with the largest scores, best first. In eval mode they are exact, whatever the solver.

    Called as `layer(scores, items, mask=None)`, for scores (..., n) and items (..., n, width). It gives
    (..., k, width), with zeros in the places that a row has too few real items for. A score of `-inf` is masked.

    Args:
        k: Number of items, or as a float a share of n, rounded up.
        solver: With one that supports `SortedTopK`, each place is its mixture of the items. With one that supports only
            `TopK`, the items are exact in training too, and the scores' gradient is that of their mean under the
            solver's mask. By default `LocalGaps()`, which is of that kind, and suits scores of any scale.

    Example:
        >>> SelectItems(2)(torch.tensor([0.1, 0.9, 0.5]), torch.tensor([[1.0], [2.0], [3.0]]))
        tensor([[2.],
                [3.]])
    """

    def __init__(self, k: int | float, solver: DifferentiableSolver | None = None) -> None:
        super().__init__()
        self.k = checked_k(k, 1)
        self.solver = LocalGaps() if solver is None else checked_solver(solver)
        if not (self.solver.supports(TopK(k)) or self.solver.supports(SortedTopK(k))):
            raise ArgumentTypeError(f"SelectItems needs a solver of TopK or SortedTopK, got {solver!r}")

    def forward(self, scores: Tensor, items: Tensor, mask: Tensor | None = None) -> Tensor:
        mask, places = check_input(scores, mask), SortedTopK(self.k).bind(scores, mask)
        if items.shape[:-1] != scores.shape:
            raise ValueError(f"items has shape {tuple(items.shape)}; it must be {(*scores.shape, 'width')}")
        real = scores != -math.inf if mask is None else mask & (scores != -math.inf)
        if self.training:
            items = torch.where(real[..., None], items, 0)
        if self.training and self.solver.supports(places):
            weights: Tensor = self.solver(places, scores, mask)
            return weights.mT.to(items.dtype) @ items

        rows, real_rows = scores.reshape(-1, scores.shape[-1]), real.reshape(-1, scores.shape[-1])
        k, shape = places.k, (*scores.shape[:-1], places.k)
        best, is_filled = best_first(rows, real_rows, k).view(shape), filled_places(real_rows, k).view(shape)
        kept = torch.where(is_filled[..., None], items.gather(-2, best[..., None].expand(*shape, items.shape[-1])), 0)
        if self.training:
            chosen = self.solver(TopK(k), scores, mask)[..., None, :].to(items.dtype)
            kept = kept + is_filled[..., None] * ((chosen - chosen.detach()) @ items.detach() / k)
        return kept.masked_fill((scores.isnan() & real).any(-1)[..., None, None], math.nan)

    def extra_repr(self) -> str:
        return f"k={self.k}"
