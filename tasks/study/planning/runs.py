"""The records that describe a study: its score, its runs, and the cells that group them."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...core.settings import merging
from ...core.settings.config_files import Config

Outcome = dict[str, Any]
"""What a run found, as it is stored in JSON."""

PILOT_STEPS = 16
"""Length of a pilot, a run that only shows whether a method trains and how fast."""


class Score(NamedTuple):
    """The metric that a study is about. The model logs it as `val/NAME` and `test/NAME`.

    Unless the study names it, it is the task's headline, which may depend on the data.
    """

    name: str
    higher_is_better: bool
    bounds: tuple[float, float] | None = None
    is_named: bool = True
    is_directed: bool = True  # Whether the study, the task or the name tells which way is better.

    def merit(self, value: float | None) -> float:
        """Return the score with the sign that makes larger better, and minus infinity for a missing one."""
        if value is None or math.isnan(value):
            return -math.inf
        return value if self.higher_is_better else -value


@dataclass(frozen=True)
class Run:
    """One training. `dataset`, `method` and `plain` are labels: runs that differ in nothing else share an outcome."""

    dataset: str
    method: str
    config: Config
    score: Score
    select: Literal["last", "best"]
    threads: int
    exact: bool = True  # Whether validation and test use exact solvers.
    seed: int = 0
    fold: int = 0
    split: Literal["pilot", "val", "test"] = "test"
    start: "Run | None" = None  # The run from whose network this one begins.
    shares_start: bool = False  # Whether all seeds begin from one network, and not each from that of its own seed.
    keeps_network: bool = False
    data_takes_seed: bool = True  # Whether the data is a `TaskData`, which has the setting `seed`.
    data_digest: str = ""  # Hash of the examples themselves.
    lacks_latest_rows: bool = False  # Whether folds follow time, and this one ends before the newest rows.
    plain: bool = False  # Whether the study declares that its method trains with no solver.
    privileged: bool = False  # Whether the study declares that its method is given more than the others.

    def with_settings(self, *settings: Mapping[str, Any]) -> "Run":
        return dataclasses.replace(self, config=functools.reduce(merging.overridden, settings, self.config))

    def with_seed(self, seed: int) -> "Run":
        start = self.start if self.start is None or self.shares_start else self.start.with_seed(seed)
        if self.data_takes_seed:
            return dataclasses.replace(self.with_settings({"data.seed": seed}), seed=seed, start=start)
        return dataclasses.replace(self, config=self.config | {"seed_everything": seed}, seed=seed, start=start)

    def in_fold(self, fold: int) -> "Run":
        start = self.start and self.start.in_fold(fold)
        return dataclasses.replace(self.with_settings({"data.fold": fold}), fold=fold, start=start)

    @property
    def is_function(self) -> bool:
        """Whether the config's model is a function with its own training loop."""
        return bool(self.config.get("is_function"))

    @property
    def may_use_gpu(self) -> bool:
        return (self.config.get("trainer") or {}).get("accelerator", "auto") in ("auto", "gpu", "cuda", "mps")

    @property
    def runnable_config(self) -> Config:
        """The config with which `diffopt fit` repeats this run."""
        return self.config | {"seed_everything": self.seed}


@dataclass(frozen=True)
class Cell:
    """One method on one fold of one data set: tuned once, then run with every seed.

    Attributes:
        seeds: The final runs' seeds. If the study names none, they are chosen once the number of folds is known.
        may_get_folds: Whether the data's size decides if there are folds.
        own: The settings and search spaces that the method itself gives, without the study-wide ones.
    """

    run: Run
    seeds: list[int]
    trials: int = 0
    search: Config = field(default_factory=dict)
    trial_settings: Config = field(default_factory=dict)
    may_get_folds: bool = False
    own: Config = field(default_factory=dict)
