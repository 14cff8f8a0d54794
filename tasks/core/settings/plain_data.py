"""Turn objects into plain data, which JSON, YAML and `torch.load(weights_only=True)` accept."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Self

from torch import nn

from diffopt.arguments import EMPTY, signature_of
from diffopt.solvers import DifferentiableSolver

from .building import Spec, as_spec, is_spec
from .classes import class_path, find_class, is_importable

_SCALARS = (bool, int, float, str, type(None))


class NotPlainData(ValueError):
    """A value can be stored only by pickling it."""


class RemembersArguments:
    """Records the constructor's arguments, so that they can be stored even if they are not kept as attributes."""

    given_arguments: dict[str, Any]

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        instance = super().__new__(cls)
        names = signature_of(cls).parameters
        instance.given_arguments = dict(zip(names, positional, strict=False)) | named
        return instance


def stored_arguments(instance: Any, as_given: tuple[str, ...] = ()) -> tuple[dict[str, Any], list[str]]:
    """Return an object's constructor arguments as plain data, and the names of those that cannot be stored.

    Each is read from the attribute of its name. Failing that, or if it is listed in `as_given`, it is what was passed.
    """
    given, stored, lost = getattr(instance, "given_arguments", None), {}, []
    settings = signature_of(instance.__class__).parameters
    for name in dict.fromkeys([*settings, *(given or ())]):
        candidates = [given[name]] if given and name in given else []
        if given is not None and not candidates and settings[name].is_inherited:
            continue  # A base class's argument, which this class may well set itself.
        if name not in as_given and hasattr(instance, name):
            candidates.insert(0, getattr(instance, name))
        elif name == "epsilon" and isinstance(instance, DifferentiableSolver):
            candidates.append(None)  # A solver that was given None has no such attribute.
        for candidate in candidates:
            with suppress(NotPlainData):
                stored[name] = as_plain_data(candidate)
                break
        else:
            if given is None or name in given:
                lost.append(name)
    return stored, lost


def describe(instance: Any) -> Spec | None:
    """Return a spec that rebuilds this object, or None if an argument is unknown or is not plain data."""
    if instance is None or _has_own_weights(instance):
        return None
    arguments, lost = stored_arguments(instance)
    return None if lost else {"class_path": class_path(type(instance)), "init_args": arguments}


def _has_own_weights(instance: Any) -> bool:
    """Return whether this is a user's network, whose attributes do not tell how it was built."""
    is_ours = any(kind.__module__.startswith("diffopt.") for kind in type(instance).__mro__)
    return isinstance(instance, nn.Module) and not is_ours and next(instance.parameters(), None) is not None


def is_plain_data(value: Any) -> bool:
    if isinstance(value, dict) or type(value) in (list, tuple):
        return all(map(is_plain_data, value.values() if isinstance(value, dict) else value))
    return type(value) in _SCALARS


def as_plain_data(value: Any) -> Any:
    """Convert a value to scalars, lists and dicts, or raise `NotPlainData`."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | range):
        return [as_plain_data(each) for each in value]
    if isinstance(value, Mapping):
        return {name: as_plain_data(each) for name, each in value.items()}
    if isinstance(value, functools.partial) and not value.args:
        return {"class_path": as_plain_data(value.func), "init_args": as_plain_data(value.keywords)}
    if inspect.isclass(value) or inspect.isroutine(value):
        if is_importable(value):
            return class_path(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = as_plain_data(dataclasses.asdict(value))
        has_base = type(value).__bases__ != (object,)  # The type of its setting then does not tell its class.
        return {"class_path": as_plain_data(type(value)), "init_args": fields} if has_base else fields
    elif hasattr(value, "get_params"):  # A scikit-learn estimator. Its defaults may be gone in a later version.
        usual = {name: repr(each.default) for name, each in signature_of(type(value)).parameters.items()}
        given = {name: each for name, each in value.get_params(deep=False).items() if repr(each) != usual.get(name)}
        return {"class_path": as_plain_data(type(value)), "init_args": as_plain_data(given)}
    elif hasattr(value, "tolist"):
        return value.tolist()
    elif isinstance(value, nn.Module) and not isinstance(value, nn.Sequential) and (spec := describe(value)):
        return spec
    raise NotPlainData(f"{value!r} cannot be stored as plain data")


def with_defaults(value: Any) -> Any:
    """Return a spec with its class's full path, and with every default that is plain data filled in."""
    spec = as_spec(value)
    kind, arguments = find_class(spec["class_path"]), {}
    for name, setting in signature_of(kind).parameters.items():
        if setting.default is not EMPTY and (not setting.is_inherited or name in spec["init_args"]):
            with suppress(NotPlainData):
                arguments[name] = as_plain_data(setting.default)
    for name, given in spec["init_args"].items():
        are_mappings = all(isinstance(each, dict) and not is_spec(each) for each in (arguments.get(name), given))
        is_solver = name == "solver" and (is_spec(given) or isinstance(given, str))
        arguments[name] = with_defaults(given) if is_solver else arguments[name] | given if are_mappings else given
    return {"class_path": class_path(kind), "init_args": arguments}
