"""Read and write `study.json`, which has the results and the list of models of a study's last finished command."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...core.storage.atomic_files import write_atomically
from ...core.storage.migrations import FORMAT, back_up_older_study, copy_study, upgraded_study

Record = dict[str, Any]
"""The metric's `range`, the study's `margin`, a row of `results` for each final run, the kept `models`, and the
`winners`, which name the method to load for each data set. A bundled study also has each data set's `conditions`, and
each method's `papers`."""

_SINCE_FORMAT_3: Record = {"winners": {}, "conditions": {}, "papers": {}}
EMPTY_RECORD: Record = {"range": None, "margin": None, "results": [], "models": []} | _SINCE_FORMAT_3
_NOT_IN_THE_TABLE = ["items", "test_set", "groups", "times", "run", "added"]


def _numbered(labels: list[Any] | None) -> np.ndarray | None:
    """Replace labels by their ranks, which run from 0 with no gaps."""
    return None if labels is None or not len(labels) else np.unique(labels, return_inverse=True)[1]


class Items:
    """Each run's item scores, test set, groups and times. A table keeps them in its `attrs`."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self.of_run = {
            (row["dataset"], row["method"], row["fold"], row["seed"]): (
                np.array(row["items"], float),
                row["test_set"],
                _numbered(row.get("groups")),
                _numbered(row.get("times")),
            )
            for row in rows
        }

    def __deepcopy__(self, _: object) -> "Items":
        return self  # pandas copies `attrs` in every operation.


class _NoRecord(FileNotFoundError):
    """A folder has no record, or a damaged one."""


def read_record(folder: Path) -> Record:
    path = folder / "study.json"
    if not path.is_file():
        raise _NoRecord(f"{folder} is not a study's folder")
    try:
        record: Record = _SINCE_FORMAT_3 | upgraded_study(json.loads(path.read_bytes()), folder)
        return {key: record[key] for key in EMPTY_RECORD}
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise _NoRecord(f"{path} is damaged. Run the study again, which takes up its finished runs.") from error


def holds_record(folder: Path) -> bool:
    try:
        read_record(folder)
    except _NoRecord:
        return False
    return True


def write_record(folder: Path, record: Record) -> None:
    write_atomically(folder / "study.json", json.dumps({"format": FORMAT} | record))


def open_record(folder: Path) -> Record:
    """Read a folder's record before a study runs in it. A missing or damaged record is replaced by an empty one."""
    try:
        record = read_record(folder)
    except _NoRecord:
        write_record(folder, EMPTY_RECORD)
        return EMPTY_RECORD
    back_up_older_study(folder)
    return record


def keep_what_cannot_be_trained_again(folder: Path, rows: list[dict[str, Any]]) -> None:
    """Copy the folder's study to `earlier-N` if `rows` would replace a result whose run is not stored in it."""

    def result(row: dict[str, Any]) -> str:
        return json.dumps([row[key] for key in ("dataset", "method", "fold", "seed", "score")])

    try:
        content = json.loads((folder / "study.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return
    staying = {*map(result, rows)}
    at_risk = [row for row in content["results"] if result(row) not in staying] if content["format"] == FORMAT else []
    if any(not (folder / "runs" / f"{row.get('run')}.json").exists() for row in at_risk):
        backup = next(path for n in itertools.count(1) if not (path := folder / f"earlier-{n}").exists())
        copy_study(folder, backup)
        print(f"This folder held results that were not trained in it. They are kept in {backup}")


def results_of(record: Record) -> pd.DataFrame:
    """Return the table of `results.csv`, with the rest of what `summarise` needs in its `attrs`."""
    results = pd.DataFrame(record["results"]).drop(columns=_NOT_IN_THE_TABLE, errors="ignore")
    if "published" in results:
        results["published"] = results["published"].eq(True)
    results.attrs = {"items": Items(record["results"]), "range": record["range"], "margin": record["margin"]}
    return results
