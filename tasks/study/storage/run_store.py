"""Store each finished run in `runs/`, in a file that is named by a hash of all that the run depends on."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import diffopt

from ...core.storage.atomic_files import write_atomically
from ...core.storage.migrations import FORMAT
from ..planning.fingerprints import Fingerprint
from ..planning.given_objects import for_display
from ..planning.runs import Outcome, Run
from ..running import provenance
from ..running.one_run import Job, failure

_FILES = {"network": ".pt", "checkpoint": ".ckpt"}  # These lie beside a run's file, which holds their digests.
_NAME_LENGTH = 24
_RUN_FORMAT = 3  # The last format that changed what a run finds. It is in each run's name, so raising it trains anew.


def content_of(file: Path, digest: str | None) -> bytes | None:
    """Return a file's content, or None if it is missing or does not have this SHA-256."""
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        return None
    return content if hashlib.sha256(content).hexdigest() == digest else None


def holds_runs(folder: Path) -> bool:
    return any(folder.glob(f"runs/{'[0-9a-f]' * _NAME_LENGTH}.json"))


class RunStore:
    """Returns stored runs and trains missing ones. Files are written atomically, so commands may share a folder."""

    def __init__(self, folder: Path, execute: Callable[[Job], Outcome]) -> None:
        self.folder = folder
        self.execute = execute
        # Each object and module is looked at once, so that a run keeps its name while the command lasts.
        self._fingerprints: dict[int, tuple[Any, Fingerprint]] = {}
        self._source_digest = cache(lambda name: provenance.is_users(name) and provenance.current_digest(name))

    def stored(self, run: Run) -> Outcome | None:
        """Return a run's outcome, or None if its file is missing or damaged, or the user's code has changed since."""
        if (outcome := _current(self.path(run))) is None:
            return None
        is_lost = run.keeps_network and outcome["status"] == "ok" and not self.file(run, outcome, "network")
        return None if is_lost else outcome

    def is_current(self, name: str | None) -> bool:
        """Return whether the run with this file name is stored, and the user's code is still what it was."""
        return _current(self.folder / "runs" / f"{name}.json") is not None

    def outcome(self, run: Run, with_figure: bool = False, with_model: bool = False, retry: bool = True) -> Outcome:
        """Return the stored outcome, or train the run. With `retry`, a run that failed is trained again."""
        outcome = self.stored(run)
        is_settled = outcome is not None and (outcome["status"] == "ok" or not retry)
        return outcome if outcome and is_settled else self.trained(run, with_figure, with_model)

    def trained(self, run: Run, with_figure: bool, with_model: bool) -> Outcome:
        """Train a run, and store and return its outcome."""
        start = self.file(run.start, self.stored(run.start) or {}, "network") if run.start else None
        if run.start and not start:
            return failure("Its pretraining failed")
        job = Job(run, self._modules(run), start, with_figure, with_model)
        outcome = {"version": diffopt.__version__, "config": for_display(run.config), "sources": {}} | self.execute(job)
        for kind in _FILES.keys() & outcome.keys():
            write_atomically(self.path(run).with_suffix(_FILES[kind]), outcome[kind])
            outcome[kind] = hashlib.sha256(outcome[kind]).hexdigest()
        content = outcome | {"format": FORMAT}
        write_atomically(self.path(run), json.dumps(content | {"checksum": _checksum(content)}))
        return outcome

    def file(self, run: Run, outcome: Outcome, kind: str) -> bytes | None:
        """Return the run's "network" or "checkpoint", or None if it is missing or damaged."""
        return content_of(self.path(run).with_suffix(_FILES[kind]), outcome.get(kind))

    def drop_checkpoint(self, run: Run) -> None:
        self.path(run).with_suffix(_FILES["checkpoint"]).unlink(missing_ok=True)

    def path(self, run: Run) -> Path:
        sources = {name: digest for name in self._modules(run) if (digest := self._source_digest(name))}
        start = run.start and self.path(run.start).name
        choices = [run.score[:2], run.select, run.exact, run.threads, run.split, run.keeps_network]
        text = self.identify([_RUN_FORMAT, run.config, choices, start, run.data_digest, sources])
        return self.folder / "runs" / f"{hashlib.sha256(text.encode()).hexdigest()[:_NAME_LENGTH]}.json"

    def identify(self, settings: Any) -> str:
        """Return a text that is equal for equal settings, also if they hold objects."""
        return json.dumps(settings, sort_keys=True, default=lambda value: self._fingerprint(value).digest)

    def _modules(self, run: Run) -> tuple[str, ...]:
        """Return the modules that the configs of a run and of its pretraining refer to."""
        modules = set(provenance.named_modules(run.config))
        json.dumps(run.config, default=lambda value: modules.update(self._fingerprint(value).modules))
        return tuple(sorted({*modules, *(self._modules(run.start) if run.start else ())}))

    def _fingerprint(self, value: Any) -> Fingerprint:
        if id(value) not in self._fingerprints:
            self._fingerprints[id(value)] = value, Fingerprint(value)
        return self._fingerprints[id(value)][1]


def _checksum(content: Outcome) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _current(path: Path) -> Outcome | None:
    outcome = _read(path)
    is_stale = outcome and any(provenance.current_digest(name) != was for name, was in outcome["sources"].items())
    return None if is_stale else outcome


def _read(path: Path) -> Outcome | None:
    try:
        content: Outcome = json.loads(path.read_bytes())
        return content if content.pop("checksum") == _checksum(content) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
