"""Which of the user's own modules, and which versions of installed packages, took part in a run."""

import ast
import importlib.util
import inspect
import platform
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..core.files import digests
from ..core.settings.classes import find_class

_ALWAYS_USED = ("diffopt", "torch", "lightning", "numba", "numpy")
_LOADED_AS: dict[str, tuple[Any, str]] = {}  # For each module of the user's: its import, and its digest at that time.
_IMPORTED_ON_THE_WAY: set[str] = set()


def named_modules(node: Any) -> Iterator[str]:
    """The modules of the classes that a config names, in a fixed order."""
    for key, value in (
        sorted(node.items()) if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        if key in ("class_path", "solver", "loss") and isinstance(value, str):
            module = _module_of(value)
            yield from [module] if module else []
        else:
            yield from named_modules(value)


def other_named_modules(node: Any) -> Iterator[str]:
    """Those of the classes that are given by their bare path, as a network, an optimizer or a callback may be."""
    for key, value in node.items() if isinstance(node, dict) else ():
        if key in ("network", "optimizer", "scheduler", "callbacks", "logger"):
            paths = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
            yield from filter(None, map(_module_of, paths))
        yield from other_named_modules(value)


def _module_of(path: str) -> str | None:
    try:
        return getattr(inspect.getmodule(find_class(path)), "__name__", None)
    except ValueError:  # Plain text, or a short name of Lightning's.
        return None


def file_of(module: str) -> Path | None:
    if module in sys.modules:
        origin = getattr(sys.modules[module], "__file__", None)
    elif "." in module and not is_users(module.partition(".")[0], namespace_counts=True):
        return None  # Looking for it would import an installed package.
    else:
        try:
            origin = getattr(importlib.util.find_spec(module), "origin", None)
        except (ImportError, ValueError, AttributeError):
            return None
    return Path(origin) if origin and Path(origin).is_file() else None


@cache
def _installed_folders() -> tuple[Path, ...]:
    folders = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    ]
    return tuple(Path(folder).resolve() for folder in folders)


def is_users(module: str, namespace_counts: bool = False) -> bool:
    """Whether a module lies outside Python's own and the installed packages. An editable install is the user's."""
    if module.partition(".")[0] in ("diffopt", "__main__", "__mp_main__"):
        return False
    file = file_of(module)
    if file is None:
        return namespace_counts and any(
            Path(folder, module).is_dir() for folder in sys.path if "-packages" not in folder
        )
    is_installed = any(map(file.resolve().is_relative_to, _installed_folders())) or any(
        "-packages" in part for part in file.parts
    )
    return not is_installed


def with_their_imports(modules: Iterable[str]) -> set[str]:
    """These modules, and all that the user's among them import, also inside functions."""
    found, pending = set(), list(modules)
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += [name.rpartition(".")[0]] if "." in name else []
            file = file_of(name) if is_users(name) else None
            pending += _imports(name, file) if file and file.suffix == ".py" else []
    return found


def _imports(module: str, file: Path) -> Iterator[str]:
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # Importing it will say so.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from [origin, *(f"{origin}.{alias.name}" for alias in node.names)]


def current_digest(module: str) -> str | None:
    file = file_of(module)
    return None if file is None else digests([file])[0][1]


def digest_as_loaded(module: str) -> str | None:
    """The digest of the code that runs, which is not the file's if that was edited after its import."""
    spec, digest = getattr(sys.modules.get(module), "__spec__", None), current_digest(module)
    if spec is None or digest is None:
        return digest
    if module not in _LOADED_AS or _LOADED_AS[module][0] is not spec:
        _LOADED_AS[module] = spec, digest
    if _LOADED_AS[module][1] != digest:
        message = f"{module} was edited after it was imported, so its old code ran. Reload it, or restart Python."
        warnings.warn(message, stacklevel=1)
    return _LOADED_AS[module][1]


def record(named: Iterable[str], newly_imported: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The `sources` and `versions` of a run that named some modules, and during which others were first imported."""
    modules = with_their_imports(named)
    # A module that is imported by a computed name shows only in the first run that this process makes.
    _IMPORTED_ON_THE_WAY.update(name for name in newly_imported if name not in modules and is_users(name))
    modules |= _IMPORTED_ON_THE_WAY
    sources = {name: digest_as_loaded(name) for name in sorted(modules) if is_users(name)}
    packages = dict.fromkeys([*_ALWAYS_USED, *sorted({name.partition(".")[0] for name in modules} - sources.keys())])
    versions = {"python": platform.python_version()} | {
        name: version for name in packages if (version := _version(name))
    }
    return {"sources": sources, "versions": versions}


@cache
def _version(package: str) -> str | None:
    if package in sys.stdlib_module_names or package.startswith("_"):
        return None
    try:
        return str(getattr(sys.modules.get(package), "__version__", None) or metadata.version(package))
    except metadata.PackageNotFoundError:
        return None
