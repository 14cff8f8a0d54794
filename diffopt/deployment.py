"""Models with exact answers, for evaluation and export."""

import copy
import threading
from typing import Any, TypeVar

from torch import nn

from .solvers import DifferentiableSolver

Module = TypeVar("Module", bound=nn.Module)


class _Calls(threading.local):
    depth = 0


EXACT_CALLS = _Calls()
"""How many exact copies this thread is inside. Inside one, functions such as `diffopt.rank` answer exactly."""


def exact(module: Module) -> Module:
    """A copy of any module in which every solver gives the exact answer, without noise. The module is left as it is.

    That covers the solvers that it holds, and calls such as `diffopt.rank` during its `forward`. On selection and order
    problems the copy runs plain torch operations under `torch.export`, so the exported program needs no diffopt.

    Example:
        >>> import torch
        >>> from diffopt.problems import TopK
        >>> from diffopt.solvers import Perturbed
        >>> exact(Perturbed(epsilon=9.0))(TopK(1), torch.tensor([0.3, -1.0, 2.0]))
        tensor([0., 0., 1.])
    """
    copies: dict[int, Any] = {}
    duplicate = copy.deepcopy(module, copies)
    for part in copies.values():  # This also finds the solvers in plain lists, which are no submodules.
        if isinstance(part, DifferentiableSolver):
            if hasattr(part, "epsilon"):
                part.epsilon = 0.0
            part.is_exact = True
    duplicate.register_forward_pre_hook(_enter, prepend=True)
    duplicate.register_forward_hook(_leave, always_call=True)
    return duplicate


def _enter(*_: Any) -> None:
    EXACT_CALLS.depth += 1


def _leave(*_: Any) -> None:
    EXACT_CALLS.depth -= 1
