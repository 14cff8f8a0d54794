"""Where the k largest scores of each row are, best first, with ties going to the lower index."""

from typing import Any

import torch
from torch import Tensor

from .runtime import Array, Kernel, is_exporting, jit, over_rows, unsigned

# Up to this length, inserting into a sorted list beats sorting or partitioning the row.
LONGEST_SHORTLIST = 48
_BLOCK = 32


def largest(scores: Tensor, k: int) -> Tensor:
    """(rows, k) indices."""
    return (_torch_largest if is_exporting() else _LARGEST)(scores, k)[0]


def stable_argsort(keys: Tensor, descending: bool = False) -> Tensor:
    """Along the last dimension, with equal keys in the order of their indices."""
    if not is_exporting():
        return keys.argsort(dim=-1, descending=descending, stable=True)
    # ONNX has no stable sort. So any sort is followed by one of distinct keys: the run of equal values, then the index.
    ordered, order = keys.sort(dim=-1, descending=descending)
    runs = torch.nn.functional.pad((ordered[..., 1:] != ordered[..., :-1]).long(), (1, 0)).cumsum(-1)
    return order.gather(-1, (runs * keys.shape[-1] + order).argsort(dim=-1))


def _allocate(scores: Tensor, k: int) -> list[Tensor]:
    return [scores.new_empty((scores.shape[0], k), dtype=torch.int64)]


def _torch_largest(scores: Tensor, k: int) -> list[Tensor]:
    return [stable_argsort(scores, descending=True)[:, :k]]


def _numba_largest(scores: Tensor, k: int) -> list[Tensor]:
    if not 0 < k <= LONGEST_SHORTLIST:
        return _torch_largest(scores, k)
    (indices,) = _allocate(scores, k)
    over_rows(_fill_rows, len(scores), scores.shape[1] / 2 + 50 * k, scores, indices)
    return [indices]


@jit
def _fill_rows(first: int, stop: int, scores: Array, indices: Array) -> None:
    for row in range(first, stop):
        fill_shortlist(scores[row], indices[row])


@jit
def fill_shortlist(scores: Array, shortlist: Array) -> None:
    """Write the indices of the `len(shortlist)` largest scores."""
    length = len(shortlist)
    for i in range(length):
        _insert(scores, shortlist, i, i)
    bar = scores[shortlist[length - 1]]
    for start in range(length, len(scores), _BLOCK):
        if start + _BLOCK <= len(scores):
            # Most blocks of a long row hold no candidate, and a vectorised look tells so.
            promising = False
            for offset in range(_BLOCK):
                promising |= scores[unsigned(start + offset)] > bar
            if not promising:
                continue
        for i in range(start, min(start + _BLOCK, len(scores))):
            if scores[unsigned(i)] > bar:
                _insert(scores, shortlist, i, length - 1)
                bar = scores[unsigned(shortlist[unsigned(length - 1)])]


@jit
def _insert(scores: Array, shortlist: Array, index: int, place: int) -> None:
    score = scores[unsigned(index)]
    while place > 0 and scores[unsigned(shortlist[unsigned(place - 1)])] < score:
        shortlist[unsigned(place)] = shortlist[unsigned(place - 1)]
        place -= 1
    shortlist[unsigned(place)] = index


@jit
def kth_and_next(scores: Array, k: int) -> tuple[Any, Any]:
    """The k-th largest score and the next, by quickselect, which overwrites `scores`."""
    low, high, state = 0, len(scores), 1
    while True:
        state = (state * 48271) % (2**31 - 1)
        pivot = scores[low + state % (high - low)]
        larger = _move_to_front(scores, low, high, pivot, False)
        if k < larger:
            high = larger
            continue
        low = _move_to_front(scores, larger, high, pivot, True)
        if k < low:
            break
    last_in = scores[0]
    for i in range(1, k):
        last_in = min(last_in, scores[i])
    return last_in, pivot


@jit
def _move_to_front(scores: Array, low: int, high: int, pivot: Any, or_equal: bool) -> int:
    """Swap every time, so that no branch depends on the scores."""
    for i in range(low, high):
        score = scores[unsigned(i)]
        scores[unsigned(i)], scores[unsigned(low)] = scores[unsigned(low)], score
        low += (not score < pivot) if or_equal else score > pivot
    return low


_LARGEST = Kernel("largest", allocate=_allocate, portable=_torch_largest, cpu=_numba_largest)
