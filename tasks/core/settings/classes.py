"""From a name to a class and its settings, and from a class back to a name."""

import importlib
import inspect
import sys
import traceback
import types
import typing
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from diffopt.arguments import suggestion

Factory = Callable[..., Any]
"""A class, or a function that makes an object."""

REQUIRED = inspect.Parameter.empty
_SHORT_NAME_MODULES = ("diffopt.solvers", "diffopt.losses", "diffopt.problems", "diffopt.tasks")


class Setting(NamedTuple):
    """A constructor's argument. Its `hint` is `Any` if it has no annotation that can be read."""

    hint: Any
    default: Any

    @property
    def types(self) -> tuple[Any, ...]:
        """The members of a union, or else the one type, without their parameters."""
        is_union = typing.get_origin(self.hint) in (typing.Union, types.UnionType)
        members = typing.get_args(self.hint) if is_union else (self.hint,)
        return tuple(typing.get_origin(member) or member for member in members)


class Signature(NamedTuple):
    """`takes_others` is True if keywords beyond the known settings are accepted."""

    settings: dict[str, Setting]
    takes_others: bool


@cache
def signature(kind: Any) -> Signature:
    """Keywords that a constructor collects in `**kwargs` are taken to go on to its base classes."""
    inherited = [vars(base)["__init__"] for base in getattr(kind, "__mro__", ()) if "__init__" in vars(base)]
    settings: dict[str, Setting] = {}
    for function in inherited or [kind]:
        parameters = list(inspect.signature(function).parameters.values())[bool(inherited) :]
        for each in parameters:
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                # The subclass may itself supply what its base requires.
                default = (
                    None if each.default is REQUIRED and inherited and function is not inherited[0] else each.default
                )
                settings.setdefault(each.name, Setting(_hint(function, each), default))
        is_root = getattr(function, "__module__", "torch.nn.modules.module") == "torch.nn.modules.module"
        if not any(each.kind is each.VAR_KEYWORD for each in parameters) or (is_root and function is inherited[0]):
            return Signature(settings, takes_others=False)
        if not is_root and not _passes_keywords_on(function):
            break
    return Signature(settings, takes_others=True)


def _passes_keywords_on(function: Any) -> bool:
    return "__init__" in getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ())


def _hint(function: Any, parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    # One at a time, since another annotation may name a type that is imported only for the type checker.
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["value"]
    except (NameError, AttributeError, TypeError):
        return Any


def find_class(path: str | Factory, bases: tuple[type, ...] = ()) -> Factory:
    """A class by its dotted path. Ours, and imported subclasses of `bases`, need only their name."""
    if not isinstance(path, str):
        return path
    module_name, _, name = path.rpartition(".")
    if module_name:
        module = _imported(module_name, path)
        known = {each: getattr(module, each) for each in [name] if hasattr(module, each)} or dict(vars(module))
    else:
        modules = [importlib.import_module(each) for each in _SHORT_NAME_MODULES]
        known = {kind.__name__: kind for base in bases for kind in _subclasses(base)}
        known |= {each: getattr(module, each) for module in modules for each in module.__all__}
    if name in known:
        found: Factory = known[name]
        return found
    fitting = [
        each
        for each, kind in known.items()
        if inspect.isclass(kind)
        and issubclass(kind, bases or object)
        and not (inspect.isabstract(kind) or each[0] == "_")
    ]
    raise ValueError(f"There is no class {path}. {suggestion(name, sorted(fitting))}")


def _subclasses(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for kind in subclasses:
        yield from _subclasses(kind)


def _imported(name: str, path: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except SyntaxError as error:
        raise ValueError(f"Cannot import {path}: {error.filename}, line {error.lineno}: {error.msg}") from error
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        raise ValueError(f"Cannot import {path}: {place}{type(error).__name__}: {error}") from error


def class_path(kind: Factory) -> str:
    """The shortest public path of a class, which outlives moves between files."""
    parts = kind.__module__.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if getattr(sys.modules.get(package), kind.__name__, None) is kind:
            return f"{package}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def is_importable(kind: Any) -> bool:
    """Whether another process finds it by its path. It does not if it was defined in a function, script or notebook."""
    module = sys.modules.get(getattr(kind, "__module__", "__main__"))
    has_file = getattr(module, "__name__", "__main__") != "__main__" and hasattr(module, "__file__")
    return has_file and getattr(module, getattr(kind, "__qualname__", ""), None) is kind
