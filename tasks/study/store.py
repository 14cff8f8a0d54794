"""A study's folder: one file for each finished run, named by all that the run depends on."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffopt

from ..core.assembly import build_data
from ..core.data import TaskData
from ..core.files import digests, write_atomically
from ..core.migrations import FORMAT
from ..core.settings import layers
from ..core.settings.classes import find_class
from ..core.settings.objects import is_spec
from . import models, provenance
from .fingerprints import Fingerprint
from .given_objects import for_display
from .runs import Outcome, Run
from .training import Job, failure

_FIRST_RELEASE = "0.1.0"  # Part of every run's name. A task's `corrections` are what makes stored runs stale.


class Store:
    """Safe to share between processes and commands, since files appear whole and equal names mean equal runs."""

    def __init__(self, folder: Path, execute: Callable[[Job], Outcome]) -> None:
        self.folder = folder
        self.execute = execute
        # Each object is looked at once, before any run in this process can change it.
        self._fingerprints: dict[int, tuple[Any, Fingerprint]] = {}
        self._data_corrections: dict[str, list[str]] = {}

    def finished(self, run: Run) -> Outcome | None:
        """None if the run failed, as its cause may have been the machine's, or if the user's code has changed."""
        path = self.path(run)
        outcome = _read(path)
        if not outcome or outcome.get("status") != "ok" or (run.keeps_network and not path.with_suffix(".pt").exists()):
            return None
        is_current = all(provenance.current_digest(name) == was for name, was in outcome.get("sources", {}).items())
        return outcome if is_current else None

    def outcome(self, run: Run, with_figure: bool = False, with_model: bool = False, again: bool = False) -> Outcome:
        """The stored outcome, or else a new one, which is stored. `again` trains in any case."""
        outcome = None if again else self.finished(run)
        if outcome is not None:
            return outcome
        start = None if run.start is None else self.path(run.start).with_suffix(".pt")
        if start is not None and not start.exists():
            return failure("Its pretraining failed")
        job = Job(run, self.modules(run), None if start is None else start.read_bytes(), with_figure, with_model)
        outcome = {"format": FORMAT, "version": diffopt.__version__, "config": for_display(run.config)}
        outcome |= self.execute(job)
        path = self.path(run)
        if "network" in outcome:
            write_atomically(path.with_suffix(".pt"), outcome.pop("network"))
        elif run.keeps_network:
            path.with_suffix(".pt").unlink(missing_ok=True)
        if "checkpoint" in outcome:
            models.save(self.folder, run, path.stem, outcome.pop("checkpoint"), outcome.pop("log"))
        write_atomically(path, json.dumps(outcome))
        return outcome

    def modules(self, run: Run) -> tuple[str, ...]:
        """The modules that a run's config refers to, and those that its pretraining's does."""
        modules = {*provenance.named_modules(run.config), *provenance.other_named_modules(run.config)}
        json.dumps(run.config, default=lambda value: modules.update(self._fingerprint(value).modules))
        return tuple(sorted({*modules, *(self.modules(run.start) if run.start else ())}))

    def path(self, run: Run) -> Path:
        """Release 0.1.0 counted installed packages among the user's files. Its runs are still found."""
        named = [
            name for name in provenance.named_modules(run.config) if not name.startswith(("diffopt.", "lightning."))
        ]
        own = [name for name in named if provenance.is_users(name)]
        if own != named and (released := self._path(run, named)).exists():
            return released
        return self._path(run, own)

    def _path(self, run: Run, modules: list[str]) -> Path:
        data = build_data(run.config) if run.data_takes_seed else None
        data_files = [] if data is None else data.users_files()
        files = [*data_files, *filter(None, map(provenance.file_of, modules))]
        inputs = [f"{file.parent.name}/{file.name}:{digest}" for file, digest in digests(files)]
        start = None if run.start is None else self.path(run.start).name
        identity = [
            _FIRST_RELEASE,
            run.config,
            run.select,
            run.threads,
            run.split,
            start,
            inputs,
            *_also_depends_on(run),
        ]
        identity += self._corrections_of(data, run) if data is not None and data_files else []
        text = json.dumps(identity, sort_keys=True, default=lambda value: self._fingerprint(value).digest)
        return self.folder / "runs" / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"

    def _corrections_of(self, data: TaskData, run: Run) -> list[str]:
        """These take reading the file, which is done once for all seeds and methods."""
        key = repr(for_display(layers.overridden(run.config, {"data.seed": 0})["data"]))
        if key not in self._data_corrections:
            self._data_corrections[key] = data.corrections()
        return self._data_corrections[key]

    def _fingerprint(self, value: Any) -> Fingerprint:
        if id(value) not in self._fingerprints:
            self._fingerprints[id(value)] = value, Fingerprint(value)
        return self._fingerprints[id(value)][1]


def _also_depends_on(run: Run) -> list[Any]:
    """Empty for every run of release 0.1.0 whose scores still hold, so that those keep their names."""
    model = run.config["model"]
    kind = find_class(model["class_path"]) if is_spec(model) else type(model)
    corrections: list[str] = getattr(kind, "corrections", lambda config: [])(run.config)
    trainer = run.config.get("trainer") or {}
    is_scaled = str(trainer.get("precision")).startswith("16") or trainer.get("accumulate_grad_batches", 1) != 1
    if is_scaled and any(name in str(for_display(model)) for name in ("Blackbox", "IMLE")):
        corrections = [*corrections, "the step ignores the loss's scale"]
    is_usual_score = run.score[:2] == (getattr(kind, "headline", None), getattr(kind, "higher_is_better", None))
    return [*corrections, *([] if is_usual_score else run.score[:2])]


def _read(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return content if isinstance(content, dict) else None
