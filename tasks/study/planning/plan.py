"""Read a study's YAML, and check its keys."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from diffopt.arguments import boolean, one_of, real_number, suggestion, whole_number

from ...core.settings import config_files, merging
from ...core.settings.config_files import Config
from ...core.storage.migrations import upgraded_config
from .plain_methods import bundled_plain_methods
from .runs import Score
from .task_spec import class_name, task_and_score

PRETRAINED = "pretrained"


@dataclass
class Study:
    """The keys of a study's YAML, as docs/reference/study-keys.md describes them."""

    task: str | Config
    methods: dict[str, Config] | Literal["auto"] = "auto"
    plain: dict[str, Config] | Literal["auto"] = field(default_factory=dict)
    datasets: list[str] | dict[str, Config] = field(default_factory=list)
    settings: Config = field(default_factory=dict)
    metric: str | None = None
    higher_is_better: bool | Literal["assume"] | None = None
    exact: bool = True
    seeds: int | list[int] | None = None
    folds: int | Literal["auto"] | None = "auto"
    select: Literal["last", "best"] = "last"
    threads: int = 1
    timeout: float | None = None
    trials: int | Literal["all"] | None = None
    search: Config = field(default_factory=dict)
    trial_settings: Config = field(default_factory=dict)
    pretrain: Config | None = None
    shared_pretraining: bool = False
    entrant: Config = field(default_factory=dict)
    margin: float | None = None
    keep: int | Literal["all"] = 1
    note: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.task, str | Path | Mapping):
            raise ValueError(
                f"A study's task must be a name, a file or a mapping, got {self.task!r}. In the mapping, give a "
                "function as `train`, or a LightningModule's class as `model`."
            )
        for name in ("settings", "search", "trial_settings", "entrant"):
            if not isinstance(getattr(self, name), dict):
                raise ValueError(f"A study's {name} must be a mapping, got {getattr(self, name)!r}")
        for name, given in (("methods", self.methods or None), ("plain", self.plain)):
            is_listed = isinstance(given, dict) and all(isinstance(own, dict | None) for own in given.values())
            if given != "auto" and not is_listed:
                raise ValueError(f"A study's {name} must be auto, or a mapping from each method's name to its settings")
        if twice := _by_name(self.methods).keys() & _by_name(self.plain).keys():
            raise ValueError(f"{min(twice)} is under both `methods` and `plain`. List each method once.")
        if not isinstance(self.datasets, list | dict):
            raise ValueError(f"A study's datasets must be a list or a mapping, got {self.datasets!r}")
        for name, own in self.datasets.items() if isinstance(self.datasets, dict) else ():
            if not isinstance(own, dict | None):
                raise ValueError(
                    f"The data set {name} must map to its settings, not to {own!r}. For two data sets write "
                    f"`datasets: [{name}, {own}]`, and to rename one, `{name}: {{data.dataset: {own}}}`."
                )
        if self.pretrain is not None and (not isinstance(self.pretrain, dict) or PRETRAINED in self.written_methods):
            raise ValueError(f"pretrain must be a mapping of settings, and no method may then be named {PRETRAINED}")
        one_of("select", self.select, ("last", "best"))
        whole_number("threads", self.threads, 1)
        if self.keep != "all":
            whole_number("keep", self.keep, 0)
        if self.margin is not None:
            real_number("margin", self.margin, 0)
        if self.timeout is not None:
            real_number("timeout", self.timeout, 1e-3)
        boolean("exact", self.exact)
        boolean("shared_pretraining", self.shared_pretraining)
        if self.methods != "auto":
            self._check_tuning()
        self.name, self.folder = "study", Path()
        self.published: Path | None = None  # Where a bundled study's published runs are, or would be.

    def with_methods(self, methods: dict[str, Config], trials: int, plain: dict[str, Config] | None = None) -> "Study":
        """Return the same study with only these methods, and this many trials for each on every data set."""
        study = copy.copy(self)
        study.methods, study.plain, study.trials = methods, plain or {}, trials
        if isinstance(self.datasets, dict):
            study.datasets = {name: merging.without(own or {}, ["tuned"]) for name, own in self.datasets.items()}
        return study

    def entrant_on(self, dataset: str) -> Config:
        """Return how an added solver trains on a data set, whose own key `entrant` is laid over the study's."""
        own = self.datasets.get(dataset) or {} if isinstance(self.datasets, dict) else {}
        if "solver" in own:
            raise ValueError(f"The data sets of {self.name} each set the solver, so none can be added to it")
        return dict(self.entrant | own.get("entrant", {}))

    @property
    def written_methods(self) -> dict[str, Config]:
        """The methods that the study itself spells out."""
        return _by_name(self.methods) | _by_name(self.plain)

    @cached_property
    def bundled_plain(self) -> dict[str, Config]:
        """The plain methods that come with the task."""
        return bundled_plain_methods(self.task_name, self.task_and_score()[0]["model"])

    @property
    def plain_methods(self) -> dict[str, Config]:
        """The settings of each method that trains with no solver, by name."""
        if "auto" not in (self.methods, self.plain):
            return _by_name(self.plain)
        if self.plain == "auto" and not self.bundled_plain:
            raise ValueError(f"No plain methods come with {self.task_name}. List your own under `plain`.")
        return {name: own for name, own in self.bundled_plain.items() if name not in self.written_methods} | _by_name(
            self.plain
        )

    @property
    def listed_methods(self) -> dict[str, Config]:
        """Each method's settings by name. Until `methods: auto` is resolved, the task itself stands for its solvers."""
        return (_by_name(self.methods) or {"default": {}}) | self.plain_methods

    def _check_tuning(self) -> None:
        searches = self.search or any(own.get("search") for own in self.written_methods.values())
        if self.trials is None and (searches or self.trial_settings):
            key = "search" if searches else "trial_settings"
            raise ValueError(f"The study has `{key}` but no `trials`. Give their number, or 0 to leave tuning out.")
        has_trials = self.trials == "all" or (self.trials is not None and whole_number("trials", self.trials, 0))
        if has_trials and not searches and self.plain != "auto":
            raise ValueError("The study has `trials` but no `search`. Say which settings to tune.")

    @classmethod
    def load(cls, source: str | Path | Mapping[str, Any]) -> "Study":
        path = None if isinstance(source, Mapping) else config_files.locate(source, "studies", "full-scale")
        content = (
            upgraded_config(source, "This study") if isinstance(source, Mapping) else config_files.read(Path(str(path)))
        )
        keys = [each.name for each in dataclasses.fields(cls)]
        if unknown := [key for key in content if key not in keys]:
            raise ValueError(
                f"{path or 'The study'} has the unknown key {unknown[0]}. {suggestion(str(unknown[0]), keys)}"
            )
        if "task" not in content:
            raise ValueError(f"{path or 'The study'} lacks the key task")
        study = cls(**content)
        if path is not None:
            study.name, study.folder = path.stem, path.parent
        if path in config_files.bundled("studies").values():
            study.published = config_files.published(study.name)
        return study

    @property
    def task_name(self) -> str:
        return class_name(self.task_and_score()[0]["model"]) if isinstance(self.task, Mapping) else Path(self.task).stem

    def task_and_score(self) -> tuple[Config, Score]:
        given = self.task if isinstance(self.task, Mapping) else self.read(self.task, "tasks")
        return task_and_score(given, self.metric, self.higher_is_better)

    def read(self, name: str, kind: str) -> Config:
        """Read a config that the study names, from beside its file or from the bundled ones."""
        return config_files.read(config_files.locate(name, kind, beside=self.folder))


def _by_name(methods: dict[str, Config] | Literal["auto"]) -> dict[str, Config]:
    return {} if methods == "auto" else {str(name): own or {} for name, own in methods.items()}
