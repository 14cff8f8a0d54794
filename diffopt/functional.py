"""Differentiable counterparts of torch's sorting functions.

Each sorting function takes `dim`, a `mask` that broadcasts to the input and is True for real entries, and a `solver`.
Without a solver, `argmax`, `topk_mask` and `topk` use `SoftTopK()`, and the others `EntropicOT()`.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from .deployment import EXACT_CALLS
from .kernels import selection
from .kernels.runtime import widest
from .problems import Argmax, GridPath, Permutation, Problem, Quantiles, Ranks, Sort, SortedTopK, TopK
from .problems.order import interpolate
from .problems.paths import Cell
from .problems.rows import check_input, warn_of_a_column
from .solvers import DifferentiableSolver, EntropicOT, Hard, Perturbed, SoftTopK
from .solvers.base import checked_solver

Solver = DifferentiableSolver | None
_EXACT = Hard()

_FOR_ORDER, _FOR_TOP, _FOR_PATHS = EntropicOT(), SoftTopK(), Perturbed(0.3, noise="multiplicative")


class Ordered(NamedTuple):
    """Soft values, and the exact indices of the entries that they stand for."""

    values: Tensor
    indices: Tensor


def chosen_solver(solver: Solver, default: DifferentiableSolver) -> DifferentiableSolver:
    solver = default if solver is None else checked_solver(solver)
    return _EXACT if EXACT_CALLS.depth and not solver.is_exact else solver


def _solve(
    problem: Problem, x: Tensor, dim: int, mask: Tensor | None, solver: Solver, reverse: bool = False, **options: Any
) -> Tensor:
    """Solve along `dim`, leaving the answer's own dimensions last."""
    mask = check_input(x, mask)
    solver = chosen_solver(solver, _FOR_TOP if _FOR_TOP.supports(problem) else _FOR_ORDER)
    if dim == -1 and mask is None:
        x = warn_of_a_column("diffopt's sorting function", x)
    if reverse:  # Negated, +inf would count as masked.
        stand_in = torch.finfo(x.dtype).max if solver.is_exact else math.nan
        x = torch.where(x == -math.inf, x, -x.masked_fill(x == math.inf, stand_in))
    answer: Tensor = solver(problem, x.movedim(dim, -1), None if mask is None else mask.movedim(dim, -1), **options)
    return answer


def _mix(weights: Tensor, values: Tensor) -> Tensor:
    """weights @ values, where a weight of 0 silences whatever padding holds."""
    unused = (weights == 0).all(-2)
    return weights.to(values.dtype) @ torch.where(unused[..., None] & ~values.isfinite(), 0, values)


def rank(
    x: Tensor, dim: int = -1, descending: bool = False, mask: Tensor | None = None, solver: Solver = None
) -> Tensor:
    """Ranks from 1, for the smallest entry or, if `descending`, the largest.

    Example:
        >>> rank(torch.tensor([0.3, -1.0, 2.0]), descending=True).round()
        tensor([2., 3., 1.])
    """
    return _solve(Ranks(), x, dim, mask, solver, descending).movedim(-1, dim)


def argsort(x: Tensor, dim: int = -1, descending: bool = False, mask: Tensor | None = None) -> Tensor:
    """The exact indices that sort `x`, with masked entries last. Of equal entries the earlier comes first.

    Example:
        >>> argsort(torch.tensor([3.0, -1.0, 2.0]), mask=torch.tensor([True, False, True]))
        tensor([2, 0, 1])
    """
    return selection.stable_argsort(_ascending_keys(x, dim, descending, mask)).movedim(-1, dim)


def _ascending_keys(x: Tensor, dim: int, descending: bool, mask: Tensor | None) -> Tensor:
    mask, keys = check_input(x, mask), x.detach()
    is_padding = keys == -math.inf if mask is None else (keys == -math.inf) | ~mask
    keys = (-keys if descending else keys).clamp(max=torch.finfo(x.dtype).max)
    return keys.masked_fill(is_padding, math.inf).movedim(dim, -1)


@overload
def sort(
    x: Tensor,
    dim: int = ...,
    descending: bool = ...,
    mask: Tensor | None = ...,
    solver: Solver = ...,
    *,
    return_indices: Literal[False] = ...,
) -> Tensor: ...
@overload
def sort(
    x: Tensor,
    dim: int = ...,
    descending: bool = ...,
    mask: Tensor | None = ...,
    solver: Solver = ...,
    *,
    return_indices: Literal[True],
) -> Ordered: ...
def sort(
    x: Tensor,
    dim: int = -1,
    descending: bool = False,
    mask: Tensor | None = None,
    solver: Solver = None,
    *,
    return_indices: bool = False,
) -> Tensor | Ordered:
    """The sorted values, real ones first.

    Unlike `torch.sort` it returns one tensor, so `values, indices = sort(x)` would unpack its rows. Pass
    `return_indices=True` to get the exact indices too.

    Example:
        >>> sort(torch.tensor([3.0, -1.0, 2.0, 7.0])).round()
        tensor([-1.,  2.,  3.,  7.])
    """
    values = _solve(Sort(), x, dim, mask, solver, descending).movedim(-1, dim)
    if descending:
        stood_in = (values == -torch.finfo(x.dtype).max) & (x == math.inf).any(dim, keepdim=True)
        values = (0 - values).masked_fill(stood_in, math.inf)
    return Ordered(values, argsort(x, dim, descending, mask)) if return_indices else values


def permutation(
    x: Tensor, dim: int = -1, descending: bool = False, mask: Tensor | None = None, solver: Solver = None
) -> Tensor:
    """The weight of item i in place j, shaped (the other dimensions, n, n).

    Example:
        >>> permutation(torch.tensor([5.0, 1.0])).round()
        tensor([[0., 1.],
                [1., 0.]])
    """
    return _solve(Permutation(), x, dim, mask, solver, descending)


def sort_by(
    values: Tensor,
    keys: Tensor,
    dim: int = -1,
    descending: bool = False,
    mask: Tensor | None = None,
    solver: Solver = None,
) -> Tensor:
    """`values` in the order of `keys`, with gradients for both.

    `values` has the shape of `keys`, and may have further dimensions after it. `dim` and `mask` refer to `keys`.

    Example:
        >>> sort_by(torch.tensor([10.0, 20.0, 30.0]), keys=torch.tensor([0.3, -1.0, 2.0])).round()
        tensor([20., 10., 30.])
    """
    weights = permutation(keys, dim, descending, mask, solver)
    if values.shape[: keys.ndim] != keys.shape:
        raise ValueError(
            f"values has shape {tuple(values.shape)}; it must start with the keys' shape, {tuple(keys.shape)}"
        )
    dim, last = dim % keys.ndim, keys.ndim - 1
    moved = values.to(torch.promote_types(values.dtype, keys.dtype)).movedim(dim, last)
    flat = moved.reshape(*moved.shape[: keys.ndim], math.prod(moved.shape[keys.ndim :]))
    mixed = _mix(weights.mT, flat)
    return mixed.reshape(*mixed.shape[:-1], *moved.shape[keys.ndim :]).movedim(last, dim)


def argmax(x: Tensor, dim: int = -1, mask: Tensor | None = None, solver: Solver = None) -> Tensor:
    """The one-hot vector of the largest entry, in the shape of `x`.

    Example:
        >>> argmax(torch.tensor([0.3, -1.0, 2.0])).round()
        tensor([0., 0., 1.])
    """
    return _solve(Argmax(), x, dim, mask, solver).movedim(-1, dim)


def topk_mask(
    x: Tensor, k: int | Tensor, dim: int = -1, largest: bool = True, mask: Tensor | None = None, solver: Solver = None
) -> Tensor:
    """The indicator of the k largest entries, or the k smallest, in the shape of `x`.

    Example:
        >>> topk_mask(torch.tensor([0.3, -1.0, 2.0]), 2).round()
        tensor([1., 0., 1.])
    """
    return _solve(TopK(k), x, dim, mask, solver, not largest).movedim(-1, dim)


@overload
def topk(
    x: Tensor,
    k: int,
    dim: int = ...,
    largest: bool = ...,
    mask: Tensor | None = ...,
    solver: Solver = ...,
    *,
    return_indices: Literal[False] = ...,
) -> Tensor: ...
@overload
def topk(
    x: Tensor,
    k: int,
    dim: int = ...,
    largest: bool = ...,
    mask: Tensor | None = ...,
    solver: Solver = ...,
    *,
    return_indices: Literal[True],
) -> Ordered: ...
def topk(
    x: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    mask: Tensor | None = None,
    solver: Solver = None,
    *,
    return_indices: bool = False,
) -> Tensor | Ordered:
    """The k largest values, or the k smallest, best first.

    Unlike `torch.topk` it returns one tensor, so `values, indices = topk(x, k)` would unpack its rows. Pass
    `return_indices=True` to get the exact indices too.

    Example:
        >>> topk(torch.tensor([3.0, -1.0, 7.0]), 2, return_indices=True)
        Ordered(values=tensor([7., 3.]), indices=tensor([2, 0]))
    """
    solver = chosen_solver(solver, _FOR_TOP)
    if not solver.is_exact and (to_values := solver.relax_to_values()) is not None:
        values = _solve(SortedTopK(k), x, dim, mask, solver, not largest, relax=to_values)
        values = values if largest else 0 - values
    else:
        weights = _solve(SortedTopK(k), x, dim, mask, solver, not largest)
        values = _mix(weights.mT, x.movedim(dim, -1)[..., None])[..., 0]
    values = values.movedim(-1, dim)
    if not return_indices:
        return values
    keys = _ascending_keys(x, dim, largest, mask).to(torch.promote_types(x.dtype, torch.float32))
    indices = selection.largest(-keys.nan_to_num(math.inf, math.inf, -math.inf).reshape(-1, keys.shape[-1]), k)
    return Ordered(values, indices.reshape(*keys.shape[:-1], k).movedim(-1, dim))


def quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    dim: int | Sequence[int] | None = -1,
    keepdim: bool = False,
    mask: Tensor | None = None,
    solver: Solver = None,
) -> Tensor:
    """Quantiles at the levels `q`. As in `torch.quantile`, several levels make a new first dimension.

    `dim` may be several dimensions, or None for all.

    Example:
        >>> quantile(torch.tensor([[4.0, 0.0, 2.0], [1.0, 5.0, 3.0]]), [0.25, 1.0]).round()
        tensor([[1., 2.],
                [4., 5.]])
    """
    dims = [dim] if isinstance(dim, int) else list(range(x.ndim) if dim is None else dim)
    if isinstance(dim, int):
        values = _solve(Quantiles(q), x, dim, mask, solver)
    else:
        last, mask = list(range(-len(dims), 0)), check_input(x, mask)
        flat_mask = None if mask is None else mask.movedim(dims, last).flatten(-len(dims))
        values = _solve(Quantiles(q), x.movedim(dims, last).flatten(-len(dims)), -1, flat_mask, solver)
    values = values.movedim(-1, 0)
    for kept in sorted([each % x.ndim for each in dims]) if keepdim else ():
        values = values.unsqueeze(kept + 1)
    return values if isinstance(q, Sequence) or getattr(q, "ndim", 0) > 0 else values[0]


def median(
    x: Tensor,
    dim: int | Sequence[int] | None = -1,
    keepdim: bool = False,
    mask: Tensor | None = None,
    solver: Solver = None,
) -> Tensor:
    """The quantile at 0.5: of an even count, the mean of the middle two.

    Example:
        >>> median(torch.tensor([9.0, 0.0, 2.0, 4.0])).round()
        tensor(3.)
    """
    return quantile(x, 0.5, dim, keepdim, mask, solver)


def quantile_normalize(
    x: Tensor, reference: Tensor, dim: int = -1, mask: Tensor | None = None, solver: Solver = None
) -> Tensor:
    """Give each row the distribution of `reference`, keeping its order.

    The entry in place j of n becomes the reference's quantile at j / (n - 1). `reference` is a vector of any
    length, in any order, and gets a gradient too.

    Example:
        >>> quantile_normalize(torch.tensor([0.3, -1.0, 2.0]), torch.tensor([10.0, 30.0])).round()
        tensor([20., 10., 30.])
    """
    if reference.ndim != 1 or len(reference) == 0:
        raise ValueError(f"reference must be a vector of values, got shape {tuple(reference.shape)}")
    weights = permutation(x, dim, mask=mask, solver=solver)
    places = (weights != 0).any(-2)
    last = places.sum(-1, keepdim=True) - 1
    steps = torch.arange(places.shape[-1], dtype=widest(x.device), device=x.device)
    positions = torch.where(last > 0, (steps / last).clamp(max=1), 0.5) * (len(reference) - 1)
    values = interpolate(reference.to(x.dtype).sort().values[None], positions.reshape(1, -1)).view(positions.shape)
    return _mix(weights, values[..., None])[..., 0].movedim(-1, dim)


def shortest_path(
    costs: Tensor,
    neighbors: int = 8,
    start: Cell = None,
    goal: Cell = None,
    mask: Tensor | None = None,
    solver: Solver = None,
) -> Tensor:
    """The cells on the cheapest path through grids of costs (..., h, w), as `GridPath` defines it.

    The default solver is `Perturbed(0.3, noise="multiplicative")`, which suits costs of any scale.

    Example:
        >>> shortest_path(torch.tensor([[1.0, 99.0], [1.0, 1.0]]), neighbors=4)
        tensor([[1., 0.],
                [1., 1.]])
    """
    solver = chosen_solver(solver, _FOR_PATHS)
    path: Tensor = solver(GridPath(neighbors, start, goal), costs, mask)
    return path
