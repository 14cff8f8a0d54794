"""Paths, matchings, knapsacks and linear programs."""

from collections.abc import Iterator
from functools import partial

import networkx
import numpy as np
import torch
from scipy import sparse

from diffopt.kernels.paths import grid_arcs
from diffopt.problems import Assignment, GraphPath, GridPath
from diffopt.solvers import Perturbed, SparseMAP

from ..harness import Side, with_backward
from .race import Race, both_ways, forms


def sparse_matching(device: torch.device) -> Iterator[Race]:
    class KnownByItsOracle(Assignment):
        """`SparseMAP` cannot tell what a subclass changes, so it takes its general road."""

    for size, scores, mask in forms(torch.randn(32, 20, 20, device=device)):
        ours = both_ways("diffopt", partial(SparseMAP(), Assignment(), mask=mask), scores)
        general = with_backward(partial(SparseMAP(), KnownByItsOracle(), mask=mask), scores)
        yield Race("`SparseMAP` on `Assignment`", size, ours, Side("our active set", general, ours.truth, True), 10)


def grid_paths(device: torch.device) -> Iterator[Race]:
    costs, arcs = 1 + 8 * torch.rand(70, 12, 12, device=device), grid_arcs(12, 12, 8)
    graph = sparse.csr_array((np.ones(len(arcs.tails)), (arcs.tails.astype(np.int32), arcs.heads.astype(np.int32))))
    grids = (costs.cpu().flatten(1).repeat(100, 1) + 0.2 * torch.randn(7000, 144)).clamp(min=0).double().numpy()

    def loop() -> None:
        """The searches alone, on a graph that is built once."""
        for grid in grids:
            graph.data = grid[graph.indices]
            sparse.csgraph.dijkstra(graph, indices=0, return_predecessors=True)

    ours = both_ways("diffopt", partial(Perturbed(0.2, 100), GridPath()), costs, deterministic=False)
    yield Race(
        "`Perturbed` over `GridPath`",
        "70 maps of 12 x 12, 100 samples",
        ours,
        Side("SciPy's Dijkstra in a loop", loop),
        30,
    )


def graph_paths(device: torch.device) -> Iterator[Race]:
    from pyepo.func import perturbedOpt
    from pyepo.model.ort import shortestPathModel

    model = shortestPathModel((12, 12))
    graph = networkx.DiGraph(model.arcs)
    costs, order = 1 + 8 * torch.rand(70, len(model.arcs), device=device), [model.arcs.index(e) for e in graph.edges]
    ours = both_ways(
        "diffopt", partial(Perturbed(0.2, 10), GraphPath(graph, 0, 143)), costs[:, order], deterministic=False
    )
    peer = both_ways("PyEPO with OR-Tools", perturbedOpt(model, n_samples=10, sigma=0.2), costs, deterministic=False)
    peer.slow = True
    yield Race("`Perturbed` over `GraphPath`", "70 of PyEPO's 12 x 12 grids, 10 samples", ours, peer)
