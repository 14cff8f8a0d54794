"""A study's folder: one file for each finished run, named by all that the run depends on."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diffopt

from ..config import check_format
from ..files import digests, write_atomically
from ..specs import build, find_class
from .plan import Run
from .run import Outcome
from .workers import Execute

STUDY_FORMAT = 1
# Raise this only in a release that corrects wrong scores: every stored run is then trained again.
_SCORES_VALID_SINCE = "0.1.0"


def stamp(folder: Path) -> None:
    path = folder / "study.json"
    check_format((_read(path) or {}).get("format", STUDY_FORMAT), STUDY_FORMAT, folder)
    write_atomically(path, json.dumps({"format": STUDY_FORMAT}))


class Store:
    """Safe to share between processes and commands, since files appear whole and equal names mean equal runs."""

    def __init__(self, folder: Path, execute: Execute) -> None:
        self.folder = folder
        self.execute = execute

    def finished(self, run: Run) -> Outcome | None:
        """A failed run is tried again: its cause may have been the machine's."""
        outcome = _read(self._path(run))
        is_whole = not run.keeps_network or self._path(run).with_suffix(".pt").exists()
        return outcome if outcome and outcome.get("status") == "ok" and is_whole else None

    def outcome(self, run: Run, with_figure: bool = False) -> Outcome:
        """The stored outcome, or else a new one, which is stored."""
        outcome, path = self.finished(run), self._path(run)
        if outcome is None:
            if run.start is not None and self.finished(run.start) is None:
                return {"status": "failed", "error": "Its pretraining failed", "seconds": 0.0, "warnings": []}
            start = None if run.start is None else self._path(run.start).with_suffix(".pt").read_bytes()
            outcome = {"format": STUDY_FORMAT, "version": diffopt.__version__, "config": run.config}
            outcome |= self.execute(run, with_figure, start)
            if "network" in outcome:
                write_atomically(path.with_suffix(".pt"), outcome.pop("network"))
            write_atomically(path, json.dumps(outcome))
        return outcome

    def _path(self, run: Run) -> Path:
        files = [*build(run.config["data"]).users_files(), *_source_files(run.config)]
        inputs = [f"{file.parent.name}/{file.name}:{digest}" for file, digest in digests(files)]
        start = None if run.start is None else self._path(run.start).name
        identity = [_SCORES_VALID_SINCE, run.config, run.select, run.threads, run.split, start, inputs]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return self.folder / "runs" / f"{digest[:24]}.json"


def _read(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def _source_files(node: Any) -> Iterator[Path]:
    """Of the user's own classes that a config names."""
    for key, value in (
        sorted(node.items()) if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        if key in ("class_path", "solver", "loss") and isinstance(value, str):
            module = inspect.getmodule(find_class(value))
            if module and not module.__name__.startswith(("diffopt.", "lightning.")) and hasattr(module, "__file__"):
                yield Path(str(module.__file__))
        else:
            yield from _source_files(value)
