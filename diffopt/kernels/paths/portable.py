"""Bellman and Ford's algorithm on all instances at once, for any device."""

import math

import torch
from torch import Tensor

from .arcs import Arcs


def solve(arcs: Arcs, costs: Tensor, mask: Tensor, ends: Tensor, highest: float) -> list[Tensor]:
    tails, heads, entries = (torch.tensor(each, device=costs.device) for each in arcs[:3])
    rows, nodes = len(costs), len(arcs.incoming) - 1
    source, target = ends[:, :1], ends[:, 1:]
    lowest = -highest if arcs.acyclic else 0
    arc_costs = costs.nan_to_num(lowest).clamp(lowest, highest).masked_fill(~mask, math.inf)[:, entries]

    def settle(weights: Tensor) -> tuple[Tensor, Tensor]:
        """Distances from the source, and which arcs lie on a cheapest path."""
        distances = weights.new_full((rows, nodes), math.inf).scatter(1, source, 0)
        while True:
            offers = distances[:, tails] + weights
            improved = distances.scatter_reduce(1, heads.expand(rows, -1), offers, "amin")
            if torch.equal(improved, distances):
                return distances, offers == distances[:, heads]
            distances = improved

    steps, tight = settle(torch.ones_like(arc_costs).masked_fill(~settle(arc_costs)[1] | arc_costs.isinf(), math.inf))
    reached = steps.gather(1, target).isfinite()
    paths, node = torch.zeros_like(costs), torch.where(reached, target, source)
    numbers = torch.arange(len(tails), device=costs.device).masked_fill(~tight, len(tails) - 1)
    first_arcs = numbers.new_full((rows, nodes), len(tails) - 1).scatter_reduce(
        1, heads.expand(rows, -1), numbers, "amin"
    )
    while (walking := node != source).any():
        arc = first_arcs.gather(1, node)
        paths.scatter_add_(1, entries[arc], walking.to(paths.dtype))
        node = torch.where(walking, tails[arc], node)
    return [paths, reached[:, 0]]
