"""Build objects from specs, with every setting checked against its annotation by jsonargparse."""

import dataclasses
import inspect
import os
import threading
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from diffopt.arguments import ArgumentTypeError, suggestion

from .classes import REQUIRED, Factory, Setting, find_class, signature

Spec = dict[str, Any]
_PLAIN_TYPES = (bool, int, float, str, list, tuple, dict, type(None))
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    type(None): "null",
    dict: "a mapping",
}
_PARSING = threading.Lock()  # Parsers are shared, and a study's threads build at the same time.


def is_spec(value: Any) -> bool:
    return isinstance(value, Mapping) and "class_path" in value


def as_spec(value: Any, name: str = "A setting") -> Spec:
    """The full form of a class, its name, or a spec."""
    if isinstance(value, str) or inspect.isclass(value):
        return {"class_path": value, "init_args": {}}
    if not is_spec(value):
        raise ValueError(f"{name} must be a class's name, or a mapping with class_path and init_args; got {value!r}")
    beside = {key: each for key, each in value.items() if key not in ("class_path", "init_args", "dict_kwargs")}
    arguments = {**(value.get("init_args") or {}), **(value.get("dict_kwargs") or {}), **beside}
    return {"class_path": value["class_path"], "init_args": arguments}


def build(value: Any, name: str = "", bases: tuple[type, ...] = (), **offered: Any) -> Any:
    """Make the object that a spec describes.

    Args:
        value: A spec, a class or its name.
        name: The setting that holds it, for messages.
        bases: The classes that it should derive from, among whose subclasses a short name is looked for.
        offered: Arguments to pass if the class takes them and the spec does not give them.
    """
    spec = as_spec(value, name or "A setting")
    kind = find_class(spec["class_path"], bases)
    if inspect.isabstract(kind):
        raise ValueError(f"{kind.__name__} is abstract: it lacks {', '.join(sorted(kind.__abstractmethods__))}")  # type: ignore[attr-defined]
    return kind(**arguments_for(kind, spec["init_args"], name or kind.__name__, offered))


def arguments_for(kind: Factory, given: Mapping[str, Any], name: str, offered: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's checked arguments, with the objects among them built."""
    settings, takes_others = signature(kind)
    arguments = {key: value for key, value in offered.items() if key in settings}
    for key in sorted(given, key=lambda key: key != "solver"):  # The solver comes first, since a loss is given it.
        if key not in settings and not takes_others:
            advice = suggestion(str(key), list(settings)) if settings else "It takes none."
            raise ValueError(f"{kind.__name__} has no setting {key}. {advice}")
        if key in getattr(kind, "builds_itself", ()):
            arguments[key] = given[key]
        else:
            solver = {"solver": arguments["solver"]} if key == "loss" and "solver" in arguments else {}
            arguments[key] = checked(given[key], settings.get(key, Setting(Any, None)), f"{name}.{key}", solver)
    missing = [key for key, setting in settings.items() if setting.default is REQUIRED and key not in arguments]
    if missing:
        raise ValueError(f"{kind.__name__} needs the setting {name}.{missing[0]}")
    return arguments


def checked(value: Any, setting: Setting, name: str, offered: Mapping[str, Any] | None = None) -> Any:
    """One setting's value, in the type that its annotation asks for."""
    classes = tuple(each for each in setting.types if _is_built_from_a_spec(each))
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) and str in setting.types else value
    if value is None and setting.default is None:
        return None
    records: list[Any] = [each for each in classes if dataclasses.is_dataclass(each)]
    if records and isinstance(value, Mapping) and not is_spec(value):
        defaults = dataclasses.asdict(setting.default) if isinstance(setting.default, records[0]) else {}
        return build({"class_path": records[0], "init_args": defaults | dict(value)}, name)

    takes_objects = bool(classes) or setting.hint is Any
    names_a_class = (isinstance(value, str) or inspect.isclass(value)) and (
        name.endswith((".solver", ".loss")) and _is_ours(value)
        if setting.hint is Any
        else str not in setting.types and type not in setting.types
    )
    if takes_objects and (is_spec(value) or names_a_class):
        value = build(value, name, classes, **offered or {})
    elif takes_objects and isinstance(value, list) and any(map(is_spec, value)):
        return [build(each, name, classes) if is_spec(each) or isinstance(each, str) else each for each in value]

    if isinstance(value, _PLAIN_TYPES):
        return value if setting.hint is Any else _parsed(value, setting, name)
    could_be_anything = any(
        not inspect.isclass(each) or each is Any or each.__module__ == "collections.abc" for each in setting.types
    )
    if not could_be_anything and not isinstance(
        value, tuple(each for each in setting.types if typing.Protocol not in each.__bases__)
    ):
        raise ArgumentTypeError(f"{name} must be {_in_words(setting.hint)}; got {type(value).__name__}")
    return value


def _is_built_from_a_spec(kind: Any) -> bool:
    plumbing = ("builtins", "collections.abc", "typing", "pathlib", "datetime", "os")
    return inspect.isclass(kind) and kind.__module__ not in plumbing and not hasattr(kind, "__members__")


def _is_ours(value: Any) -> bool:
    """Without an annotation, only a dotted path or a name of ours is taken for a class: "mse" stays text."""
    try:
        return bool(find_class(value))
    except ValueError:
        return False


def _parsed(value: Any, setting: Setting, name: str) -> Any:
    parser = _parser(setting.hint)
    if parser is None:
        return value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    # YAML reads a column named 2020 as a number.
    for candidate in [value, str(value)] if is_number and str in setting.types else [value]:
        try:
            with _PARSING:
                result = parser.instantiate(parser.parse_object({"value": candidate})).value
        except ArgumentError:
            continue
        is_made_boolean = isinstance(result, bool) and isinstance(value, str)
        if not is_made_boolean and (result is not None or type(None) in setting.types):
            return result
    advice = " Write decimals with a point." if isinstance(value, str) and value.replace(",", "", 1).isdecimal() else ""
    if typing.get_origin(setting.hint) is typing.Literal:
        advice = f" {suggestion(str(value), [str(each) for each in typing.get_args(setting.hint)])}"
    raise ArgumentTypeError(f"{name} must be {_in_words(setting.hint)}; got {value!r}.{advice}")


@cache
def _parser(hint: Any) -> ArgumentParser | None:
    """None for an annotation that jsonargparse cannot check."""
    parser = ArgumentParser(exit_on_error=False)
    try:
        parser.add_argument("--value", type=hint | None)
    except (ValueError, TypeError):
        return None
    return parser


def _in_words(hint: Any) -> str:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return " or ".join(map(repr, members))
    if len(Setting(hint, None).types) > 1:
        return " or ".join(dict.fromkeys(map(_in_words, members)))
    if origin is tuple and ... not in members:
        return f"a list of {len(members)}, each {_in_words(members[0])}"
    if origin is not None and origin is not dict and len(members) == 1:
        return f"a list, each {_in_words(members[0])}"
    return _WORDS.get(origin or hint) or f"a {getattr(hint, '__name__', hint)}"
