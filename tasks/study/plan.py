"""From a study's YAML to the runs that it asks for."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from diffopt.arguments import one_of, whole_number

from .. import config
from ..config import Config
from ..specs import suggestion

PRETRAINED = "pretrained"


@dataclass(frozen=True)
class Run:
    """One training. Its outcome depends on all but its two names."""

    dataset: str
    method: str
    config: Config
    select: Literal["last", "best"]
    threads: int
    split: Literal["val", "test"] = "test"
    start: "Run | None" = None  # The run from whose network this one begins.
    keeps_network: bool = False

    def with_settings(self, *settings: Mapping[str, Any]) -> "Run":
        return dataclasses.replace(self, config=functools.reduce(config.overridden, settings, self.config))

    @property
    def seed(self) -> int:
        return int(self.config["data"]["init_args"]["seed"])

    @property
    def fold(self) -> int:
        return int(self.config["data"]["init_args"].get("fold", 0))


@dataclass(frozen=True)
class Cell:
    """One method on one fold of one data set: tuned once, then run with every seed."""

    run: Run
    seeds: list[int]
    trials: int
    search: dict[str, Any]
    trial_settings: Config


@dataclass
class Study:
    """The keys of a study's YAML, as docs/studies.md describes them."""

    task: str
    methods: dict[str, Config]
    datasets: list[str] | dict[str, Config] = field(default_factory=list)
    settings: Config = field(default_factory=dict)
    seeds: int | list[int] = 1
    folds: int | None = None
    select: Literal["last", "best"] = "last"
    threads: int = 1
    trials: int = 0
    search: Config = field(default_factory=dict)
    trial_settings: Config = field(default_factory=dict)
    pretrain: Config | None = None
    note: str = ""

    def __post_init__(self) -> None:
        for name in ("methods", "settings", "search", "trial_settings"):
            if not isinstance(getattr(self, name), dict):
                raise ValueError(f"A study's {name} must be a mapping, got {getattr(self, name)!r}")
        if not self.methods or not all(isinstance(each, dict | None) for each in self.methods.values()):
            raise ValueError("A study needs methods: a mapping from each method's name to its settings")
        if not isinstance(self.datasets, list | dict):
            raise ValueError(f"A study's datasets must be a list or a mapping, got {self.datasets!r}")
        if self.pretrain is not None and (not isinstance(self.pretrain, dict) or PRETRAINED in self.methods):
            raise ValueError(f"pretrain must be a mapping of settings, and no method may then be named {PRETRAINED}")
        one_of("select", self.select, ("last", "best"))
        whole_number("threads", self.threads, 1)
        whole_number("trials", self.trials, 0)
        self.name, self.folder = "study", Path()

    @classmethod
    def load(cls, source: str | Path | Mapping[str, Any]) -> "Study":
        path = None if isinstance(source, Mapping) else config.locate(source, "studies", "full-scale")
        content = dict(source) if isinstance(source, Mapping) else config.read(Path(str(path)))
        config.check_format(content.pop("format", config.CONFIG_FORMAT), config.CONFIG_FORMAT, "This study")
        keys = [each.name for each in dataclasses.fields(cls)]
        for key in content.keys() - set(keys):
            raise ValueError(f"{path or 'The study'} has the unknown key {key}. {suggestion(str(key), keys)}")
        for key in {"task", "methods"} - content.keys():
            raise ValueError(f"{path or 'The study'} lacks the key {key}")
        study = cls(**content)
        if path is not None:
            study.name, study.folder = path.stem, path.parent
        return study

    def cells(
        self,
        data: Path | None,
        datasets: Sequence[str] | None,
        methods: Sequence[str] | None,
        overrides: Mapping[str, Any] | None = None,
    ) -> list[Cell]:
        """`overrides` beat every setting of the study's own, and are not searched."""
        task, seeds, overrides = self._read(self.task, "tasks"), self._seeds(), overrides or {}
        base = config.overridden(task, self.settings)
        if not all("class_path" in (base.get(section) or {}) for section in ("model", "data")):
            raise ValueError(f"The task {self.task} must give a class_path for both model and data")
        cells, for_trials = [], config.without(self.trial_settings, overrides)
        for dataset, of_dataset in self._datasets(base, data, datasets).items():
            usual_methods = of_dataset.pop("methods", None)
            if not isinstance(usual_methods, list | None):
                raise ValueError(f"The methods of data set {dataset} must be a list of names, got {usual_methods!r}")
            last_settings = [[overrides, fold | {"data.seed": seeds[0]}] for fold in self._folds()]
            starts: list[Run | None] = [None] * len(last_settings)
            if self.pretrain is not None:
                start = Run(dataset, PRETRAINED, task, self.select, self.threads, keeps_network=True)
                starts = [start.with_settings(of_dataset, self.pretrain, *last) for last in last_settings]
                cells += [Cell(run, seeds[:1], 0, {}, {}) for run in starts if run]
            for method, given in _chosen("method", self.methods, methods or usual_methods).items():
                own = dict(given or {})
                spaces = config.without(self.search | own.pop("search", {}), overrides)
                search = {name: space for name, space in spaces.items() if space is not None}
                preset = self._read(own.pop("method"), "methods") if "method" in own else {}
                for last, origin in zip(last_settings, starts, strict=True):
                    run = Run(dataset, method, base, self.select, self.threads, start=origin)
                    run = run.with_settings(of_dataset, preset, own, *last)
                    cells.append(Cell(run, seeds, self.trials if search else 0, search, for_trials))
        return cells

    def _seeds(self) -> list[int]:
        seeds = self.seeds if isinstance(self.seeds, list) else list(range(whole_number("seeds", self.seeds, 1)))
        if not seeds or len({whole_number("a seed", seed, 0) for seed in seeds}) < len(seeds):
            raise ValueError(f"seeds must be a count, or a list without repeats; got {seeds}")
        return seeds

    def _folds(self) -> list[Config]:
        if self.folds is None:
            return [{}]
        return [{"data.folds": self.folds, "data.fold": fold} for fold in range(whole_number("folds", self.folds, 2))]

    def _read(self, name: str, kind: str) -> Config:
        return config.read(config.locate(name, kind, beside=self.folder))

    def _datasets(self, base: Config, data: Path | None, wanted: Sequence[str] | None) -> dict[str, Config]:
        if data is not None:
            if wanted:
                raise ValueError("Give either your own data or a choice of the study's data sets, not both")
            if not data.exists():
                raise FileNotFoundError(f"There is no file or folder {data}")
            return {data.resolve().name: {"data.file": str(data.resolve())}}
        if not self.datasets:
            arguments = base["data"].get("init_args", {})
            return _chosen(
                "data set", {Path(arguments.get("file") or arguments.get("dataset", "default")).name: {}}, wanted
            )
        listed = self.datasets if isinstance(self.datasets, dict) else {name: {} for name in self.datasets}
        return {name: {"data.dataset": name} | (own or {}) for name, own in _chosen("data set", listed, wanted).items()}


def _chosen(kind: str, known: Mapping[Any, Config], wanted: Sequence[str] | None) -> dict[str, Config]:
    named = {str(name): settings for name, settings in known.items()}
    for name in wanted or ():
        if name not in named:
            raise ValueError(f"The study has no {kind} {name}. {suggestion(name, list(named))}")
    return {name: settings for name, settings in named.items() if not wanted or name in wanted}
