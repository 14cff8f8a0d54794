"""Join the solves and their gradient into one differentiable call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..dispatch import Kernel
from ..gradient import GradientRule, is_last_derivative
from ..jit import over_rows
from . import compiled, portable
from .line import Line

_NANOSECONDS_AN_ENTRY = 10


class Transport(NamedTuple):
    """A solved `Line`. `ranks` and `means` are as in `Line.means`; `Line.shares` gives the dense plan."""

    ranks: Tensor
    means: Tensor
    shifts: Tensor
    cuts: Tensor
    residual: Tensor
    iterations: Tensor


def transport(line: Line, payload: Tensor, algorithm: str, tolerance: float, max_iterations: int) -> Transport:
    """Solve to a relative `tolerance` on the demands. Gradients reach `line.points` and `payload`."""
    return Transport(*_RULE(payload, *line, algorithm, tolerance, max_iterations))


def _allocate(payload: Tensor, *arguments: Any) -> list[Tensor]:
    line = Line(*arguments[:6])
    like = [payload, line.demands, line.demands, line.demands, line.epsilon]
    return [
        *(payload.new_zeros(tensor.shape) for tensor in like),
        payload.new_zeros(line.epsilon.shape, dtype=torch.int64),
    ]


def _torch_solve(payload: Tensor, *arguments: Any) -> Transport:
    line, (algorithm, *stopping) = Line(*arguments[:6]), arguments[6:]
    cuts = line.cuts()
    solve = portable.sinkhorn if algorithm == "sinkhorn" else portable.newton
    shifts, residual, iterations = solve(line, cuts, *stopping)
    return Transport(*line.means(line.shares(cuts, shifts), payload), shifts, cuts, residual, iterations)


def _over_rows(loop: Any, line: Line, cuts: Tensor, tolerance: float, *arguments: Any) -> None:
    *arrays, cut_array = (tensor.contiguous().numpy(force=True) for tensor in (*line[:5], cuts))
    batch = (*arrays, float(line.power), cut_array, tolerance)
    rows, n = line.points.shape
    over_rows(loop, rows, _NANOSECONDS_AN_ENTRY * n * (cuts.shape[1] + 10), batch, *arguments)


def _numba_solve(payload: Tensor, *arguments: Any) -> Transport:
    line, (algorithm, tolerance, max_iterations) = Line(*arguments[:6]), arguments[6:]
    if algorithm == "sinkhorn":
        return _torch_solve(payload, *arguments)
    solved = Transport(*_allocate(payload, *arguments))._replace(cuts=line.cuts())
    results = (solved.ranks, solved.means, solved.shifts, solved.residual, solved.iterations)
    _over_rows(compiled.solve_rows, line, solved.cuts, tolerance, payload, max_iterations, *results)
    return solved


def _torch_pull_back(payload: Tensor, *arguments: Any) -> list[Tensor]:
    to_points, to_payload = portable.pull_back(Line(*arguments[:6]), payload, *arguments[7:])
    return [to_payload, to_points]


def _allocate_gradients(payload: Tensor, *_: Any) -> list[Tensor]:
    return [payload.new_empty(payload.shape), payload.new_empty(payload.shape)]


def _numba_pull_back(payload: Tensor, *arguments: Any) -> list[Tensor]:
    line, (tolerance, cuts, *rest) = Line(*arguments[:6]), arguments[6:]
    to_payload, to_points = _allocate_gradients(payload)
    _over_rows(compiled.pull_back_rows, line, cuts, tolerance, payload, *rest, to_points, to_payload)
    return [to_payload, to_points]


_SOLVE = Kernel("transport", allocate=_allocate, portable=_torch_solve, cpu=_numba_solve)
_PULL_BACK = Kernel("transport_backward", allocate=_allocate_gradients, portable=_torch_pull_back, cpu=_numba_pull_back)


def _backward(
    arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    solved, tolerance = Transport(*outputs), arguments[8]
    filled = [
        torch.zeros_like(output) if given is None else given for output, given in zip(outputs, upstream, strict=False)
    ]
    pull_back = _PULL_BACK if is_last_derivative(*upstream) else _torch_pull_back
    return pull_back(*arguments[:7], tolerance, solved.cuts, solved.shifts, *filled)


_RULE = GradientRule("transport", _SOLVE, _backward, differentiable_outputs=3)
