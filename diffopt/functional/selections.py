"""The largest entries: their mask, or their values."""

import math
from typing import Literal, overload

import torch
from torch import Tensor

from ..kernels import selection
from ..problems import Argmax, SortedTopK, TopK
from .calls import Ordered, Solver, ascending_keys, mix, solve_along


def argmax(x: Tensor, dim: int = -1, mask: Tensor | None = None, solver: Solver = None) -> Tensor:
    """The one-hot vector of the largest entry, in the shape of `x`.

    Example:
        >>> argmax(torch.tensor([0.3, -1.0, 2.0])).round()
        tensor([0., 0., 1.])
    """
    return solve_along(Argmax(), x, dim, mask, solver).movedim(-1, dim)


def topk_mask(
    x: Tensor, k: int | Tensor, dim: int = -1, largest: bool = True, mask: Tensor | None = None, solver: Solver = None
) -> Tensor:
    """The indicator of the k largest entries, or the k smallest, in the shape of `x`.

    Example:
        >>> topk_mask(torch.tensor([0.3, -1.0, 2.0]), 2).round()
        tensor([1., 0., 1.])
    """
    return solve_along(TopK(k), x, dim, mask, solver, not largest).movedim(-1, dim)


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
    weights = solve_along(SortedTopK(k), x, dim, mask, solver, not largest)
    values = mix(weights.mT, x.movedim(dim, -1)[..., None])[..., 0].movedim(-1, dim)
    if not return_indices:
        return values
    keys = ascending_keys(x, dim, largest, mask).to(torch.promote_types(x.dtype, torch.float32))
    indices = selection.largest(-keys.nan_to_num(math.inf, math.inf, -math.inf).reshape(-1, keys.shape[-1]), k)
    return Ordered(values, indices.reshape(*keys.shape[:-1], k).movedim(-1, dim))
