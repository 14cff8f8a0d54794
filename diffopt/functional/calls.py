"""What the functions share: choosing a solver, and solving along a dimension."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..deployment import EXACT_CALLS
from ..problems import Problem
from ..problems.rows import check_input, warn_of_a_column
from ..solvers import DifferentiableSolver, EntropicOT, Hard, SoftTopK
from ..solvers.base import checked_solver

Solver = DifferentiableSolver | None
_EXACT = Hard()

_FOR_ORDER, _FOR_TOP = EntropicOT(), SoftTopK()


class Ordered(NamedTuple):
    """Soft values, and the exact indices of the entries that they stand for."""

    values: Tensor
    indices: Tensor


def chosen_solver(solver: Solver, default: DifferentiableSolver) -> DifferentiableSolver:
    solver = default if solver is None else checked_solver(solver)
    return _EXACT if EXACT_CALLS.depth and not solver.is_exact else solver


def solve_along(
    problem: Problem, x: Tensor, dim: int, mask: Tensor | None, solver: Solver, reverse: bool = False
) -> Tensor:
    """Solve along `dim`, leaving the answer's own dimensions last."""
    mask = check_input(x, mask)
    solver = chosen_solver(solver, _FOR_TOP if _FOR_TOP.supports(problem) else _FOR_ORDER)
    if dim == -1 and mask is None:
        x = warn_of_a_column("diffopt's sorting function", x)
    if reverse:  # Negated, +inf would count as masked.
        stand_in = torch.finfo(x.dtype).max if solver.is_exact else math.nan
        x = torch.where(x == -math.inf, x, -x.masked_fill(x == math.inf, stand_in))
    answer: Tensor = solver(problem, x.movedim(dim, -1), None if mask is None else mask.movedim(dim, -1))
    return answer


def mix(weights: Tensor, values: Tensor) -> Tensor:
    """weights @ values, where a weight of 0 silences whatever padding holds."""
    unused = (weights == 0).all(-2)
    return weights.to(values.dtype) @ torch.where(unused[..., None] & ~values.isfinite(), 0, values)


def ascending_keys(x: Tensor, dim: int, descending: bool, mask: Tensor | None) -> Tensor:
    mask, keys = check_input(x, mask), x.detach()
    is_padding = keys == -math.inf if mask is None else (keys == -math.inf) | ~mask
    keys = (-keys if descending else keys).clamp(max=torch.finfo(x.dtype).max)
    return keys.masked_fill(is_padding, math.inf).movedim(dim, -1)
