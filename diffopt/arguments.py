"""Checks of constructor arguments, with messages that name the value and what would work."""

import difflib
import inspect
import math
import sys
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar

Choice = TypeVar("Choice")


class ArgumentTypeError(TypeError):
    """The caller passed the wrong kind of thing. Any other `TypeError` from this library is a bug in it."""


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence with the known name that is nearest to a wrong one, or else with all of them."""
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, 1)
    return f"Did you mean {by_lower_case[close[0]]}?" if close else f"Choose from: {', '.join(known)}."


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, which from Python 3.14 would raise for a name that only the type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def one_of(name: str, value: Choice, choices: Collection[Any]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join([repr(choice) for choice in choices])}; got {value!r}")
    return value


def boolean(name: str, value: Any) -> bool:
    if isinstance(value, str) or value not in (True, False, None):
        raise ArgumentTypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise ArgumentTypeError(f"{name} must be a whole number, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int | Real):
        raise ArgumentTypeError(f"{name} must be a number, got {value!r}")
    if not least <= float(value) <= most or value == math.inf:
        span = f"a finite number, at least {least}" if most == math.inf else f"between {least} and {most}"
        raise ValueError(f"{name} must be {span}; got {value}")
    return float(value)
