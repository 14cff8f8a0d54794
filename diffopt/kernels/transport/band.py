"""One row's Q, kept as a band: for each point, the run of targets where its share is not negligible."""

import math
from typing import NamedTuple

import numpy as np

from ..runtime import Array, jit, jit_vectorised, unsigned
from ..runtime.vector_math import exp


class Instance(NamedTuple):
    """One row of a `Line`, cut down to the targets with a demand."""

    points: Array
    masses: Array
    targets: Array
    demands: Array
    cuts: Array
    homes: Array  # Each point's target in the exact plan.
    rates: Array  # For squared costs, how fast each step's logit grows with the point.
    cut_savings: Array
    epsilon: float
    power: float
    depth: float  # Shares below exp(-depth) of a point's largest are left out.


class Band(NamedTuple):
    """Point i's shares are `shares[starts[i]:starts[i + 1]]`, for the targets from `firsts[i]` on."""

    shares: Array
    starts: Array
    firsts: Array
    received: Array


@jit
def live_span(demands: Array) -> tuple[int, int]:
    first, stop = 0, len(demands)
    while first < stop - 1 and demands[first] == 0:
        first += 1
    while stop > first + 1 and demands[stop - 1] == 0:
        stop -= 1
    return first, stop


@jit
def _saving(position: float, targets: Array, j: int, power: float) -> float:
    saving: float = abs(position - targets[j - 1]) ** power - abs(position - targets[j]) ** power
    return saving


@jit
def make_instance(
    points: Array,
    masses: Array,
    targets: Array,
    demands: Array,
    cuts: Array,
    epsilon: float,
    power: float,
    tolerance: float,
) -> Instance:
    homes, rates, cut_savings = np.empty(len(points), np.int64), np.zeros(len(targets)), np.zeros(len(targets))
    for i in range(len(points)):
        low, high = 0, len(cuts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if cuts[middle] <= points[i] else (low, middle)
        homes[i] = low
    total, least = demands[0], demands[0]
    for j in range(1, len(targets)):
        total, least = total + demands[j], min(least, demands[j])
        rates[j] = 2 * (targets[j] - targets[j - 1]) / epsilon
        if power != 2:
            cut_savings[j] = _saving(cuts[j], targets, j, power)
    depth = min(math.log(total / least / tolerance) + 1, 300.0)
    return Instance(points, masses, targets, demands, cuts, homes, rates, cut_savings, epsilon, power, depth)


@jit
def empty_band(n: int, m: int, shares: Array) -> Band:
    return Band(shares, np.zeros(n + 1, np.int64), np.zeros(n, np.int64), np.zeros(m))


@jit
def fill_band(instance: Instance, shifts: Array, band: Band) -> tuple[Band, float]:
    """Compute Q for these shifts, in `band`'s storage if it is large enough. Also returns the dual value."""
    points, masses, targets, demands, cuts, homes, rates, cut_savings, epsilon, power, depth = instance
    shares, starts, firsts, received = band
    m = len(targets)
    potentials, logits = np.zeros(m), np.empty(m)
    for j in range(1, m):
        potentials[j] = potentials[j - 1] + shifts[j]
    # Away from its home a point's logit can rise only through the shifts, and by no more than this.
    rise_after, rise_before = np.zeros(m), np.zeros(m)
    for j in range(1, m):
        rise_before[j] = max(rise_before[j - 1] - shifts[j], 0.0)
        rise_after[m - 1 - j] = max(rise_after[m - j] + shifts[m - j], 0.0)

    dual = 0.0
    for j in range(m):
        dual += demands[j] * potentials[j]
    for i in range(len(points)):
        starts[i + 1] = starts[i]
        if masses[i] == 0:
            continue
        point, home = points[i], homes[i]
        logits[home] = peak = logit = 0.0
        last = home
        while last < m - 1 and logit + rise_after[unsigned(last)] > peak - depth:
            last += 1
            j = unsigned(last)
            if power == 2:
                logit += rates[j] * (point - cuts[j]) + shifts[j]
            else:
                logit += (_saving(point, targets, last, power) - cut_savings[j]) / epsilon + shifts[j]
            logits[j], peak = logit, max(peak, logit)
        first, logit = home, 0.0
        while first > 0 and logit + rise_before[unsigned(first)] > peak - depth:
            j = unsigned(first)
            if power == 2:
                logit -= rates[j] * (point - cuts[j]) + shifts[j]
            else:
                logit -= (_saving(point, targets, first, power) - cut_savings[j]) / epsilon + shifts[j]
            first -= 1
            logits[unsigned(first)], peak = logit, max(peak, logit)
        while logits[first] < peak - depth and first < last:
            first += 1
        while logits[last] < peak - depth and last > first:
            last -= 1

        start, width = starts[i], last + 1 - first
        if start + width > len(shares):
            shares = _grown(shares, start, min(2 * (start + width), len(points) * m))
        for j in range(width):
            shares[unsigned(start + j)] = max(logits[unsigned(first + j)] - peak, -600.0)
        firsts[i], starts[i + 1] = first, start + width
        dual -= masses[i] * (potentials[home] + peak)

    band = Band(shares, starts, firsts, received)
    return band, dual - _normalise(band, masses)


@jit
def _grown(shares: Array, used: int, size: int) -> Array:
    larger = np.empty(size)
    for j in range(used):
        larger[j] = shares[j]
    return larger


@jit_vectorised
def _normalise(band: Band, masses: Array) -> float:
    """Turn logits into shares, add up what each target receives, and return the weighted log normalisers."""
    shares, starts, firsts, received = band
    for j in range(starts[-1]):
        shares[j] = exp(shares[j])
    received[:] = 0
    log_normalisers = 0.0
    for i in range(len(masses)):
        start, width, first, mass = starts[i], starts[i + 1] - starts[i], firsts[i], masses[i]
        total = 0.0
        for j in range(width):
            total += shares[unsigned(start + j)]
        scale = 1 / total
        for j in range(width):
            shares[unsigned(start + j)] *= scale
            received[unsigned(first + j)] += mass * shares[unsigned(start + j)]
        if width > 1:
            log_normalisers += mass * math.log(total)
    return log_normalisers


@jit_vectorised
def average(band: Band, values: Array, means: Array) -> None:
    """means = Q values."""
    shares, starts, firsts, _ = band
    for i in range(len(means)):
        start, first, total = starts[i], firsts[i], 0.0
        for j in range(starts[i + 1] - start):
            total += shares[unsigned(start + j)] * values[unsigned(first + j)]
        means[i] = total


@jit_vectorised
def deliver(band: Band, masses: Array, payload: Array, totals: Array) -> None:
    """totals = Q^T (masses payload)."""
    shares, starts, firsts, _ = band
    totals[:] = 0
    for i in range(len(masses)):
        start, first, load = starts[i], firsts[i], masses[i] * payload[i]
        for j in range(starts[i + 1] - start):
            totals[unsigned(first + j)] += load * shares[unsigned(start + j)]
