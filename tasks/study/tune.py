"""Choose a cell's settings on its validation rows."""

import dataclasses
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ..config import Config
from ..specs import find_class
from .plan import Cell
from .store import Store


def distribution(name: str, space: Any) -> BaseDistribution:
    """A list is a choice. A mapping has `low`, `high` and perhaps `log`; whole bounds give whole numbers."""
    if isinstance(space, list) and space:
        return CategoricalDistribution(range(len(space)))
    if not isinstance(space, dict) or not {"low", "high"} <= space.keys() <= {"low", "high", "log"}:
        raise ValueError(f"The search space of {name} must be a list, or have low, high and perhaps log; got {space!r}")
    whole = isinstance(space["low"], int) and isinstance(space["high"], int)
    return (IntDistribution if whole else FloatDistribution)(**space)


def tune(cell: Cell, store: Store) -> Config:
    """The best settings found. The sampler is seeded and trials are stored, so a resumed search repeats itself."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    task: Any = find_class(cell.run.config["model"]["class_path"])
    sampler = optuna.samplers.TPESampler(n_startup_trials=max(3, cell.trials // 2), seed=cell.run.fold)
    search = optuna.create_study(sampler=sampler, direction="maximize" if task.higher_is_better else "minimize")
    spaces = {name: distribution(name, space) for name, space in cell.search.items()}
    run = dataclasses.replace(cell.run, split="val").with_settings(cell.trial_settings)

    def settings(trial: optuna.Trial | optuna.trial.FrozenTrial) -> Config:
        return {n: cell.search[n][v] if isinstance(cell.search[n], list) else v for n, v in trial.params.items()}

    for _ in range(cell.trials):
        trial = search.ask(spaces)
        outcome = store.outcome(run.with_settings(settings(trial)))
        if outcome["status"] == "ok":
            search.tell(trial, outcome["metrics"][task.headline])
        else:
            search.tell(trial, state=optuna.trial.TrialState.FAIL)
    # If every trial failed, the final run fails the same way and records why.
    return settings(search.best_trial if any(each.value is not None for each in search.trials) else search.trials[0])
