"""Ranks, sorted values, permutations and quantiles."""

import math
from collections.abc import Sequence
from typing import Literal, overload

import torch
from torch import Tensor

from ..kernels import selection
from ..kernels.runtime import widest
from ..problems import Permutation, Quantiles, Ranks, Sort
from ..problems.order import interpolate
from ..problems.rows import check_input
from .calls import Ordered, Solver, ascending_keys, mix, solve_along


def rank(
    x: Tensor, dim: int = -1, descending: bool = False, mask: Tensor | None = None, solver: Solver = None
) -> Tensor:
    """Ranks from 1, for the smallest entry or, if `descending`, the largest.

    Example:
        >>> rank(torch.tensor([0.3, -1.0, 2.0]), descending=True).round()
        tensor([2., 3., 1.])
    """
    return solve_along(Ranks(), x, dim, mask, solver, descending).movedim(-1, dim)


def argsort(x: Tensor, dim: int = -1, descending: bool = False, mask: Tensor | None = None) -> Tensor:
    """The exact indices that sort `x`, with masked entries last. Of equal entries the earlier comes first.

    Example:
        >>> argsort(torch.tensor([3.0, -1.0, 2.0]), mask=torch.tensor([True, False, True]))
        tensor([2, 0, 1])
    """
    return selection.stable_argsort(ascending_keys(x, dim, descending, mask)).movedim(-1, dim)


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
    values = solve_along(Sort(), x, dim, mask, solver, descending).movedim(-1, dim)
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
    return solve_along(Permutation(), x, dim, mask, solver, descending)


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
    mixed = mix(weights.mT, flat)
    return mixed.reshape(*mixed.shape[:-1], *moved.shape[keys.ndim :]).movedim(last, dim)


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
        values = solve_along(Quantiles(q), x, dim, mask, solver)
    else:
        last, mask = list(range(-len(dims), 0)), check_input(x, mask)
        flat_mask = None if mask is None else mask.movedim(dims, last).flatten(-len(dims))
        values = solve_along(Quantiles(q), x.movedim(dims, last).flatten(-len(dims)), -1, flat_mask, solver)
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
    return mix(weights, values[..., None])[..., 0].movedim(-1, dim)
