"""Solve (diag(received) - Q^T diag(masses) Q + ridge diag(demands)) x = b for a banded Q."""

import numpy as np

from ..runtime import Array, jit, jit_vectorised, unsigned
from .band import Band, Instance

# Conjugate gradients need about this many steps for each band's width that fits along the targets.
_STEPS_PER_BAND_WIDTH = 5


@jit
def solve_laplacian(
    instance: Instance, band: Band, ridge: float, right_side: Array, accuracy: float, negligible: float
) -> Array:
    """Eliminate if the band is narrow. If it is wide, Q has low rank and conjugate gradients are cheaper.

    Those stop at a relative `accuracy`. Elimination leaves out the `negligible` shares at the band's edges.
    """
    m, entries = len(right_side), band.starts[-1]
    widest, pairs = 1, 0
    for i in range(len(band.firsts)):
        width = band.starts[i + 1] - band.starts[i]
        widest, pairs = max(widest, width), pairs + width * width
    solution = np.zeros(m)
    affordable_steps = pairs // max(2 * entries, 1)
    worth_trying = affordable_steps > _STEPS_PER_BAND_WIDTH * m / widest
    if not (
        worth_trying and _conjugate_gradients(instance, band, ridge, right_side, accuracy, affordable_steps, solution)
    ):
        _eliminate(instance, band, ridge, right_side, widest, negligible, solution)
    return solution


@jit_vectorised
def _conjugate_gradients(
    instance: Instance, band: Band, ridge: float, right_side: Array, accuracy: float, steps: int, solution: Array
) -> bool:
    shares, starts, firsts, received = band
    masses, demands, m = instance.masses, instance.demands, len(right_side)
    remainder, direction, image = right_side.copy(), np.zeros(m), np.empty(m)
    previous, goal = 1.0, -1.0
    for _ in range(steps):
        # Rounding leaves a part along the constants, which the matrix cannot produce.
        drift = supply = size = 0.0
        for j in range(m):
            drift += remainder[j]
            supply += demands[j]
        for j in range(m):
            remainder[j] -= demands[j] * drift / supply
            size += remainder[j] ** 2 / demands[j]
        if goal < 0:
            goal = accuracy**2 * size
        if size <= goal:
            return True
        for j in range(m):
            direction[j] = remainder[j] / demands[j] + size / previous * direction[j]
            image[j] = (received[j] + ridge * demands[j]) * direction[j]
        for i in range(len(masses)):
            start, width, first, mean = starts[i], starts[i + 1] - starts[i], firsts[i], 0.0
            for j in range(width):
                mean += shares[unsigned(start + j)] * direction[unsigned(first + j)]
            mean *= masses[i]
            for j in range(width):
                image[unsigned(first + j)] -= mean * shares[unsigned(start + j)]
        curvature = 0.0
        for j in range(m):
            curvature += direction[j] * image[j]
        if not curvature > 0:
            return False
        for j in range(m):
            solution[j] += size / curvature * direction[j]
            remainder[j] -= size / curvature * image[j]
        previous = size
    return False


@jit_vectorised
def _eliminate(
    instance: Instance, band: Band, ridge: float, right_side: Array, widest: int, negligible: float, solution: Array
) -> None:
    """Gaussian elimination that takes each pivot as the sum of its links, and so never subtracts."""
    shares, starts, firsts, _ = band
    masses, demands, m = instance.masses, instance.demands, len(right_side)
    links = np.zeros((m, widest))  # links[j, d] joins the targets j and j + 1 + d.
    reach = np.zeros(m, np.int64)
    for i in range(len(masses)):
        start, stop = starts[i], starts[i + 1]
        while start < stop and shares[unsigned(start)] < negligible:
            start += 1
        while start < stop and shares[unsigned(stop - 1)] < negligible:
            stop -= 1
        first, width = firsts[i] + start - starts[i], stop - start
        for offset in range(width - 1):
            j, length, load = unsigned(first + offset), width - 1 - offset, masses[i] * shares[start + offset]
            reach[j] = max(reach[j], length)
            for d in range(length):
                links[j, d] += load * shares[unsigned(start + offset + 1 + d)]

    grounding, pivots = np.empty(m), np.empty(m)
    for j in range(m):
        grounding[j], solution[j] = ridge * demands[j], right_side[j]
    for j in range(m):
        pivot, length = grounding[j], reach[j]
        for d in range(length):
            pivot += links[j, d]
        pivots[j] = pivot
        for d in range(length):
            other, part = unsigned(j + 1 + d), links[j, d] / pivot
            grounding[other] += part * grounding[j]
            solution[other] += part * solution[j]
            for e in range(length - 1 - d):
                links[other, e] += part * links[j, unsigned(d + 1 + e)]
    for j in range(m - 1, -1, -1):
        total = solution[j]
        for d in range(reach[j]):
            total += links[j, d] * solution[unsigned(j + 1 + d)]
        solution[j] = total / pivots[j]
