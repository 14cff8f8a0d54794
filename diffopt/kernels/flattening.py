"""Tell whether standardising a row by its mean and deviation would squeeze most of its distinct scores together."""

import math

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, Kernel, jit, jit_inner_vectorised, over_rows

_BULK = 0.8
_WIDEST = 0.4  # In deviations. The bulk of normal scores spans 2.6, and that of log-normal ones 1.1.
_CHANCE = 1e-6


def are_flattened(scores: Tensor, mask: Tensor) -> Tensor:
    """(rows,). A few scores can lie close by chance, so a short row's bulk must be far narrower to count."""
    return _FLATTENED(scores, mask)[0]


def distinct_ascending(scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's distinct real scores in its first places, and which places those are."""
    ascending, order = scores.detach().masked_fill(~mask, math.inf).sort(dim=1)
    is_new = mask.gather(1, order) & torch.nn.functional.pad(ascending[:, 1:] != ascending[:, :-1], (1, 0), value=True)
    firsts = (~is_new).byte().argsort(dim=1, stable=True)
    return scores.gather(1, order.gather(1, firsts)), is_new.gather(1, firsts)


def _torch_flattened(scores: Tensor, mask: Tensor) -> list[Tensor]:
    values, is_real = distinct_ascending(scores, mask)
    distinct, count = is_real.sum(1, keepdim=True), mask.sum(1, keepdim=True)
    size = scores.abs().amax(1, keepdim=True)
    scaled = scores / size
    deviation = (((scaled - scaled.sum(1, keepdim=True) / count) * mask).square().sum(1, keepdim=True) / count).sqrt()
    bulk = (_BULK * distinct - 1e-3).ceil().long().minimum(distinct - 1).clamp(min=2)
    last = torch.arange(scores.shape[1], device=scores.device) + bulk - 1
    widths = (values.gather(1, last.clamp(max=scores.shape[1] - 1)) - values).masked_fill(last >= distinct, math.inf)
    limit = (_CHANCE ** (1 / (bulk - 1))).clamp(max=_WIDEST)
    return [((widths.amin(1, keepdim=True) < limit * deviation * size) & (distinct > 2))[:, 0]]


def _allocate(scores: Tensor, mask: Tensor) -> list[Tensor]:
    return [mask.new_empty(mask.shape[0])]


def _numba_flattened(scores: Tensor, mask: Tensor) -> list[Tensor]:
    results = _allocate(scores, mask)
    over_rows(_sort_and_look, len(scores), 10 * scores.shape[1], scores, mask, *results)
    return results


def _sort_and_look(first: int, stop: int, scores: Array, mask: Array, flags: Array) -> None:
    """NumPy's sort is vectorised and Numba's is not."""
    ascending = np.where(mask[first:stop], scores[first:stop], np.inf)
    ascending.sort()
    _look(ascending, flags[first:stop])


@jit
def _look(ascending: Array, flags: Array) -> None:
    for row in range(len(ascending)):
        count = 0
        for i in range(ascending.shape[1]):
            count += ascending[row, i] < np.inf
        values = ascending[row][:count]
        deviation, distinct = _deviation(values), 1
        for value in values[1:]:
            is_new = value != values[distinct - 1]
            values[distinct] = value
            distinct += is_new
        bulk, narrowest = max(2, min(math.ceil(_BULK * distinct - 1e-3), distinct - 1)), math.inf
        for first in range(distinct - bulk + 1):
            narrowest = min(narrowest, np.float64(values[first + bulk - 1]) - values[first])
        flags[row] = distinct > 2 and narrowest < min(_CHANCE ** (1 / (bulk - 1)), _WIDEST) * deviation


@jit_inner_vectorised
def _deviation(ascending: Array) -> float:
    origin, half_span = np.float64(ascending[-1]) / 2, np.float64(ascending[-1]) / 2 - np.float64(ascending[0]) / 2
    scale, total, squares = 1 / half_span, 0.0, 0.0
    for i in range(len(ascending)):
        value = (ascending[i] * 0.5 - origin) * scale
        total += value
        squares += value * value
    return float(2 * half_span * math.sqrt(max(squares / len(ascending) - (total / len(ascending)) ** 2, 0)))


_FLATTENED = Kernel("flattened", allocate=_allocate, portable=_torch_flattened, cpu=_numba_flattened)
