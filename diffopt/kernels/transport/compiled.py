"""Newton's method and the implicit gradient for CPUs, a row at a time on the band."""

import math
from typing import NamedTuple

import numpy as np

from .. import newton_settings as settings
from ..runtime import Array, jit, jit_vectorised, unsigned
from .band import Band, Instance, average, deliver, empty_band, fill_band, live_span, make_instance
from .laplacian import solve_laplacian


class Batch(NamedTuple):
    """The arrays of a `Line`, with its cuts and the tolerance."""

    points: Array
    masses: Array
    targets: Array
    demands: Array
    epsilon: Array
    cuts: Array
    places: Array
    power: float
    tolerance: float


@jit
def _instance(batch: Batch, row: int) -> tuple[Instance, slice]:
    points, masses, targets, demands, epsilon, cuts, _, power, tolerance = batch
    first, stop = live_span(demands[row])
    live = slice(first, stop)
    instance = make_instance(
        points[row],
        masses[row],
        targets[row][live],
        demands[row][live],
        cuts[row][live],
        epsilon[row],
        power,
        tolerance,
    )
    return instance, live


@jit
def solve_rows(
    first: int,
    stop: int,
    batch: Batch,
    payload: Array,
    max_iterations: int,
    ranks: Array,
    means: Array,
    shifts: Array,
    residuals: Array,
    iterations: Array,
) -> None:
    storage = np.empty(payload.shape[1])
    for row in range(first, stop):
        instance, live = _instance(batch, row)
        band = empty_band(len(instance.points), len(instance.targets), storage)
        band, residuals[row], iterations[row] = _newton(
            instance, shifts[row][live], band, batch.tolerance, max_iterations
        )
        storage, row_means = band.shares, means[row][live]
        average(band, batch.places[row][live], ranks[row])
        deliver(band, instance.masses, payload[row], row_means)
        for j in range(len(row_means)):
            row_means[j] /= max(band.received[j], 1e-300)


@jit
def _residual(demands: Array, received: Array) -> float:
    worst = 0.0
    for j in range(len(demands)):
        error = abs(received[j] / demands[j] - 1)
        if not error <= worst:
            worst = error
    return worst


@jit
def _newton(
    instance: Instance, shifts: Array, band: Band, tolerance: float, max_iterations: int
) -> tuple[Band, float, int]:
    demands, m = instance.demands, len(shifts)
    shortfall, log_ratio, origin = np.empty(m), np.empty(m), np.empty(m)
    band, dual = fill_band(instance, shifts, band)
    residual, iterations, scaled_last = _residual(demands, band.received), 0, False
    while residual > tolerance and iterations < max_iterations:
        worst_ratio = 0.0
        for j in range(m):
            shortfall[j], origin[j] = demands[j] - band.received[j], shifts[j]
            log_ratio[j] = math.log(demands[j] / max(band.received[j], 1e-30))
            worst_ratio = max(worst_ratio, abs(log_ratio[j]))
        scaled_last = not scaled_last and worst_ratio > settings.SINKHORN_ABOVE
        if scaled_last:
            direction = log_ratio
        else:
            ridge = settings.RIDGE_PER_RESIDUAL * min(residual, 1.0) + settings.RIDGE_FLOOR
            accuracy = min(0.05, max(residual / 4, tolerance / residual / 8))
            direction = solve_laplacian(instance, band, ridge, shortfall, accuracy, min(accuracy, residual) / 100)
        promised = 0.0
        for j in range(m):
            promised += shortfall[j] * direction[j]

        length, old_dual, old_residual = 1.0, dual, residual
        for _ in range(settings.HALVINGS):
            for j in range(1, m):
                shifts[j] = origin[j] + length * (direction[j] - direction[j - 1])
            band, dual = fill_band(instance, shifts, band)
            residual = _residual(demands, band.received)
            # Near the solution the dual's rise is lost in rounding, and the residual is the better judge.
            if dual - old_dual >= settings.SUFFICIENT_RISE * length * promised or residual < min(old_residual, 1e-2):
                break
            length /= 2
        iterations += 1
    return band, residual, iterations


@jit
def pull_back_rows(
    first: int,
    stop: int,
    batch: Batch,
    payload: Array,
    shifts: Array,
    to_ranks: Array,
    to_means: Array,
    to_shifts: Array,
    to_points: Array,
    to_payload: Array,
) -> None:
    storage = np.empty(payload.shape[1])
    for row in range(first, stop):
        instance, live = _instance(batch, row)
        n, m = len(instance.points), len(instance.targets)
        band, _ = fill_band(instance, shifts[row][live], empty_band(n, m, storage))
        storage, to_totals, to_potentials = band.shares, to_means[row][live].copy(), np.zeros(m)
        for j in range(m):
            to_totals[j] /= instance.demands[j]
        for j in range(1, m):
            to_potentials[j] += to_shifts[row, live.start + j]
            to_potentials[j - 1] -= to_shifts[row, live.start + j]

        upstream = (to_ranks[row], batch.places[row][live], payload[row], to_totals)
        _through_softmax(instance, band, upstream, np.zeros(m), to_potentials, to_points[row])
        response = solve_laplacian(instance, band, settings.RIDGE_FLOOR, to_potentials, batch.tolerance, 0.0)
        _through_softmax(instance, band, upstream, response, to_potentials, to_points[row])
        average(band, to_totals, to_payload[row])
        for i in range(n):
            to_payload[row, i] *= instance.masses[i]


@jit_vectorised
def _through_softmax(
    instance: Instance,
    band: Band,
    upstream: tuple[Array, Array, Array, Array],
    response: Array,
    to_potentials: Array,
    to_points: Array,
) -> None:
    """Carry the gradient of Q, less the potentials' `response`, back to the potentials (added) and the points."""
    shares, starts, firsts, _ = band
    to_ranks, places, payload, to_totals = upstream
    targets, power, to_logits = instance.targets, instance.power, np.empty(len(places))
    for i in range(len(to_points)):
        start, width, first, mass = starts[i], starts[i + 1] - starts[i], firsts[i], instance.masses[i]
        to_rank, load, mean = to_ranks[i], mass * payload[i], 0.0
        for offset in range(width):
            j = unsigned(first + offset)
            to_logits[offset] = to_rank * places[j] + load * to_totals[j] - mass * response[j]
            mean += shares[unsigned(start + offset)] * to_logits[offset]
        for offset in range(width):
            to_logits[offset] = shares[unsigned(start + offset)] * (to_logits[offset] - mean)
            to_potentials[unsigned(first + offset)] += to_logits[offset]
        pull = 0.0
        if power == 2:
            # The logits' gradients sum to zero, so any origin will do; a near one keeps the digits.
            origin = targets[instance.homes[i]]
            for offset in range(width):
                pull += to_logits[offset] * (targets[unsigned(first + offset)] - origin)
        else:
            for offset in range(width):
                distance = targets[first + offset] - instance.points[i]
                pull += to_logits[offset] * np.sign(distance) * abs(distance) ** (power - 1)
        to_points[i] = power * pull / instance.epsilon
