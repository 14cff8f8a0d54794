"""Upgrade the config of a task, a method or a study, and the settings in a checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any

from .moved_classes import with_current_paths
from .solvers import name_defaults_of_1
from .translation import upgrade_translation_from_1
from .versions import FORMAT, versions_to_leave


def upgraded_config(config: Mapping[str, Any], what: object) -> dict[str, Any]:
    """Return a copy in the current format, without the key `format`. A config without that key is current."""
    settings: dict[str, Any] = with_current_paths(dict(config))
    for version in versions_to_leave(settings.pop("format", FORMAT), what):
        if version in _UPGRADES:
            _UPGRADES[version](settings)
    return settings


def _from_1(settings: dict[str, Any]) -> None:
    name_defaults_of_1(settings)
    upgrade_translation_from_1(settings)
    if "methods" in settings:  # A study ran one seed of the first fold, unless it said otherwise.
        settings.setdefault("seeds", 1)
        settings.setdefault("folds", None)


def _from_2(settings: dict[str, Any]) -> None:
    if settings.get("pretrain") is not None:  # All seeds of a study began from one network.
        settings.setdefault("shared_pretraining", True)
    if "task" in settings:  # A study took a metric for one to raise, unless its name said otherwise.
        settings.setdefault("higher_is_better", "assume")


_UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_1, 2: _from_2}
