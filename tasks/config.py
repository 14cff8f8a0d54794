"""Find, read and override the YAML files that describe tasks, methods and studies."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from .specs import as_spec, suggestion

CONFIG_FORMAT = 1
SECTIONS = ("model", "data", "trainer", "softness")

Config = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 and LightningCLI do."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def bundled(kind: str) -> dict[str, Path]:
    """The bundled "tasks", "methods", "studies" or "full-scale" studies, by name."""
    folder = Path(str(resources.files("diffopt.configs"))) / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def locate(name: str | Path, *kinds: str, beside: Path = Path()) -> Path:
    """A file of the user's if there is one at this path, or else the bundled one of this name."""
    if (beside / name).is_file():
        return beside / name
    known = {stem: path for kind in kinds for stem, path in bundled(kind).items()}
    if str(name) not in known:
        raise ValueError(
            f"{name} is neither a file nor one of the bundled {kinds[0]}. {suggestion(str(name), list(known))}"
        )
    return known[str(name)]


def check_format(found: Any, newest: int, what: object) -> None:
    if not isinstance(found, int) or found > newest:
        raise ValueError(f"{what} has format {found}, and this diffopt reads up to format {newest}; upgrade diffopt")


def read(path: Path) -> Config:
    try:
        with path.open("rb") as stream:
            content = yaml.load(stream, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a mapping of settings")
    check_format(content.pop("format", CONFIG_FORMAT), CONFIG_FORMAT, path)
    return content


def from_flags(flags: Sequence[str]) -> Config:
    """Settings from flags such as `--data.labels=3` or `--data.labels 3`."""
    settings, remaining = {}, iter(flags)
    for flag in remaining:
        name, equals, value = flag.removeprefix("--").partition("=")
        if not flag.startswith("--") or name.partition(".")[0] not in SECTIONS:
            raise ValueError(f"Unknown argument {flag}. A setting starts with --model., --data. or --trainer.")
        try:
            settings[name] = yaml.load(value if equals else next(remaining, ""), _Loader)
        except yaml.YAMLError as error:
            raise ValueError(f"The value of --{name} is not valid YAML") from error
    return settings


def summary_line(path: Path) -> str:
    """The comment on a bundled file's first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


def overridden(config: Config, settings: Mapping[str, Any]) -> Config:
    """Apply settings named as on the command line, such as `data.batch_size`. `model.` may be left out."""
    config = copy.deepcopy(config)
    for name, value in settings.items():
        _assign(config, _keys(name), copy.deepcopy(value))
    return config


def without(settings: Mapping[str, Any], names: Iterable[str]) -> Config:
    """The settings that none of these names refers to, however either is spelled."""
    taken = [_keys(name) for name in names]
    return {name: value for name, value in settings.items() if _keys(name) not in taken}


def _keys(name: str) -> list[str]:
    keys = [key for key in name.split(".") if key != "init_args"]
    return keys if keys[0] in SECTIONS else ["model", *keys]


def _assign(node: Config, keys: list[str], value: Any) -> None:
    if "class_path" in node:
        node = node.setdefault("init_args", {})
    key, *rest = keys
    if not rest and (not isinstance(value, dict) or "class_path" in value):
        node[key] = value
        return
    child = node.get(key) or {}
    node[key] = child = as_spec(child) if isinstance(child, str) else child
    if rest:
        _assign(child, rest, value)
    else:
        for name, each in value.get("init_args", value).items():
            _assign(child, name.split("."), each)
