"""Strings that stand for Python objects, because a compiled graph can carry nothing richer."""

import uuid
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

_LIVE: WeakValueDictionary[str, "Handle"] = WeakValueDictionary()


class Handle:
    """Makes `target` reachable through the string `key` for as long as the handle lives."""

    def __init__(self, target: Any, key: str | None = None) -> None:
        self.target = target
        self.key = key or uuid.uuid4().hex
        _LIVE[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self.target, self.key)


def _revive(target: Any, key: str) -> Handle:
    return _LIVE.get(key) or Handle(target, key)


def target_of(key: str) -> Any:
    return _LIVE[key].target


def handles_among(arguments: Iterable[Any]) -> list[Handle]:
    """The handles that some arguments name. Whoever stores those arguments must store these too."""
    return [_LIVE[argument] for argument in arguments if isinstance(argument, str) and argument in _LIVE]
