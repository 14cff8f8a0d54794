"""Upgrades of study folders. Their models' configs and checkpoints are upgraded as those are read."""

import json
from collections.abc import Callable
from pathlib import Path

from ..files import write_atomically
from .versions import FORMAT, versions_to_leave


def upgrade_study(folder: Path) -> None:
    """Bring a folder to today's format, or mark a new one. An upgrade that was broken off is run again."""
    stamp = folder / "study.json"
    try:
        found = json.loads(stamp.read_bytes())["format"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        found = FORMAT
    for version in versions_to_leave(found, folder):
        _UPGRADES[version](folder)
    write_atomically(stamp, json.dumps({"format": FORMAT}))


def _from_1(folder: Path) -> None:
    """Nothing in the folder changed."""


_UPGRADES: dict[int, Callable[[Path], None]] = {1: _from_1}
