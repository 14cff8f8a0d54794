"""The mask sigmoid(2 x / epsilon - t), with the one t a row that makes it sum to k.

Scores are measured from the midpoint between the k-th and the next, so t stays within log n of zero however small
epsilon is. The mask sums to k when the weight that leaks to scores below that midpoint equals the weight missing
above it. Newton's method runs on the logarithm of their ratio, which is nearly linear in t.

Scores come as the user gave them. Padding, `-inf` and rows with NaN or `+inf` are dealt with in the same pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, GradientRule, Kernel, is_last_derivative, jit, jit_vectorised, over_rows
from .runtime.vector_math import exp
from .selection import LONGEST_SHORTLIST, fill_shortlist, kth_and_next


def _allocate(scores: Tensor, *_: Any) -> list[Tensor]:
    rows = scores.shape[0]
    return [scores.new_empty(scores.shape), scores.new_empty(rows), scores.new_empty(rows, dtype=torch.int64)]


def _torch_solve(
    scores: Tensor, mask: Tensor, k: Tensor, epsilon: Tensor, tolerance: float, max_iterations: int
) -> list[Tensor]:
    mask = mask & (scores != -math.inf)
    broken = (mask & ~scores.isfinite()).any(1, keepdim=True)
    scores, count = torch.where(mask & ~broken, scores, 0), mask.sum(1)
    trivial = (k == 0) | (k >= count)
    descending = scores.masked_fill(~mask, -math.inf).sort(descending=True).values
    boundary = descending.gather(1, torch.stack([k - 1, k], 1).clamp(0, scores.shape[1] - 1))
    offsets = (scores - boundary[:, :1]) + (boundary[:, :1] / 2 - boundary[:, 1:] / 2)
    logits = (offsets * (2 / epsilon[:, None]).to(scores.dtype)).masked_fill(~mask | trivial[:, None], -math.inf)
    above = logits > 0
    surplus = above.sum(1) - k

    shift, high = torch.zeros_like(scores[:, 0]), count.to(scores.dtype).log() + 1
    low, iterations = -high, torch.zeros_like(k)
    for step in range(max_iterations + 1):
        shifted = logits - shift[:, None]
        stray = torch.where(above, -shifted, shifted).sigmoid()
        spread = stray * (1 - stray)
        leaked = (stray * ~above).sum(1) + surplus.clamp(min=0)
        missing = (stray * above).sum(1) - surplus.clamp(max=0)
        residual = torch.where(trivial, 0, (leaked - missing).abs() / torch.minimum(k, count - k))
        unfinished = residual > tolerance
        if step == max_iterations or not unfinished.any():
            break
        low, high = torch.where(leaked > missing, shift, low), torch.where(leaked > missing, high, shift)
        rate = (spread * ~above).sum(1) / leaked + (spread * above).sum(1) / missing
        proposal = shift + (leaked / missing).log() / rate
        proposal = torch.where((low < proposal) & (proposal < high), proposal, (low + high) / 2)
        shift, iterations = torch.where(unfinished, proposal, shift), iterations + unfinished
    weights = torch.where(trivial[:, None], mask & (k > 0)[:, None], shifted.sigmoid())
    return [weights.masked_fill(broken & mask, math.nan), residual, iterations]


def _numba_solve(
    scores: Tensor, mask: Tensor, k: Tensor, epsilon: Tensor, tolerance: float, max_iterations: int
) -> list[Tensor]:
    results = _allocate(scores)
    rows, n = scores.shape
    over_rows(solve_rows, rows, 3 * n, scores, mask, k, epsilon, tolerance, max_iterations, *results)
    return results


@jit
def solve_rows(
    first: int,
    stop: int,
    scores: Array,
    mask: Array,
    ks: Array,
    epsilons: Array,
    tolerance: float,
    max_iterations: int,
    weights: Array,
    residuals: Array,
    iterations: Array,
) -> None:
    shortlist = np.empty(LONGEST_SHORTLIST, np.int64)
    for row in range(first, stop):
        k, odds = ks[row], weights[row]
        count, is_broken = _copy_real(scores[row], mask[row], odds)
        residuals[row], iterations[row] = 0, 0
        if is_broken or k == 0 or k >= count:
            for i in range(len(odds)):
                odds[i] = 0 if odds[i] == -np.inf else np.nan if is_broken else min(k, 1)
            continue
        last_in, first_out = _boundary(odds, k, shortlist)
        surplus = _to_odds(odds, last_in, first_out, 2 / epsilons[row]) - k

        shift, high = 0.0, math.log(count) + 1
        low = -high
        while True:
            leaked, missing, leak_rate, miss_rate = _stray_weight(odds, math.exp(shift))
            leaked, missing = leaked + max(surplus, 0), missing - min(surplus, 0)
            residuals[row] = abs(leaked - missing) / min(k, count - k)
            if residuals[row] <= tolerance or iterations[row] == max_iterations:
                break
            low, high = (shift, high) if leaked > missing else (low, shift)
            shift += np.log(leaked / missing) / (leak_rate / leaked + miss_rate / missing)
            if not low < shift < high:
                shift = (low + high) / 2
            iterations[row] += 1
        threshold = odds.dtype.type(math.exp(shift))
        for i in range(len(odds)):
            odds[i] /= odds[i] + threshold


@jit
def _copy_real(scores: Array, mask: Array, copy: Array) -> tuple[int, bool]:
    """Copy with `-inf` for padding. Returns the number of real scores, and whether one is NaN or `+inf`."""
    count, is_broken, lowest = np.int32(0), False, scores.dtype.type(-np.inf)
    for i in range(len(scores)):
        given = scores[i]
        copy[i] = score = given if mask[i] else lowest
        count = np.int32(count + (score > lowest))
        is_broken |= not score < -lowest
    return int(count), is_broken


@jit
def _boundary(scores: Array, k: int, shortlist: Array) -> tuple[Any, Any]:
    """The k-th largest score and the next."""
    if k >= LONGEST_SHORTLIST:
        return kth_and_next(scores.copy(), k)
    fill_shortlist(scores, shortlist[: k + 1])
    return scores[shortlist[k - 1]], scores[shortlist[k]]


@jit
def _to_odds(scores: Array, last_in: Any, first_out: Any, slope: float) -> int:
    """Overwrite scores with the exponentials of their logits, and count those above 1."""
    real = scores.dtype.type
    # Beyond this a weight is 0 or 1 to every digit, and denormal numbers would slow each later pass.
    reach = real(50 if scores.itemsize == 4 else 300)
    half_gap, steepness, above = last_in / real(2) - first_out / real(2), real(slope), np.int32(0)
    for i in range(len(scores)):
        logit = ((scores[i] - last_in) + half_gap) * steepness
        odds = exp(min(logit, reach)) if logit > -reach else real(0)
        scores[i] = odds
        above = np.int32(above + (odds > real(1)))
    return int(above)


@jit_vectorised
def _stray_weight(odds: Array, threshold: float) -> tuple[float, float, float, float]:
    """The weight leaked below the midpoint, the weight missing above it, and how fast each moves with t."""
    real = odds.dtype.type
    zero, one, bar = real(0), real(1), real(threshold)
    leaked = missing = leak_rate = miss_rate = zero
    for i in range(len(odds)):
        above = odds[i] > one
        stray = (bar if above else odds[i]) / (odds[i] + bar)
        spread = stray * (one - stray)
        leaked += zero if above else stray
        missing += stray if above else zero
        leak_rate += zero if above else spread
        miss_rate += spread if above else zero
    return np.float64(leaked), np.float64(missing), np.float64(leak_rate), np.float64(miss_rate)


def torch_pull_back(weights: Tensor, upstream: Tensor, epsilon: Tensor) -> list[Tensor]:
    spread, upstream = weights * (1 - weights), torch.where(weights != 0, upstream, 0)
    total = spread.sum(1, keepdim=True)
    mean = (spread * upstream).sum(1, keepdim=True) / torch.where(total > 0, total, 1)
    return [(2 / epsilon[:, None]).to(weights.dtype) * spread * torch.where(weights != 0, upstream - mean, 0)]


def _numba_pull_back(weights: Tensor, upstream: Tensor, epsilon: Tensor) -> list[Tensor]:
    gradient = weights.new_empty(weights.shape)
    over_rows(pull_back_rows, weights.shape[0], weights.shape[1] / 2, weights, upstream, epsilon, gradient)
    return [gradient]


@jit_vectorised
def pull_back_rows(first: int, stop: int, weights: Array, upstream: Array, epsilons: Array, gradient: Array) -> None:
    real = weights.dtype.type
    for row in range(first, stop):
        total = weighted = real(0)
        for i in range(weights.shape[1]):
            spread, pull = weights[row, i] * (real(1) - weights[row, i]), upstream[row, i]
            total += spread
            weighted += spread * pull if weights[row, i] != 0 else real(0)
        mean, slope = weighted / total if total > 0 else real(0), real(2 / epsilons[row])
        for i in range(weights.shape[1]):
            change = slope * weights[row, i] * (real(1) - weights[row, i]) * (upstream[row, i] - mean)
            gradient[row, i] = change if weights[row, i] != 0 else real(0)  # Padding gets 0, even from a NaN upstream.


_SOLVE = Kernel("soft_topk", allocate=_allocate, portable=_torch_solve, cpu=_numba_solve)
_PULL_BACK = Kernel(
    "soft_topk_backward",
    allocate=lambda weights, *_: [weights.new_empty(weights.shape)],
    portable=torch_pull_back,
    cpu=_numba_pull_back,
)


def _backward(arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> Sequence[Tensor]:
    pull_back = _PULL_BACK if is_last_derivative(*upstream) else torch_pull_back
    return pull_back(outputs[0], upstream[0], arguments[3])


# (scores, mask, k, epsilon, tolerance, max_iterations) -> (weights, residual, iterations)
soft_topk = GradientRule("soft_topk", _SOLVE, _backward)
