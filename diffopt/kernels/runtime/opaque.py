"""The calls that `torch.compile` should record as they are, rather than read the Python inside them."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
OPAQUE_CALLS: list[Callable[..., Any]] = []


def opaque_to_compiler(function: Function) -> Function:
    """List a function for `graph_registration`. Its callers import that module when they are being compiled."""
    OPAQUE_CALLS.append(function)
    return function
