"""Objects as plain data, in LightningCLI's form `{"class_path": ..., "init_args": {...}}`, and back."""

import dataclasses
import difflib
import importlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

Spec = dict[str, Any]

_SHORT_NAME_MODULES = (
    "diffopt.solvers",
    "diffopt.losses",
    "diffopt.tasks.baselines",
    "diffopt.tasks",
    "lightning.pytorch.callbacks",
)


def suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def find_class(path: str) -> Callable[..., Any]:
    """A class by its dotted path. Solvers, losses and callbacks need only their name."""
    module_name, _, name = path.rpartition(".")
    try:
        modules = [importlib.import_module(each) for each in ([module_name] if module_name else _SHORT_NAME_MODULES)]
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import {path}: {error}") from error
    for module in modules:
        if hasattr(module, name):
            found: Callable[..., Any] = getattr(module, name)
            return found
    known = [each for module in modules[:4] for each in getattr(module, "__all__", dir(module))]
    raise ValueError(f"There is no class {path}. {suggestion(name, known)}")


def as_spec(value: str | Mapping[str, Any]) -> Spec:
    if isinstance(value, str):
        return {"class_path": value, "init_args": {}}
    if not isinstance(value, Mapping) or "class_path" not in value:
        raise ValueError(f"Expected a class name, or a mapping with class_path and init_args; got {value!r}")
    # A flag such as --model.loss.k=5 lands beside class_path.
    flags = {name: each for name, each in value.items() if name not in ("class_path", "init_args")}
    return {"class_path": value["class_path"], "init_args": dict(value.get("init_args") or {}) | flags}


def build(value: str | Mapping[str, Any], **offered: Any) -> Any:
    """Make the object that a spec describes. `offered` arguments are passed if the class takes them."""
    spec = as_spec(value)
    kind, arguments = find_class(spec["class_path"]), spec["init_args"]
    parameters = inspect.signature(kind).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in arguments.keys() - parameters.keys():
            raise ValueError(f"{spec['class_path']} has no setting {name}. {suggestion(name, list(parameters))}")
    # A loss is built by its task, which has the solver to give it.
    built = {
        name: build(a) if name != "loss" and isinstance(a, dict) and "class_path" in a else a
        for name, a in arguments.items()
    }
    return kind(**{name: each for name, each in offered.items() if name in parameters} | built)


def class_path(kind: Callable[..., Any]) -> str:
    """The shortest public path of a class, which outlives moves between files."""
    parts = kind.__module__.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if getattr(importlib.import_module(package), kind.__name__, None) is kind:
            return f"{package}.{kind.__name__}"
    return f"{kind.__module__}.{kind.__qualname__}"


def describe(instance: Any) -> Spec | None:
    """The spec of an object that keeps each constructor argument as an attribute of that name, or else None."""
    try:
        names = inspect.signature(type(instance)).parameters
        return {"class_path": class_path(type(instance)), "init_args": {n: plain(getattr(instance, n)) for n in names}}
    except (AttributeError, TypeError, ValueError):
        return None


def plain(value: Any) -> Any:
    """A setting as data that JSON and `torch.load(weights_only=True)` accept."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value))
    if hasattr(value, "tolist"):
        return value.tolist()
    spec = describe(value)
    if spec is None:
        raise TypeError(f"{value!r} cannot be stored as plain data")
    return spec
