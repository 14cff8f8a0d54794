"""Describe the data, splits and budget of a study's data set, so that runs from another machine can be compared."""

import json
import math
from collections.abc import Iterator
from typing import Any

import torch

from ...core.data.batches import Batches
from ...core.data.task_data import TaskData
from ...core.settings import merging
from ...core.settings.config_files import Config
from .cells import Selection
from .given_objects import for_display
from .plan import Study
from .runs import Cell, Run

Conditions = dict[str, Any]
"""A data set's `budget` from `budgets_of`, and its `parts` from `sketch_of`."""

_PARTS = ("training", "validation", "test")
_ROUNDING = 1e-5
_OF_THE_METHOD = ("model.solver.", "model.loss.", "softness.", "annealing.")
# These say only where and how a run takes place.
_OF_THE_PLACE = ("data.file.", "data.seed.", "trainer.accelerator.", "trainer.devices.", "trainer.logger.")


def budgets_of(plan: Study, selection: Selection) -> dict[str, tuple[Run, Config]]:
    """For each data set, return the run of a method with no settings, and all that its methods share, by name."""
    trials = {cell.run.dataset: cell.trials for cell in sorted(selection.cells(plan), key=lambda cell: cell.trials)}
    blank: dict[str, list[Cell]] = {}
    for cell in selection.cells(plan.with_methods({"blank": {}}, trials=0), ["blank"]):
        if cell.run.method == "blank":
            blank.setdefault(cell.run.dataset, []).append(cell)
    budgets = {}
    for dataset, by_fold in blank.items():
        run, folds = by_fold[0].run, [cell.run.fold for cell in by_fold]
        shared = {"metric": run.score.name, "select": run.select, "exact": run.exact, "trials": trials[dataset]}
        shared |= {"seeds": by_fold[0].seeds, "folds": folds if len(folds) > 1 else plan.folds}
        shared |= _settings(run.config) | _settings(plan.search, "the search of ")
        shared |= _settings(plan.trial_settings, "the trials' ")
        flags = merging.flattened(selection.settings or {}).items()
        shared |= {f"the flag {name}": str(value) for name, value in flags if f"{name}.".startswith(_OF_THE_METHOD)}
        if run.start is not None:
            shared |= _settings(run.start.config, "the pretraining's ") | {"shared_pretraining": run.shares_start}
        budgets[dataset] = run, json.loads(json.dumps(for_display(shared), default=str))
    return budgets


def _settings(config: Config, title: str = "") -> Config:
    flat = {name: merging.typed(value) for name, value in merging.flattened(config).items()}
    left_out = _OF_THE_METHOD + _OF_THE_PLACE
    return {title + name: value for name, value in flat.items() if not f"{name}.".startswith(left_out)}


def sketch_of(data: TaskData) -> list[dict[str, Any]]:
    """Describe the training, validation and test examples by a few sums.

    A hash would not do, since scaled or generated numbers round differently on another machine.
    """
    return [{"examples": len(part[0]), "sums": _sums(data.in_order(part))} for part in data.splits[:3]]


def _sums(batches: Batches) -> list[list[float]]:
    """Return each tensor's sum of squares, and a sum whose weights make it depend on the order of the entries."""
    totals: dict[int, list[float]] = {}
    for number, batch in enumerate(batches):
        for place, tensor in enumerate(batch):
            values, own = tensor.double().flatten().nan_to_num(0, 0, 0), totals.setdefault(place, [0.0, 0.0])
            own[0] += float(values @ values)
            own[1] += float(values @ (torch.arange(len(values), dtype=values.dtype) + number / 7).cos())
    return list(totals.values())


def differences(here: Conditions, published: Conditions) -> list[str]:
    """Say what differs between two sets of conditions. The list is empty if their runs can be compared."""
    ours, theirs = here["budget"], published["budget"]
    settings = [
        f"{name} is {ours.get(name, 'not set')} here and {theirs.get(name, 'not set')} there"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]
    return [*settings, *_data_differences(here["parts"], published["parts"])]


def _data_differences(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> Iterator[str]:
    counts = [[part["examples"] for part in parts] for parts in (ours, theirs)]
    if sum(counts[0]) != sum(counts[1]):
        yield f"the data has {sum(counts[0]):,} examples here and {sum(counts[1]):,} there"
    elif counts[0] != counts[1]:
        yield f"the split into training, validation and test is {counts[0]} here and {counts[1]} there"
    elif changed := [name for name, *parts in zip(_PARTS, ours, theirs, strict=True) if not _agree(*parts)]:
        squares = (sum(each[0] for part in parts for each in part["sums"]) for parts in (ours, theirs))
        is_same_data = len(changed) > 1 and math.isclose(*squares, rel_tol=_ROUNDING**2)
        cause = "the examples are split otherwise, in" if is_same_data else "the examples or their order differ in"
        yield f"{cause} the {' and the '.join(changed)} set"


def _agree(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return len(ours["sums"]) == len(theirs["sums"]) and all(
        math.isclose(squares, other_squares, rel_tol=_ROUNDING) and abs(total - other) <= _ROUNDING * squares**0.5
        for (squares, total), (other_squares, other) in zip(ours["sums"], theirs["sums"], strict=True)
    )
