"""Ranks and sorted values of long rows in linear time, by moving the scores to a few targets that stand for all.

At squared cost, whatever is summed over the even grid of targets is smooth, so the grid's Gauss quadrature gives the
same sums from some 30 nodes. Gaps and heavy tails need more. A row takes ever larger rules until two in succession
give it the same answer, and is left to the full solve if that would no longer save time.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...kernels.runtime import Array
from ...kernels.transport import Transport

_NODE_COUNTS = (8, 12, 16, 20, 26, 32, 40, 50, 64, 80, 100, 128)
_SCORES_A_NODE = 5  # With fewer, the solves that are only compared cost more than the full one.
_MARGIN = 1 / 8  # On a few distinct scores, two rules can err alike by more than they differ.

Move = Callable[[Tensor, Tensor, Tensor, Tensor], Transport]
"""Solves the rows with these indices, for the targets' positions, demands and places."""


class Answers(NamedTuple):
    """The answers to some rows of a batch, whose indices are `rows`."""

    rows: Tensor
    values: Tensor
    residual: Tensor
    iterations: Tensor


def node_counts(n: int, epsilon: float, tolerance: float, are_values: bool) -> list[int]:
    """The sizes of the rules worth trying on rows of n scores: none, or at least two."""
    # What normal scores need, found by trial. Interpolating takes about twice the nodes that summing does.
    least = (0.27 if are_values else 0.18) * math.log(1 / tolerance) / math.sqrt(epsilon)
    counts = [nodes for nodes in _NODE_COUNTS if nodes >= least and n >= _shortest_row(nodes, are_values)]
    return counts if len(counts) > 1 else []


def _shortest_row(nodes: int, are_values: bool) -> int:
    """On a shorter one the recurrence in `_interpolated` would lose digits, or nothing would be gained."""
    return max(_SCORES_A_NODE * nodes, nodes**2 // 8 if are_values else 0)


def settled_answers(
    move: Move, mask: Tensor, sizes: list[int], tolerance: float, are_values: bool
) -> Iterator[Answers]:
    """Ranks, or if `are_values` the sorted payload, of the rows that one of these rules serves."""
    lengths = mask.sum(1)
    rows, coarser = torch.arange(len(mask), device=mask.device), None
    for nodes in sizes:
        long_enough = lengths[rows] >= _shortest_row(nodes, are_values)
        rows, coarser = rows[long_enough], None if coarser is None else coarser[long_enough]
        if len(rows) == 0:
            return
        count = lengths[rows, None]
        rules = [_gauss_rule(length, nodes) for length in count.flatten().tolist()]
        positions, vectors = (torch.from_numpy(np.stack(part)).to(mask.device) for part in zip(*rules, strict=True))
        solved = move(rows, positions, count * vectors[:, 0] ** 2, 1 + (count - 1) * positions)
        values = _interpolated(solved.means, vectors, count, mask.shape[1]) if are_values else solved.ranks
        if coarser is not None:
            scale = _spread(values.detach(), count) if are_values else count
            agrees = ((values.detach() - coarser).abs() <= _MARGIN * tolerance * scale).all(1) & (
                solved.residual <= tolerance
            )
            if agrees.any():
                yield Answers(*(part[agrees] for part in (rows, values, solved.residual, solved.iterations)))
            rows, values = rows[~agrees], values[~agrees]
        coarser = values.detach()


def _spread(values: Tensor, count: Tensor) -> Tensor:
    """What a sorted value's error is measured against: its distance from the median, plus the mean such distance."""
    is_real = torch.arange(values.shape[1], device=values.device) < count
    distances = (values - values.gather(1, count // 2)).abs() * is_real
    return distances + distances.sum(1, keepdim=True) / count


def _couplings(length: Any, degree: Any) -> Any:
    """The recurrence of the polynomials that are orthonormal on `length` even points from 0 to 1."""
    return degree / (2 * (length - 1)) * ((length**2 - degree**2) / (4 * degree**2 - 1)) ** 0.5


@lru_cache(maxsize=2048)
def _gauss_rule(length: int, nodes: int) -> tuple[Array, Array]:
    """The nodes, and (degree, node): each polynomial at each node, times the root of that node's weight."""
    below_diagonal = np.diag(_couplings(np.array(float(length)), np.arange(1.0, nodes)), -1)
    offsets, vectors = np.linalg.eigh(below_diagonal)
    return offsets + 0.5, vectors * np.sign(vectors[0])


def _interpolated(at_nodes: Tensor, vectors: Tensor, count: Tensor, n: int) -> Tensor:
    """(rows, n): the polynomial through these values, on each row's even grid, with zeros after it."""
    coefficients = (vectors @ (vectors[:, 0] * at_nodes)[:, :, None])[:, :, 0]
    count = (count[:1] if (count == count[0]).all() else count).double()
    steps = torch.arange(n, device=count.device)
    offsets = steps / (count - 1) - 0.5
    couplings = _couplings(count, torch.arange(1, coefficients.shape[1], device=count.device))
    basis = offsets.new_empty(coefficients.shape[1], *offsets.shape)
    basis[0] = steps < count
    for degree in range(1, len(basis)):
        torch.mul(offsets, basis[degree - 1], out=basis[degree])
        if degree > 1:
            basis[degree].addcmul_(couplings[:, degree - 2, None], basis[degree - 2], value=-1)
        basis[degree] /= couplings[:, degree - 1, None]
    return coefficients @ basis[:, 0] if len(count) == 1 else (coefficients[:, None] @ basis.transpose(0, 1))[:, 0]
