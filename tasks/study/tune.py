"""Choose a cell's settings on its validation rows."""

import dataclasses
import itertools
from typing import Any, Literal, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ..core.settings.files import Config
from .runs import Cell, Outcome, Run
from .store import Store


class Tuning(NamedTuple):
    """The best settings found, every trial's outcome, and the best trial's score if any succeeded."""

    best: Config
    trials: list[tuple[Run, Outcome]]
    score: float | None = None


def corners(cell: Cell) -> list[Config]:
    """Points of the search space that between them have every listed choice and both ends of every range."""
    ends = {}
    for name, space in cell.search.items() if cell.trials else ():
        _distribution(name, space)
        ends[name] = space if isinstance(space, list) else [space["low"], space["high"]]
    count = max(map(len, ends.values()), default=1)
    return [{name: values[min(place, len(values) - 1)] for name, values in ends.items()} for place in range(count)]


def _distribution(name: str, space: Any) -> BaseDistribution:
    """A list is a choice. A mapping has `low`, `high` and perhaps `log`; whole bounds give whole numbers."""
    if isinstance(space, list) and space:
        return CategoricalDistribution(range(len(space)))
    if not isinstance(space, dict) or not {"low", "high"} <= space.keys() <= {"low", "high", "log"}:
        raise ValueError(f"The search space of {name} must be a list, or have low, high and perhaps log; got {space!r}")
    whole = isinstance(space["low"], int) and isinstance(space["high"], int)
    return (IntDistribution if whole else FloatDistribution)(**space)


class _Search:
    """The sampler is seeded and trials are stored, so a resumed search repeats itself."""

    def __init__(self, cell: Cell) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(n_startup_trials=max(3, cell.trials // 2), seed=cell.run.fold)
        direction: Literal["maximize", "minimize"] = "maximize" if cell.run.score.higher_is_better else "minimize"
        self.cell, self.study = cell, optuna.create_study(sampler=sampler, direction=direction)
        self.spaces = {name: _distribution(name, space) for name, space in cell.search.items()}
        if cell.tries_all:
            for places in itertools.product(*(range(len(space)) for space in cell.search.values())):
                self.study.enqueue_trial(dict(zip(cell.search, places, strict=True)))

    def ask(self) -> tuple[optuna.Trial, Run]:
        trial, run = self.study.ask(self.spaces), dataclasses.replace(self.cell.run, split="val")
        return trial, run.with_settings(self.cell.trial_settings, self.settings(trial))

    def settings(self, trial: optuna.Trial | optuna.trial.FrozenTrial) -> Config:
        given = self.cell.search
        return {
            name: given[name][value] if isinstance(given[name], list) else value for name, value in trial.params.items()
        }


def first_run(cell: Cell) -> Run:
    """The first that is trained for this cell."""
    return _Search(cell).ask()[1] if cell.trials else cell.run


def tune(cell: Cell, store: Store) -> Tuning:
    search, trials = _Search(cell), []
    for _ in range(cell.trials):
        trial, run = search.ask()
        outcome = store.outcome(run)
        trials.append((run, outcome))
        if outcome["status"] == "ok":
            search.study.tell(trial, outcome["metrics"][run.score.name])
        else:
            search.study.tell(trial, state=optuna.trial.TrialState.FAIL)
    # If every trial failed, the final run fails the same way and records why.
    tried = search.study.trials
    best = search.study.best_trial if any(trial.value is not None for trial in tried) else tried[0]
    return Tuning(search.settings(best), trials, best.value)
