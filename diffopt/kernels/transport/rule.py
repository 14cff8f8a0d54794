"""Join the solves and their gradient into one differentiable call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..runtime import GradientRule, Kernel, is_last_derivative, over_rows
from . import compiled, portable
from .line import Line

_NANOSECONDS_PER_ENTRY = 10


class Transport(NamedTuple):
    """A solved `Line`. `ranks` and `means` are as in `Line.means`; `Line.shares` gives the dense plan."""

    ranks: Tensor
    means: Tensor
    shifts: Tensor
    cuts: Tensor
    residual: Tensor
    iterations: Tensor


class _Request(NamedTuple):
    """The arguments of a solve, flat as kernels take them. The two that get a gradient come first."""

    payload: Tensor
    points: Tensor
    masses: Tensor
    targets: Tensor
    demands: Tensor
    epsilon: Tensor
    power: float
    places: Tensor | None
    algorithm: str
    tolerance: float
    max_iterations: int

    @property
    def line(self) -> Line:
        return Line(self.points, self.masses, self.targets, self.demands, self.epsilon, self.power, self.places)


def transport(line: Line, payload: Tensor, algorithm: str, tolerance: float, max_iterations: int) -> Transport:
    """Solve to a relative `tolerance` on the demands. Gradients reach `line.points` and `payload`."""
    return Transport(*_RULE(payload, *line, algorithm, tolerance, max_iterations))


def _allocate(*arguments: Any) -> Transport:
    request = _Request(*arguments)
    zeros, (rows, m) = request.payload.new_zeros, request.demands.shape
    return Transport(
        ranks=zeros(request.payload.shape),
        means=zeros(rows, m),
        shifts=zeros(rows, m),
        cuts=zeros(rows, m),
        residual=zeros(rows),
        iterations=zeros(rows, dtype=torch.int64),
    )


def _torch_solve(*arguments: Any) -> Transport:
    request = _Request(*arguments)
    line, cuts = request.line, request.line.cuts()
    solve = portable.sinkhorn if request.algorithm == "sinkhorn" else portable.newton
    shifts, residual, iterations = solve(line, cuts, request.tolerance, request.max_iterations)
    return Transport(*line.means(line.shares(cuts, shifts), request.payload), shifts, cuts, residual, iterations)


def _over_rows(loop: Callable[..., None], request: _Request, cuts: Tensor, *arguments: Any) -> None:
    tensors = (request.points, request.masses, request.targets, request.demands, request.epsilon, cuts)
    arrays = [tensor.contiguous().numpy(force=True) for tensor in (*tensors, request.line.target_ranks())]
    batch = compiled.Batch._make([*arrays, float(request.power), request.tolerance])
    rows, n = request.points.shape
    over_rows(loop, rows, _NANOSECONDS_PER_ENTRY * n * (cuts.shape[1] + 10), batch, request.payload, *arguments)


def _numba_solve(*arguments: Any) -> Transport:
    request = _Request(*arguments)
    if request.algorithm == "sinkhorn":
        return _torch_solve(*request)
    solved = _allocate(*request)._replace(cuts=request.line.cuts())
    results = (solved.ranks, solved.means, solved.shifts, solved.residual, solved.iterations)
    _over_rows(compiled.solve_rows, request, solved.cuts, request.max_iterations, *results)
    return solved


def _allocate_gradients(
    cuts: Tensor, shifts: Tensor, to_ranks: Tensor, to_means: Tensor, to_shifts: Tensor, *arguments: Any
) -> list[Tensor]:
    return [to_ranks.new_empty(to_ranks.shape), to_ranks.new_empty(to_ranks.shape)]


def _torch_pull_back(
    cuts: Tensor, shifts: Tensor, to_ranks: Tensor, to_means: Tensor, to_shifts: Tensor, *arguments: Any
) -> list[Tensor]:
    request = _Request(*arguments)
    to_points, to_payload = portable.pull_back(
        request.line, request.payload, cuts, shifts, to_ranks, to_means, to_shifts
    )
    return [to_payload, to_points]


def _numba_pull_back(
    cuts: Tensor, shifts: Tensor, to_ranks: Tensor, to_means: Tensor, to_shifts: Tensor, *arguments: Any
) -> list[Tensor]:
    to_payload, to_points = _allocate_gradients(cuts, shifts, to_ranks, to_means, to_shifts)
    upstream = (to_ranks, to_means, to_shifts)
    _over_rows(compiled.pull_back_rows, _Request(*arguments), cuts, shifts, *upstream, to_points, to_payload)
    return [to_payload, to_points]


_SOLVE = Kernel("transport", allocate=_allocate, portable=_torch_solve, cpu=_numba_solve)
_PULL_BACK = Kernel("transport_backward", allocate=_allocate_gradients, portable=_torch_pull_back, cpu=_numba_pull_back)


def _backward(
    arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    solved = Transport(*outputs)
    filled = [
        torch.zeros_like(output) if given is None else given for output, given in zip(outputs, upstream, strict=False)
    ]
    pull_back = _PULL_BACK if is_last_derivative(*upstream) else _torch_pull_back
    return pull_back(solved.cuts, solved.shifts, *filled, *arguments)


_RULE = GradientRule("transport", _SOLVE, _backward, differentiable_outputs=3)
