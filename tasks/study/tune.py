"""Choose a cell's settings on its validation rows."""

import dataclasses
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ..config import Config
from ..specs import find_class
from .plan import Cell, Run
from .run import Outcome
from .store import Store


class Tuning(NamedTuple):
    """The best settings found, and every trial's outcome."""

    best: Config
    trials: list[tuple[Run, Outcome]]


def first_corner(cell: Cell) -> Config:
    """One point of the search space, to check the settings' names with."""
    spaces = {name: _distribution(name, space) for name, space in cell.search.items() if cell.trials}
    return {
        name: cell.search[name][0] if isinstance(cell.search[name], list) else cell.search[name]["low"]
        for name in spaces
    }


def _distribution(name: str, space: Any) -> BaseDistribution:
    """A list is a choice. A mapping has `low`, `high` and perhaps `log`; whole bounds give whole numbers."""
    if isinstance(space, list) and space:
        return CategoricalDistribution(range(len(space)))
    if not isinstance(space, dict) or not {"low", "high"} <= space.keys() <= {"low", "high", "log"}:
        raise ValueError(f"The search space of {name} must be a list, or have low, high and perhaps log; got {space!r}")
    whole = isinstance(space["low"], int) and isinstance(space["high"], int)
    return (IntDistribution if whole else FloatDistribution)(**space)


def tune(cell: Cell, store: Store) -> Tuning:
    """The sampler is seeded and trials are stored, so a resumed search repeats itself."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    task: Any = find_class(cell.run.config["model"]["class_path"])
    sampler = optuna.samplers.TPESampler(n_startup_trials=max(3, cell.trials // 2), seed=cell.run.fold)
    search = optuna.create_study(sampler=sampler, direction="maximize" if task.higher_is_better else "minimize")
    spaces = {name: _distribution(name, space) for name, space in cell.search.items()}
    run = dataclasses.replace(cell.run, split="val").with_settings(cell.trial_settings)

    def settings(trial: optuna.Trial | optuna.trial.FrozenTrial) -> Config:
        return {n: cell.search[n][v] if isinstance(cell.search[n], list) else v for n, v in trial.params.items()}

    trials = []
    for _ in range(cell.trials):
        trial = search.ask(spaces)
        outcome = store.outcome(run.with_settings(settings(trial)))
        trials.append((run, outcome))
        if outcome["status"] == "ok":
            search.tell(trial, outcome["metrics"][task.headline])
        else:
            search.tell(trial, state=optuna.trial.TrialState.FAIL)
    # If every trial failed, the final run fails the same way and records why.
    best = search.best_trial if any(each.value is not None for each in search.trials) else search.trials[0]
    return Tuning(settings(best), trials)
