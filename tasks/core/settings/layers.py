"""Lay settings over a config. They are named as flags are, such as `data.batch_size`, and `model.` may be left out."""

import copy
import inspect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from diffopt.arguments import ArgumentTypeError, suggestion

from . import files
from .classes import find_class, signature
from .files import Config
from .objects import as_spec, checked, is_spec

SECTIONS = ("model", "data", "trainer", "softness")
_OTHER_KEYS = ("seed_everything", "metric", "higher_is_better", "range", "ckpt_path", "output", "verbose")


class FlagText(str):
    """A flag's value that YAML reads as a number or a truth value. It stays text if the setting takes only text."""


def typed(value: Any) -> Any:
    """A flag's number or truth value as such."""
    return files.parse(str(value)) if isinstance(value, FlagText) else value


def from_flags(flags: Sequence[str]) -> list[tuple[str, Any]]:
    """Settings, in order, from flags such as `--data.labels=3` or `--data.labels 3`."""
    settings, remaining = [], iter(flags)
    for flag in remaining:
        name, equals, text = flag.removeprefix("--").partition("=")
        section = name.partition(".")[0]
        if not flag.startswith("--") or section not in SECTIONS:
            advice = "A setting starts with --model., --data. or --trainer."
            raise ValueError(f"Unknown argument {flag}. {advice}")
        given = text if equals else next(remaining, None)
        if given is None:
            raise ValueError(f"--{name} needs a value")
        settings.append((name, _section_from_flag(name, given) if name in SECTIONS[:3] else _value_of_flag(given)))
    return settings


def _value_of_flag(text: str) -> Any:
    try:
        value = files.parse(text)
    except yaml.YAMLError:
        return text
    if isinstance(value, list | dict) or (value is None and text.strip() in ("null", "~")):
        return value
    return FlagText(text) if isinstance(value, int | float) else value if isinstance(value, str) and value else text


def _section_from_flag(section: str, text: str) -> Any:
    """A whole section is given as a class, as a mapping, or as a YAML file of its own."""
    if Path(text).suffix in (".yaml", ".yml", ".json"):
        return files.read(Path(text))
    value = _value_of_flag(text)
    if isinstance(value, str) and (Path(text).exists() or not text.rpartition(".")[2][:1].isupper()):
        remedy = f"For a file of your own, write --data.file={text}" if section == "data" else "Give a class's path"
        raise ValueError(f"--{section} takes a class or a YAML file, not {text}. {remedy}")
    return as_spec(value) if isinstance(value, str) else value


def merged(config: Config, content: Mapping[str, Any], origin: object, keep_arguments: bool = False) -> Config:
    """Lay a whole config, such as a file's content, over another."""
    for key in content:
        if key not in (*SECTIONS, *_OTHER_KEYS):
            raise ValueError(f"{origin} has the unknown key {key}. {suggestion(str(key), (*SECTIONS, *_OTHER_KEYS))}")
    sections = {key: value for key, value in content.items() if key in SECTIONS}
    return overridden(config, sections, keep_arguments) | {k: v for k, v in content.items() if k not in SECTIONS}


def overridden(config: Config, settings: Mapping[str, Any], keep_arguments: bool = False) -> Config:
    """A copy of the config with these settings. Their order does not matter: `solver` comes before `solver.epsilon`.

    Args:
        config: What is there already.
        settings: By name. A name that ends in + appends to a list.
        keep_arguments: Whether a new class keeps those of the old one's arguments that it can take.
    """
    paths = {name: path_of(name) for name in settings}
    for name, path in paths.items():
        first = next(other for other in paths if paths[other] == path)
        if first != name:
            raise ValueError(f"{first} and {name} are the same setting; give it once")
    config = dict(_copied(config))
    for name in sorted(settings, key=lambda name: len(paths[name])):
        _assign(config, paths[name], _copied(settings[name]), name, keep_arguments)
    return config


def without(settings: Mapping[str, Any], names: Iterable[str]) -> Config:
    """The settings that none of these names refers to, however either is spelled."""
    taken = [path_of(name) for name in names]
    return {name: value for name, value in settings.items() if path_of(name) not in taken}


def flattened(settings: Mapping[str, Any]) -> Config:
    """Every single value in these settings, by its full name."""
    flat: Config = {}
    for name, value in settings.items():
        full = ".".join(path_of(name))
        if isinstance(value, dict) and value:
            flat |= flattened({f"{full}.{key}": each for key, each in value.items()})
        else:
            flat[full] = value
    return flat


def path_of(name: str) -> list[str]:
    keys = [key for key in str(name).split(".") if key not in ("init_args", "dict_kwargs")]
    return keys if keys[0] in SECTIONS else ["model", *keys]


def _copied(value: Any) -> Any:
    """Containers are copied. The user's objects, which may be large, are not."""
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    return [_copied(each) for each in value] if isinstance(value, list) else value


def _assign(node: Any, keys: list[str], value: Any, name: str, keep_arguments: bool) -> None:
    owner = node.get("class_path")
    node = node.setdefault("init_args", {}) if owner else node
    key, *rest = keys
    if rest == ["class_path"]:
        rest, value = [], as_spec(value, name)
    if isinstance(value, FlagText) and not rest:
        value = str(value) if _takes_only_text(owner, key) else typed(value)

    if key.endswith("+"):
        present = node.get(key[:-1]) or []
        node[key[:-1]] = _as_list(present) + _as_list(value)
    elif not rest and (not isinstance(value, dict) or is_spec(value)):
        # A task builds its loss itself, and a loss's arguments never carried over.
        node[key] = _with_kept_arguments(node.get(key), value) if keep_arguments and key != "loss" else value
    else:
        inner = {".".join(rest): value} if rest else {**value.pop("init_args", {}), **value}
        for inner_name in sorted(inner, key=lambda each: str(each).count(".")):
            inner_keys = [each for each in str(inner_name).split(".") if each != "init_args"]
            _assign_inside(node, key, inner_keys, inner[inner_name], name, keep_arguments)
        node.setdefault(key, {})


def _assign_inside(node: Any, key: Any, keys: list[str], value: Any, name: str, keep_arguments: bool) -> None:
    child = node[key] if isinstance(node, list) else node.get(key)
    if isinstance(child, list) and child:  # As in LightningCLI, this means the entry that was added last.
        _assign_inside(child, -1, keys, value, name, keep_arguments)
    elif not child or isinstance(child, dict | str) or inspect.isclass(child):
        node[key] = child if isinstance(child, dict) else as_spec(child) if child else {}
        _assign(node[key], keys, value, name, keep_arguments)
    elif len(keys) == 1 and hasattr(child, keys[0]):
        node[key] = copy.deepcopy(child)
        setattr(node[key], keys[0], typed(value))
    else:
        raise ValueError(f"{name} cannot be set, since {key} is {child!r}")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _takes_only_text(owner: Any, key: str) -> bool:
    setting = signature(find_class(owner)).settings.get(key) if owner and "." in str(owner) else None
    return setting is not None and set(setting.types) <= {str, type(None)}


def _with_kept_arguments(old: Any, new: Any) -> Any:
    if not is_spec(old) or not (is_spec(new) or isinstance(new, str)):
        return new
    try:
        settings = signature(find_class(as_spec(new)["class_path"])).settings
    except ValueError:  # Building it will say what is wrong, or will find it among the subclasses.
        return new
    kept = {}
    for key, value in as_spec(old)["init_args"].items():
        try:
            if key in settings and not isinstance(value, dict):
                checked(value, settings[key], key)
        except (ValueError, ArgumentTypeError):
            continue
        if key in settings:
            kept[key] = value
    spec = {"class_path": as_spec(new)["class_path"], "init_args": kept}
    for key, value in as_spec(new)["init_args"].items():
        _assign(spec, [key], value, key, keep_arguments=True)
    return spec
