"""`soft_topk` for the commonest call, with next to no Python around the same loops.

The general path takes some 200 microseconds whatever the size, which is most of a small call. This one takes a plain
CPU matrix with one k, and gives up if a row does not converge.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, is_last_derivative, is_readable, jit, over_rows
from .soft_topk import pull_back_rows, solve_rows, torch_pull_back


def try_soft_topk(scores: Tensor, k: int, epsilon: float, tolerance: float, max_iterations: int) -> Tensor | None:
    array = scores.contiguous().numpy(force=True)
    (rows, n), weights = array.shape, np.empty_like(array)
    epsilons, solved = np.empty(rows), np.empty(rows, np.bool_)
    over_rows(_solve, rows, 3 * n, array, k, epsilon, tolerance, max_iterations, weights, epsilons, solved)
    if not solved.all():
        return None
    value: Tensor = _Attach.apply(scores, weights, epsilons)  # type: ignore[no-untyped-call]
    return value


@jit
def _solve(
    first: int,
    stop: int,
    scores: Array,
    k: int,
    epsilon: float,
    tolerance: float,
    max_iterations: int,
    weights: Array,
    epsilons: Array,
    solved: Array,
) -> None:
    mask, ks, residual, steps = (
        np.ones((1, scores.shape[1]), np.bool_),
        np.full(1, k),
        np.empty(1, scores.dtype),
        np.empty(1, np.int64),
    )
    for row in range(first, stop):
        own = slice(row, row + 1)
        epsilons[row] = epsilon
        solve_rows(0, 1, scores[own], mask, ks, epsilons[own], tolerance, max_iterations, weights[own], residual, steps)
        solved[row] = residual[0] <= tolerance


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, weights: Array, epsilons: Array) -> Tensor:
        value, ctx.epsilons = torch.from_numpy(weights), epsilons
        ctx.save_for_backward(value)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (weights,) = ctx.saved_tensors
        if not (is_last_derivative(upstream) and is_readable(upstream)):
            return torch_pull_back(weights, upstream, torch.from_numpy(ctx.epsilons))[0], None, None
        array = weights.numpy()
        gradient = np.empty_like(array)
        over_rows(pull_back_rows, len(array), array.shape[1] / 2, array, upstream, ctx.epsilons, gradient)
        return torch.from_numpy(gradient), None, None
