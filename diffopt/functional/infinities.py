"""Infinite entries take their places at the ends of an order, as in torch. A solver sees only the finite ones."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..kernels.runtime import guard, is_readable
from ..problems import Quantiles
from ..solvers import DifferentiableSolver


class Ends(NamedTuple):
    """Which real entries along the last dimension are `-inf`, which are `+inf`, and which are neither."""

    low: Tensor
    high: Tensor
    between: Tensor

    def counts(self) -> list[Tensor]:
        return [part.sum(-1, keepdim=True) for part in self]

    def places(self) -> Tensor:
        """The place of each infinite entry, from 0. Equal ones go by index."""
        below, _, between = self.counts()
        return torch.where(self.low, self.low.long().cumsum(-1), below + between + self.high.long().cumsum(-1)) - 1

    def ranks(self, finite_ranks: Tensor, is_exact: bool) -> Tensor:
        """Under a soft solver equal infinities share their ranks, as other ties do."""
        below, above, between = (count.to(finite_ranks.dtype) for count in self.counts())
        shared = torch.where(self.low, (below + 1) / 2, below + between + (above + 1) / 2)
        own = self.places().to(finite_ranks.dtype) + 1 if is_exact else shared
        return torch.where(self.low | self.high, own, finite_ranks + below * self.between)

    def sorted_values(self, finite_values: Tensor) -> Tensor:
        below, above, between = self.counts()
        values, places = self._shifted(finite_values, below), torch.arange(self.low.shape[-1], device=below.device)
        if values.shape[-1] != places.shape[0]:
            return values
        is_high = (places >= below + between) & (places < below + between + above)
        return values.masked_fill(places < below, -math.inf).masked_fill(is_high, math.inf)

    def permutation(self, finite_weights: Tensor) -> Tensor:
        weights, n = self._shifted(finite_weights, self.counts()[0][..., None]), self.low.shape[-1]
        if weights.shape[-1] != n:
            return weights
        is_placed = self.places()[..., None] == torch.arange(n, device=weights.device)
        return weights.masked_fill(is_placed & (self.low | self.high)[..., None], 1)

    def _shifted(self, by_place: Tensor, below: Tensor) -> Tensor:
        """The places moved up to make room for the `-inf`."""
        if by_place.shape[-1] != self.low.shape[-1]:
            message = "The solver has other targets than the places, so the infinity in {instance} has no place."
            return guard(by_place, ~(self.low | self.high).any(-1).flatten(), "error", message, self.low.shape[:-1])
        sources = (torch.arange(by_place.shape[-1], device=below.device) - below).expand_as(by_place)
        return by_place.gather(-1, sources.clamp(min=0)).masked_fill(sources < 0, 0)

    def quantiles(self, levels: Sequence[float], rows: Tensor, solver: DifferentiableSolver) -> Tensor:
        below, above, between = self.counts()
        problem = _FiniteQuantiles(levels, below[..., 0], above[..., 0])
        values: Tensor = solver(problem, rows, self.between)
        places = problem.places_among(below + between + above) - below
        # A level that falls between `-inf` and `+inf` gets their sum, which is NaN.
        is_low, is_high = (places < 0) & (below > 0), (places > between - 1) & (above > 0)
        return values.masked_fill(is_low, -math.inf) + torch.zeros_like(values).masked_fill(is_high, math.inf)


def ends_of(rows: Tensor, mask: Tensor | None) -> Ends | None:
    """None if it can be seen at little cost that all entries are finite."""
    if rows.is_cpu and is_readable(rows) and math.isfinite(rows.detach().sum()):
        return None
    real = torch.ones_like(rows, dtype=torch.bool) if mask is None else mask
    low, high = real & (rows == -math.inf), real & (rows == math.inf)
    return Ends(low, high, real & ~low & ~high)


class _FiniteQuantiles(Quantiles):
    """The quantiles of rows that also have so many entries `below` and `above` the finite ones that are given."""

    instance_tensors: ClassVar[Mapping[str, int]] = {"below": 0, "above": 0}

    def __init__(self, levels: Sequence[float], below: Tensor, above: Tensor) -> None:
        self.levels, self.below, self.above = tuple(levels), below, above

    def positions(self, mask: Tensor) -> Tensor:
        count, below = mask.sum(1, keepdim=True), self.below[:, None]
        return (self.places_among(below + count + self.above[:, None]) - below).clamp(min=0).minimum(count - 1)
