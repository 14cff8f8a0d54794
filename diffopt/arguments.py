"""Checks of constructor arguments, with messages that name the value and what would work."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

Choice = TypeVar("Choice")


def one_of(name: str, value: Choice, choices: Collection[Any]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join([repr(choice) for choice in choices])}; got {value!r}")
    return value


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int | Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not least <= float(value) <= most or value == math.inf:
        span = f"a finite number, at least {least}" if most == math.inf else f"between {least} and {most}"
        raise ValueError(f"{name} must be {span}; got {value}")
    return float(value)
