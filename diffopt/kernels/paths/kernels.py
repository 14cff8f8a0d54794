"""The two path kernels. Each maps (costs, mask, ends, ...) to (paths, reached), with `ends` (rows, 2) node numbers."""

from typing import Any

import torch
from torch import Tensor

from ..runtime import Kernel, over_rows, target_of
from ..runtime.limits import require_workspace
from . import search, sweep
from .arcs import grid_arcs


def _allocate(costs: Tensor, *_: Any) -> list[Tensor]:
    return [costs.new_empty(costs.shape), costs.new_empty(costs.shape[0], dtype=torch.bool)]


def highest_cost(costs: Tensor) -> float:
    """A bound on costs under which no path's sum overflows."""
    return torch.finfo(costs.dtype).max / (costs.shape[1] + 1)


def _numba_graph(costs: Tensor, mask: Tensor, ends: Tensor, arcs_key: str) -> list[Tensor]:
    results, (rows, edges) = _allocate(costs), costs.shape
    over_rows(
        search.graph_rows, rows, 20 * edges, target_of(arcs_key), costs, mask, ends, highest_cost(costs), *results
    )
    return results


def _numba_grid(costs: Tensor, mask: Tensor, ends: Tensor, width: int, neighbors: int) -> list[Tensor]:
    results, (rows, cells) = _allocate(costs), costs.shape
    require_workspace("GridPath", 400 * cells, costs)
    arcs = grid_arcs(cells // width, width, neighbors)
    over_rows(
        sweep.grid_rows, rows, 10 * cells, arcs, costs, mask, ends, highest_cost(costs), width, neighbors == 8, *results
    )
    return results


graph_paths = Kernel("graph_paths", allocate=_allocate, cpu=_numba_graph)
grid_paths = Kernel("grid_paths", allocate=_allocate, cpu=_numba_grid, triton="diffopt.kernels.triton.grid:solve")
