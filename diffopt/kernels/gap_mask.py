"""`soft_topk`'s mask, at a steepness that each row's own scores give.

The steepness adds up the inverse lengths of three stretches of sorted scores, which all reach over the boundary between
the k-th score and the next. Two short ones, a third of k above it and below it, keep a cluster at the boundary apart.
A long one, of twice k, keeps the many far scores from adding up to much. Where most scores are chosen, the number that
is left out stands for k. A stretch of ties has no length, so the distance to the nearest other score stands in.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .boundary import copy_bounded, kth_and_next
from .newton_settings import default_tolerance
from .runtime import Array, Fused, Kernel, jit, jit_inner, jit_vectorised, over_rows, widest
from .runtime.vector_math import smaller
from .selection import largest
from .shortlist import LONGEST_SHORTLIST, fill_shortlist
from .soft_topk import for_each_row, most_of, numba_pull_back, numba_solve, soft_topk

_LARGEST_LOGIT = 1e4
_MOST_STEPS = 100  # Bisection alone would need fewer.


def soft_mask(scores: Tensor, mask: Tensor, k: Tensor | int, epsilon: Tensor) -> Tensor:
    return _MASK(scores, mask, k, epsilon, *_STRETCHES(scores, mask, k))


def _stopping(scores: Tensor) -> tuple[float, int]:
    return default_tolerance(scores), _MOST_STEPS


def _steepest(scores: Tensor) -> float:
    """Any steeper, and a gradient could overflow."""
    return min(torch.finfo(scores.dtype).max / 1e3, 1e150)


def _allocate(scores: Tensor, mask: Tensor, k: Tensor | int) -> list[Tensor]:
    """For each row: its stretches' upper and lower ends as indices, their weights, and the stand-in for a length."""
    rows = scores.shape[0]
    return [scores.new_empty((rows, 6), dtype=torch.int64), scores.new_empty((rows, 3)), scores.new_empty(rows)]


def _torch_stretches(scores: Tensor, mask: Tensor, k: Tensor | int) -> list[Tensor]:
    count, most = mask.sum(1), min(3 * max(most_of(k), 1) + 1, mask.shape[1])  # No stretch reaches further.
    k = k if isinstance(k, Tensor) else torch.full_like(count, k)
    fewer = k.minimum(count - k).clamp(min=1)
    near, far = (fewer // 3).clamp(min=1), torch.where(2 * k <= count, 2 * fewer, -2 * fewer)
    # A short stretch that does not fit in the row is replaced by the other.
    reaches = torch.stack([torch.where(k > near, -near, near), torch.where(k + near < count, near, -near), far], 1)
    places = k[:, None] + torch.cat([reaches.clamp(max=0) - 1, reaches.clamp(min=0)], 1)
    places = torch.cat([places, k[:, None] - 1], 1).clamp(min=0).minimum(count[:, None] - 1)
    ends, anchor = largest(scores.masked_fill(~mask, -math.inf), most).gather(1, places).split(6, 1)
    distances = (scores - scores.gather(1, anchor)).abs()
    nearest = distances.masked_fill(~mask | (distances == 0), math.inf).amin(1).nan_to_num(posinf=1)
    fewer = fewer.to(scores.dtype)
    return [ends.contiguous(), torch.stack([2 + 2 / fewer, 2 + 2 / fewer, (count / fewer).log()], 1), nearest]


def _numba_stretches(scores: Tensor, mask: Tensor, k: Tensor | int) -> list[Tensor]:
    results, ks = _allocate(scores, mask, k), for_each_row(k, len(scores), np.int64)
    over_rows(_stretch_rows, len(scores), 1000 + 4 * scores.shape[1], scores, mask, ks, *results)
    return results


@jit
def _stretch_rows(
    first: int, stop: int, scores: Array, mask: Array, ks: Array, ends: Array, weights: Array, nearest: Array
) -> None:
    own, endless = np.empty(scores.shape[1], scores.dtype), scores.dtype.type(math.inf)
    shortlist = np.empty(LONGEST_SHORTLIST, np.int64)
    for row in range(first, stop):
        count, k = copy_bounded(scores[row], mask[row], own), ks[row]
        fewer = max(min(k, count - k), 1)
        near, far = max(fewer // 3, 1), 2 * fewer if 2 * k <= count else -2 * fewer
        best = shortlist[: min(k + max(near, far) + 1, count)]
        is_listed = k + max(near, far) < LONGEST_SHORTLIST
        if is_listed:
            fill_shortlist(own, best)
        for stretch, reach in enumerate((-near if k > near else near, near if k + near < count else -near, far)):
            ends[row, stretch] = _index_at(k + min(reach, 0) - 1, own, count, best, is_listed)
            ends[row, 3 + stretch] = _index_at(k + max(reach, 0), own, count, best, is_listed)
        weights[row, 0] = weights[row, 1] = 2 + 2 / fewer
        weights[row, 2] = math.log(count / fewer)
        anchor, least = own[_index_at(k - 1, own, count, best, is_listed)], endless
        for i in range(len(own)):
            least = smaller(least, abs(own[i] - anchor) if own[i] != anchor else endless)
        nearest[row] = least if least < endless else 1


@jit_inner
def _index_at(place: int, scores: Array, count: int, best: Array, is_listed: bool) -> int:
    """Of the real score in this descending place, or in the nearest that the row has. Ties go by index."""
    place = min(max(place, 0), count - 1)
    if is_listed:
        return int(best[place])
    value = kth_and_next(scores, place)[1] if place > 0 else scores.max()
    for i in range(len(scores)):
        place -= scores[i] > value
    for i in range(len(scores)):
        place -= scores[i] == value
        if place < 0:
            return i
    return 0


def _definition(
    scores: Tensor, mask: Tensor, k: Tensor | int, epsilon: Tensor, ends: Tensor, weights: Tensor, nearest: Tensor
) -> Tensor:
    """Everything is halved first, so that no difference overflows."""
    upper, lower = (scores.gather(1, ends).to(widest(scores.device)) / 2).chunk(2, 1)
    lengths = torch.where(upper > lower, upper - lower, nearest[:, None] / 2).clamp(min=1 / _steepest(scores))
    steepness = ((weights / lengths).sum(1) / epsilon)[:, None].clamp(max=2 * _steepest(scores))
    anchor = upper.detach().amin(1, keepdim=True).to(scores.dtype)
    logits = ((scores / 2 - anchor) * steepness.to(scores.dtype)).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    return soft_topk(logits, mask, k, 2.0, *_stopping(scores))[0]


def _measured(scores: Tensor, epsilon: Tensor, *stretches: Tensor) -> tuple[Tensor, Array]:
    """Each row's epsilon for `soft_topk`, and how the logarithm of its steepness moves with each stretch's length."""
    epsilons, rates = np.empty(len(scores)), np.empty((len(scores), 3))
    over_rows(_measure_rows, len(scores), 20, scores, *stretches, epsilon, _steepest(scores), epsilons, rates)
    return torch.from_numpy(epsilons), rates


@jit
def _measure_rows(
    first: int,
    stop: int,
    scores: Array,
    ends: Array,
    weights: Array,
    nearest: Array,
    softness: Array,
    steepest: float,
    epsilons: Array,
    rates: Array,
) -> None:
    for row in range(first, stop):
        total, epsilon = 0.0, softness[row]
        for stretch in range(3):
            given = np.float64(scores[row, ends[row, stretch]]) - scores[row, ends[row, 3 + stretch]]
            length = max(given if given > 0 else nearest[row], 2 / steepest)
            total += weights[row, stretch] / length
            rates[row, stretch] = -weights[row, stretch] / length**2 if length == given else 0.0
        epsilons[row] = 2 / min(total / epsilon, steepest)
        for stretch in range(3):
            rates[row, stretch] *= 1 / total if total / epsilon < steepest else 0.0


def _forward(scores: Tensor, mask: Tensor, k: Tensor | int, *rest: Any) -> Tensor:
    return numba_solve(scores, mask, k, _measured(scores, *rest)[0], *_stopping(scores))[0]


def _backward(
    upstream: Tensor, chosen: Tensor, scores: Tensor, mask: Tensor, k: Tensor | int, *rest: Any
) -> list[Tensor]:
    epsilons, rates = _measured(scores, *rest)
    (gradient,) = numba_pull_back(chosen, upstream, epsilons)
    over_rows(_through_the_steepness, len(scores), scores.shape[1] / 2, scores, rest[1], rates, gradient)
    return [gradient]


@jit_vectorised
def _through_the_steepness(first: int, stop: int, scores: Array, ends: Array, rates: Array, gradient: Array) -> None:
    """A steeper mask is the same as scores that are spread further."""
    for row in range(first, stop):
        anchor, pull = np.float64(scores[row, ends[row, 1]]), 0.0
        for i in range(scores.shape[1]):
            pull += gradient[row, i] * (scores[row, i] - anchor)
        for stretch in range(3):
            gradient[row, ends[row, stretch]] += pull * rates[row, stretch]
            gradient[row, ends[row, 3 + stretch]] -= pull * rates[row, stretch]


_STRETCHES = Kernel("gap_stretches", allocate=_allocate, portable=_torch_stretches, cpu=_numba_stretches)
_MASK = Fused("gap_mask", _definition, _forward, _backward)
