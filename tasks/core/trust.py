"""What a stored file may have us import and call.

A config that the user passes is their own instruction. A checkpoint or a study's folder may come from anyone, so while
one is being opened it gets only classes of the expected kind that are diffopt's, torch's or imported already. Anything
else must lie in a module that the user trusts.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Trust = str | Iterable[str]
"""Modules, each with all that lies in it, or the paths of single classes and functions."""

_TRUSTED: ContextVar[tuple[str, ...] | None] = ContextVar("trusted", default=None)
_OWN_PACKAGES = ("diffopt", "torch")


class Untrusted(ValueError):
    """A stored file names code that the user has not vouched for."""

    def __init__(self, path: str, module: str) -> None:
        super().__init__(
            f"Opening this file would run {path}, from the module {module}. If you trust that module and whoever made "
            f'the file, pass --trust {module}, or in Python trust=["{module}"].'
        )


@contextmanager
def opening(trust: Trust | None, given: Any = ()) -> Iterator[None]:
    """Settings that are built in here may come from a stored file.

    Args:
        trust: What the user vouches for. None means that all settings are their own.
        given: The settings that the user gave themselves. The classes that these name are trusted too.
    """
    names = [trust] if isinstance(trust, str) else trust
    token = _TRUSTED.set(None if names is None else (*names, *paths_in(given)))
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def trusted() -> tuple[str, ...] | None:
    """What was passed to `opening`, or None if no stored file is being opened."""
    return _TRUSTED.get()


def is_trusted(path: str) -> bool:
    names = trusted()
    return names is None or any(f"{path}.".startswith(f"{name}.") for name in names)


def require_importable(path: str) -> None:
    """Refuse a path that would take an import of outside code to look up."""
    module, _, name = path.rpartition(".")
    # A private module, such as a package's `__main__`, may well act on being imported.
    is_own = module.partition(".")[0] in _OWN_PACKAGES and "._" not in module
    if not (is_trusted(path) or is_own or name in getattr(sys.modules.get(module), "__dict__", ())):
        raise Untrusted(path, module)


def require_callable(path: str, found: Any, makes_expected_kind: bool) -> None:
    """Refuse what was found at this path unless it may be called. Its own module counts, not one that imported it."""
    home = getattr(found, "__module__", None) or path
    is_harmless = makes_expected_kind and (isinstance(found, type) or home.startswith("diffopt."))
    if not (is_harmless or is_trusted(home) or path in (trusted() or ())):
        raise Untrusted(path, home)


def paths_in(settings: Any) -> tuple[str, ...]:
    """The texts that may be the path of a class. A single word is left out, as it would vouch for a whole module."""
    return tuple(text for text in texts_in(settings) if "." in text)


def importable_texts(settings: Any) -> list[str]:
    """While a stored file is being opened, the texts that could be a path, or YAML that holds one."""
    return [] if trusted() is None else [text for text in texts_in(settings) if "." in text or ":" in text]


def texts_in(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, Mapping | list | tuple):
        for value in settings.values() if isinstance(settings, Mapping) else settings:
            yield from texts_in(value)
