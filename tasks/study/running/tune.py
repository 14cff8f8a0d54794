"""Choose a cell's settings on its validation rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from ...core.settings import merging
from ...core.settings.config_files import Config
from ..planning.hyperparameter_search import Search
from ..planning.runs import Cell, Outcome, Run

_HOLDS_ROWS_OUT = ("data.validation", "data.val_file")


class Trial(NamedTuple):
    """One tuning run. `is_short` tells whether it was shortened by the study's `trial_settings`."""

    settings: Config
    run: Run
    outcome: Outcome
    is_short: bool

    @property
    def score(self) -> float | None:
        return self.outcome.get("metrics", {}).get(self.run.score.name)  # type: ignore[no-any-return]

    @property
    def merit(self) -> float:
        return self.run.score.merit(self.score)


class Tuning(NamedTuple):
    """Every trial, and the best of them. A cell that is not tuned has neither."""

    trials: list[Trial]
    best: Trial | None = None

    @property
    def settings(self) -> Config:
        return self.best.settings if self.best else {}

    @property
    def edges(self) -> list[str]:
        """The settings whose best value is the least or the greatest that was tried, so a better may lie beyond."""
        tried = {name: [trial.settings[name] for trial in self.trials] for name in self.settings}
        return [
            name
            for name, values in tried.items()
            if all(type(value) in (int, float) for value in values)
            and len(set(values)) > 1
            and self.settings[name] in (min(values), max(values))
            and self.settings[name] != 0
            and not (type(self.settings[name]) is int and self.settings[name] == min(values) == 1)  # The least count.
            and not (name == "annealing" and self.settings[name] == 1)
        ]


def finalist_count(cell: Cell) -> int:
    """Return how many of the best short trials are run again at full length, since short ones can mislead."""
    is_shortened = any(name not in _HOLDS_ROWS_OUT for name in merging.flattened(cell.trial_settings))
    return max(2, math.ceil(cell.trials / 2)) if is_shortened and cell.trials > 1 else 0


def trial_run(cell: Cell, settings: Config, is_short: bool = True) -> Run:
    """Return the run that scores these settings on the validation rows."""
    for_trials = merging.flattened(cell.trial_settings)
    kept = (
        cell.trial_settings if is_short else {name: for_trials[name] for name in _HOLDS_ROWS_OUT if name in for_trials}
    )
    return dataclasses.replace(cell.run, split="val").with_settings(kept, settings)


def tune(cell: Cell, outcome_of: Callable[[Run], Outcome]) -> Tuning:
    """Try a cell's settings one after another, and return every trial and the best."""

    def tried(settings: Config, is_short: bool) -> Trial:
        run = trial_run(cell, settings, is_short)
        return Trial(settings, run, outcome_of(run), is_short)

    if not cell.trials:
        return Tuning([])
    search, trials = Search(cell.search, cell.trials, cell.run.fold), list[Trial]()
    while (settings := search.next_settings([trial.merit for trial in trials])) is not None:
        trials.append(tried(settings, is_short=finalist_count(cell) > 0))
    ranked = sorted(trials, key=lambda trial: -trial.merit)
    finalists = [tried(trial.settings, is_short=False) for trial in ranked[: finalist_count(cell)]]
    # If every trial failed, the final run fails the same way and records why.
    best = max([trial for trial in finalists if trial.score is not None] or trials, key=lambda trial: trial.merit)
    return Tuning(trials + finalists, best)
