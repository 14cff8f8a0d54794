"""Find, read and write the YAML files that describe tasks, methods and studies."""

import re
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from diffopt.arguments import suggestion

from ..storage.migrations import upgraded_config

Config = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Reads as YAML 1.2 does: 1e-3 is a number, 2:4 is text, and a repeated key is an error."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and re.fullmatch(r"\d+(:\d+)+", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value} is repeated", key.start_mark)
                seen.add(key.value)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes any text that `_Loader` would read as a number."""


for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
    )


def bundled(kind: str) -> dict[str, Path]:
    """Map the names of the bundled "tasks", "methods", "studies", "boards" or "full-scale" to their files."""
    folder = Path(str(resources.files("diffopt.configs"))) / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def published(name: str) -> Path:
    """Return the file for the published runs of a bundled study, or of a board's data set as BOARD/NAME."""
    return Path(str(resources.files("diffopt.configs"))) / "published" / f"{name}.json.xz"


def locate(name: str | Path, *kinds: str, beside: Path = Path()) -> Path:
    """Return the user's file at this path if there is one, or else the bundled file of this name."""
    if (beside / name).is_file():
        return beside / name
    known = {stem: path for kind in kinds for stem, path in bundled(kind).items()}
    if str(name) not in known:
        raise ValueError(
            f"{name} is neither a file nor one of the bundled {kinds[0]}. {suggestion(str(name), list(known))}"
        )
    return known[str(name)]


def parse(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)


def as_yaml(config: Config) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read(path: Path) -> Config:
    """Read a config file, and upgrade it to the current format."""
    try:
        content = parse(path.read_bytes())
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise ValueError(f"{path}{f', line {mark.line + 1},' if mark else ''} is not valid YAML: {problem}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a mapping of settings")
    return upgraded_config(content, path)


def summary_line(path: Path) -> str:
    """Return the comment on a bundled file's first line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
