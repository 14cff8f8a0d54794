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

from .boundary import kth_and_next
from .newton_settings import is_time_to_look
from .runtime import (
    Array,
    GradientRule,
    Kernel,
    is_last_derivative,
    jit,
    jit_inner,
    jit_inner_vectorised,
    jit_vectorised,
    over_rows,
)
from .runtime.vector_math import exp

_BLOCK = 4096  # Sums over more entries than this go on in float64, since float32 would drop their small terms.


def _allocate(scores: Tensor, *_: Any) -> list[Tensor]:
    rows = scores.shape[0]
    reports = [scores.new_empty(rows, dtype=dtype) for dtype in (torch.bool, scores.dtype, torch.int64)]
    return [scores.new_empty(scores.shape), *reports]


def _torch_solve(
    scores: Tensor, mask: Tensor, k: Tensor | int, epsilon: Tensor | float, tolerance: float, max_iterations: int
) -> list[Tensor]:
    length = min(1 + (k if isinstance(k, int) else int(k.max()) if len(k) else 0), scores.shape[1])
    mask, k = (
        mask & (scores != -math.inf),
        k if isinstance(k, Tensor) else torch.full(mask.shape[:1], k, device=mask.device),
    )
    broken = (mask & ~scores.isfinite()).any(1, keepdim=True)
    scores, count = torch.where(mask & ~broken, scores, 0), mask.sum(1)
    trivial = (k == 0) | (k >= count)
    descending = scores.masked_fill(~mask, -math.inf).topk(length).values
    boundary = descending.gather(1, torch.stack([k - 1, k], 1).clamp(0, length - 1))
    offsets = (scores - boundary[:, :1]) + (boundary[:, :1] / 2 - boundary[:, 1:] / 2)
    logits = (offsets * _slope(epsilon, scores)).masked_fill(~mask | trivial[:, None], -math.inf)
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
        if step == max_iterations or (is_time_to_look(step, scores) and not unfinished.any()):
            break
        low, high = torch.where(leaked > missing, shift, low), torch.where(leaked > missing, high, shift)
        rate = (spread * ~above).sum(1) / leaked + (spread * above).sum(1) / missing
        proposal = shift + (leaked / missing).log() / rate
        proposal = torch.where((low < proposal) & (proposal < high), proposal, (low + high) / 2)
        shift, iterations = torch.where(unfinished, proposal, shift), iterations + unfinished
    weights = torch.where(trivial[:, None], mask & (k > 0)[:, None], shifted.sigmoid())
    return [weights.masked_fill(broken & mask, math.nan), residual <= tolerance, residual, iterations]


def _slope(epsilon: Tensor | float, like: Tensor) -> Tensor | float:
    return (2 / epsilon[:, None]).to(like.dtype) if isinstance(epsilon, Tensor) else 2 / epsilon


def numba_solve(
    scores: Tensor, mask: Tensor, k: Tensor | int, epsilon: Tensor | float, tolerance: float, max_iterations: int
) -> list[Tensor]:
    # NumPy makes small arrays several times faster than torch does.
    given, (rows, n) = scores.contiguous().numpy(), scores.shape
    weights, residual = np.empty_like(given), np.empty(rows, given.dtype)
    results = weights, np.empty(rows, np.bool_), residual, np.empty(rows, np.int64)
    masks = mask.numpy()
    masks = np.array(masks[:1]) if masks.strides[0] == 0 else np.ascontiguousarray(masks)
    settings = _by_row(k, rows, np.int64), _by_row(epsilon, rows, np.float64), tolerance, max_iterations
    over_rows(_solve_rows, rows, 300 + 5 * n, given, masks, *settings, *results)
    return [torch.from_numpy(result) for result in results]


def _by_row(values: Tensor | float, rows: int, dtype: type) -> Tensor | Array:
    if isinstance(values, Tensor):
        return values
    array: Array = np.empty(rows, dtype)
    array.fill(values)
    return array


@jit
def _solve_rows(
    first: int,
    stop: int,
    scores: Array,
    mask: Array,
    ks: Array,
    epsilons: Array,
    tolerance: float,
    max_iterations: int,
    weights: Array,
    converged: Array,
    residuals: Array,
    iterations: Array,
) -> None:
    for row in range(first, stop):
        k, odds = ks[row], weights[row]
        count, is_broken = _copy_real(scores[row], mask[min(row, len(mask) - 1)], odds)
        converged[row], residuals[row], iterations[row] = True, 0, 0
        if is_broken or k == 0 or k >= count:
            for i in range(len(odds)):
                odds[i] = 0 if odds[i] == -np.inf else np.nan if is_broken else min(k, 1)
            continue
        last_in, first_out = kth_and_next(odds, k)
        surplus = _to_odds(odds, last_in, first_out, 2 / epsilons[row]) - k

        shift, high = 0.0, math.log(count) + 1
        low = -high
        while True:
            leaked, missing, leak_rate, miss_rate = _stray_weight(odds, math.exp(shift))
            leaked, missing = leaked + max(surplus, 0), missing - min(surplus, 0)
            residuals[row] = abs(leaked - missing) / min(k, count - k)
            converged[row] = residuals[row] <= tolerance
            if converged[row] or iterations[row] == max_iterations:
                break
            low, high = (shift, high) if leaked > missing else (low, shift)
            shift += np.log(leaked / missing) / (leak_rate / leaked + miss_rate / missing)
            if not low < shift < high:
                shift = (low + high) / 2
            iterations[row] += 1
        threshold = odds.dtype.type(math.exp(shift))
        for i in range(len(odds)):
            odds[i] /= odds[i] + threshold


@jit_inner
def _copy_real(scores: Array, mask: Array, copy: Array) -> tuple[int, bool]:
    """Copy with `-inf` for padding. Returns the number of real scores, and whether one is NaN or `+inf`."""
    count, is_broken, lowest = np.int32(0), False, scores.dtype.type(-np.inf)
    for i in range(len(scores)):
        given = scores[i]
        copy[i] = score = given if mask[i] else lowest
        count = np.int32(count + (score > lowest))
        is_broken |= not score < -lowest
    return int(count), is_broken


@jit_inner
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


@jit_inner
def _stray_weight(odds: Array, threshold: float) -> tuple[float, float, float, float]:
    """The weight leaked below the midpoint, the weight missing above it, and how fast each moves with t."""
    leaked = missing = leak_rate = miss_rate = 0.0
    for start in range(0, len(odds), _BLOCK):
        sums = _stray_weight_of_block(odds[start : start + _BLOCK], threshold)
        leaked, missing = leaked + sums[0], missing + sums[1]
        leak_rate, miss_rate = leak_rate + sums[2], miss_rate + sums[3]
    return leaked, missing, leak_rate, miss_rate


@jit_inner_vectorised
def _stray_weight_of_block(odds: Array, threshold: float) -> tuple[float, float, float, float]:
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


def _torch_pull_back(weights: Tensor, upstream: Tensor, epsilon: Tensor | float) -> list[Tensor]:
    spread, upstream = weights * (1 - weights), torch.where(weights != 0, upstream, 0)
    total = spread.sum(1, keepdim=True)
    mean = (spread * upstream).sum(1, keepdim=True) / torch.where(total > 0, total, 1)
    return [_slope(epsilon, weights) * spread * torch.where(weights != 0, upstream - mean, 0)]


def numba_pull_back(weights: Tensor, upstream: Tensor, epsilon: Tensor | float) -> list[Tensor]:
    given, (rows, n) = weights.contiguous().numpy(), weights.shape
    gradient = np.empty_like(given)
    over_rows(_pull_back_rows, rows, 2 * n, given, upstream, _by_row(epsilon, rows, np.float64), gradient)
    return [torch.from_numpy(gradient)]


@jit_vectorised
def _pull_back_rows(first: int, stop: int, weights: Array, upstream: Array, epsilons: Array, gradient: Array) -> None:
    real = weights.dtype.type
    for row in range(first, stop):
        total = weighted = 0.0
        for start in range(0, weights.shape[1], _BLOCK):
            sums = _spread_of_block(weights[row, start : start + _BLOCK], upstream[row, start : start + _BLOCK])
            total, weighted = total + sums[0], weighted + sums[1]
        mean, slope = real(weighted / total if total > 0 else 0), real(2 / epsilons[row])
        for i in range(weights.shape[1]):
            change = slope * weights[row, i] * (real(1) - weights[row, i]) * (upstream[row, i] - mean)
            gradient[row, i] = change if weights[row, i] != 0 else real(0)  # Padding gets 0, even from a NaN upstream.


@jit_inner_vectorised
def _spread_of_block(weights: Array, upstream: Array) -> tuple[float, float]:
    """The sum of w (1 - w), alone and weighted by the upstream gradient."""
    real = weights.dtype.type
    total = weighted = real(0)
    for i in range(len(weights)):
        spread, pull = weights[i] * (real(1) - weights[i]), upstream[i]
        total += spread
        weighted += spread * pull if weights[i] != 0 else real(0)
    return np.float64(total), np.float64(weighted)


_SOLVE = Kernel(
    "soft_topk",
    allocate=_allocate,
    portable=_torch_solve,
    cpu=numba_solve,
    triton="diffopt.kernels.triton.soft_topk:solve",
)
_PULL_BACK = Kernel(
    "soft_topk_backward",
    allocate=lambda weights, *_: [weights.new_empty(weights.shape)],
    portable=_torch_pull_back,
    cpu=numba_pull_back,
    triton="diffopt.kernels.triton.soft_topk:pull_back",
)


def _backward(arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> Sequence[Tensor]:
    pull_back = _PULL_BACK if is_last_derivative(*upstream) else _torch_pull_back
    return pull_back(outputs[0], upstream[0], arguments[3])


# (scores, mask, k, epsilon, tolerance, max_iterations) -> (weights, converged, residual, iterations)
# k and epsilon are numbers, or tensors with one for each row.
soft_topk = GradientRule("soft_topk", _SOLVE, _backward)
