"""Read a study's YAML, check it, and list the runs that it asks for."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from diffopt.arguments import boolean, one_of, real_number, suggestion, whole_number

from ...core.data.task_data import TaskData
from ...core.settings import config_files, merging
from ...core.settings.building import is_spec
from ...core.settings.config_files import Config
from ...core.storage.migrations import upgraded_config
from ...core.training.task import Task
from .given_objects import as_settings
from .plain_methods import bundled_plain_methods, search_without_solver, unset_solvers
from .runs import Cell, Run, Score
from .task_spec import class_name, is_spec_of, parameters_of, task_and_score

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
        if self.pretrain is not None and (not isinstance(self.pretrain, dict) or PRETRAINED in self._written):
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
    def _written(self) -> dict[str, Config]:
        """The methods that the study itself spells out."""
        return _by_name(self.methods) | _by_name(self.plain)

    @cached_property
    def bundled_plain(self) -> dict[str, Config]:
        """The plain methods that come with the task."""
        return bundled_plain_methods(self.task_name, self._task_and_score()[0]["model"])

    @property
    def plain_methods(self) -> dict[str, Config]:
        """The settings of each method that trains with no solver, by name."""
        if "auto" not in (self.methods, self.plain):
            return _by_name(self.plain)
        if self.plain == "auto" and not self.bundled_plain:
            raise ValueError(f"No plain methods come with {self.task_name}. List your own under `plain`.")
        return {name: own for name, own in self.bundled_plain.items() if name not in self._written} | _by_name(
            self.plain
        )

    @property
    def listed_methods(self) -> dict[str, Config]:
        """Each method's settings by name. Until `methods: auto` is resolved, the task itself stands for its solvers."""
        return (_by_name(self.methods) or {"default": {}}) | self.plain_methods

    def _check_tuning(self) -> None:
        searches = self.search or any(own.get("search") for own in self._written.values())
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
        return (
            class_name(self._task_and_score()[0]["model"]) if isinstance(self.task, Mapping) else Path(self.task).stem
        )

    def _task_and_score(self) -> tuple[Config, Score]:
        given = self.task if isinstance(self.task, Mapping) else self._read(self.task, "tasks")
        return task_and_score(given, self.metric, self.higher_is_better)

    def cells(
        self,
        data: Path | None,
        datasets: Sequence[str] | None,
        methods: Sequence[str] | None,
        overrides: Mapping[str, Any] | None = None,
    ) -> list[Cell]:
        """Return a cell for each data set, method and fold. `overrides` beat all other settings, and are not tuned."""
        task, score = self._task_and_score()
        is_task, data_is_ours = is_spec_of(task["model"], Task), is_spec_of(task.get("data"), TaskData)

        def converted(settings: Mapping[str, Any] | None) -> Config:
            return dict(as_settings(settings or {}, hoists_solver=is_task))

        overrides = converted(overrides)
        chosen = merging.flattened(overrides) if data_is_ours else {}
        self._refuse_what_the_study_decides(data_is_ours)
        if task.get("is_function"):
            self._refuse_what_a_function_decides()
        folds = self._folds(task, merging.flattened(overrides))
        base = merging.overridden(task, converted(self.settings))
        first = Run("", "", base, score, self.select, self.threads, self.exact, data_takes_seed=data_is_ours)
        cells, for_trials = [], merging.without(converted(self.trial_settings), overrides)
        for dataset, listed in self._datasets(base, data, datasets, chosen).items():
            of_dataset = converted(listed)
            usual_methods, _ = of_dataset.pop("methods", None), of_dataset.pop("entrant", None)
            seeds = _seeds(of_dataset.pop("seeds", self.seeds), chosen)
            is_tuned = boolean(f"`tuned` of data set {dataset}", of_dataset.pop("tuned", True))
            if not isinstance(usual_methods, list | None):
                raise ValueError(f"The methods of data set {dataset} must be a list of names, got {usual_methods!r}")
            in_each_fold = partial(_in_each_fold, overrides, folds)
            starts: Sequence[Run | None] = [None] * len(folds)
            if self.pretrain is not None:
                start = dataclasses.replace(first, dataset=dataset, method=PRETRAINED, config=task, keeps_network=True)
                starts = [
                    run.with_seed((seeds or [0])[0])
                    for run in in_each_fold(start, of_dataset, converted(self.pretrain))
                ]
                own_seeds = (seeds[:1] or [0]) if self.shared_pretraining else seeds
                cells += [Cell(run, own_seeds, may_get_folds=self.folds == "auto") for run in starts if run]
            for method, given in _chosen("method", self.listed_methods, methods or usual_methods).items():
                own = converted(given)
                own_search = own.pop("search", None) or {}
                preset = self._read(own.pop("method"), "methods") if "method" in own else {}
                is_plain = method in self.plain_methods
                shared = search_without_solver(self.search, preset | own) if is_plain else self.search
                spaces = merging.without(converted(shared) | own_search, overrides)
                search = {name: space for name, space in spaces.items() if is_tuned and space is not None}
                privileged = boolean(f"`privileged` of method {method}", own.pop("privileged", False))
                from_scratch = boolean(f"`from_scratch` of method {method}", own.pop("from_scratch", False))
                labelled = dataclasses.replace(
                    first, dataset=dataset, method=method, plain=is_plain, privileged=privileged
                )
                runs = in_each_fold(labelled, of_dataset, unset_solvers(base["model"]) if is_plain else {}, preset, own)
                trials, asked = self._trials(search, method), preset | own | own_search
                for run, origin in zip(runs, starts, strict=True):
                    start_here = None if from_scratch else origin
                    run = dataclasses.replace(run, start=start_here, shares_start=self.shared_pretraining)
                    searched = search if trials else {}
                    cells.append(Cell(run, seeds, trials, searched, for_trials, self.folds == "auto", asked))
        if len(budgets := {cell.trials: cell.run.method for cell in cells if cell.trials}) > 1:
            found = ", ".join(f"{method} has {count}" for count, method in budgets.items())
            raise ValueError(f"With `trials: all`, every method needs the same number of combinations, but {found}")
        return cells

    def _trials(self, search: Config, method: str) -> int:
        """Return the number of tuning trials for a method with this search space."""
        if not (search and self.trials):
            return 0
        if self.trials != "all":
            return self.trials
        if self.plain == "auto" and method in self.plain_methods:  # It gets the budget of the study's own methods.
            spaces = (self.search | (own.get("search") or {}) for own in self._written.values())
            return max(math.prod(map(len, filter(None, each.values()))) for each in spaces)
        for name, space in search.items():
            if not (isinstance(space, list) and space):
                raise ValueError(f"With `trials: all`, the search space of {name} must be a list; got {space!r}")
        return math.prod(map(len, search.values()))

    def _refuse_what_the_study_decides(self, data_is_ours: bool) -> None:
        """Refuse settings that the study would overwrite, or that would make its labels wrong."""
        decided = {"data.seed": "seeds"} if data_is_ours else {}
        decided |= {"data.fold": "folds", "data.folds": "folds"} if self.folds not in (None, "auto") else {}
        by_dataset = self.datasets.values() if isinstance(self.datasets, dict) else ()
        shared = [self.settings, self.pretrain, *by_dataset]
        methods = self.listed_methods.values()
        by_method = [self.search, *methods, *(own.get("search") for own in methods)]
        for settings, refused in (
            (shared, decided),
            (by_method, decided | {"data.dataset": "datasets", "data.file": "datasets"}),
        ):
            for name in (name for each in settings for name in merging.flattened(each or {})):
                key = refused.get(".".join(name.split(".")[:2]))
                if key:
                    raise ValueError(f"{name} cannot be set there: the study decides it by its key `{key}`")

    def _refuse_what_a_function_decides(self) -> None:
        for key, usual in (("select", ["last"]), ("pretrain", [None]), ("exact", [True]), ("folds", ["auto", None])):
            if getattr(self, key) not in usual:
                raise ValueError(f"A function trains and scores by itself, so its study cannot have `{key}`")

    def _folds(self, task: Config, overrides: Config) -> list[Config]:
        """Return the settings that select each fold."""
        if self.folds in (None, "auto"):
            return [{}]
        takes = parameters_of(task.get("data"))
        if "fold" not in takes:
            raise ValueError(
                "The study has `folds`, but its data would ignore them. Give the data module's class the arguments "
                "`fold` and `folds`, or use seeds alone."
            )
        count = whole_number("folds", merging.typed(overrides.get("data.folds", self.folds)), 2)
        numbers = [merging.typed(overrides["data.fold"])] if "data.fold" in overrides else range(count)
        return [({"data.folds": count} if "folds" in takes else {}) | {"data.fold": fold} for fold in numbers]

    def _read(self, name: str, kind: str) -> Config:
        return config_files.read(config_files.locate(name, kind, beside=self.folder))

    def _datasets(
        self, base: Config, data: Path | None, wanted: Sequence[str] | None, overrides: Config
    ) -> dict[str, Config]:
        """Return each data set's settings, by the name that its results will carry."""
        file, name = overrides.get("data.file"), overrides.get("data.dataset")
        if sum(bool(each) for each in (data or file, wanted or name)) > 1 or (data and file):
            raise ValueError("Give either your own data or a choice of the study's data sets, not both")
        if data is not None:
            if not data.exists():
                raise FileNotFoundError(f"There is no file or folder {data}")
            return {data.resolve().name: {"data.file": str(data.resolve())}}
        if file:
            return {Path(file).name: {}}

        arguments = _data_arguments(base)
        if not self.datasets:
            label = arguments.get("file") or name or arguments.get("dataset", "default")
            listed: dict[str, Config] = {Path(str(label)).name: {}}
        else:
            given = self.datasets if isinstance(self.datasets, dict) else dict.fromkeys(self.datasets)
            takes = parameters_of(base.get("data"))
            listed = {
                str(label): dict(own)
                if own and ("dataset" not in takes or "data.dataset" in merging.flattened(own))
                else {"data.dataset": label} | (own or {})
                for label, own in given.items()
            }
        if arguments.get("file") and (name or any(each.keys() == {"data.dataset"} for each in listed.values())):
            raise ValueError(
                f"data.file is {arguments['file']}, which would be read in place of the data set that is named"
            )
        listed = _chosen("data set", listed, wanted)
        if name is None or not self.datasets:
            return listed
        on_it = {label: own for label, own in listed.items() if merging.flattened(own).get("data.dataset") == name}
        if wanted and on_it != listed:
            raise ValueError(
                f"data.dataset is {name}, but the data sets {', '.join(wanted)} are chosen; give one of the two"
            )
        return on_it or {str(name): {}}


class Selection(NamedTuple):
    """What a command's flags change in a study: the user's own file, the data sets to run, and settings."""

    file: Path | None = None
    datasets: Sequence[str] | None = None
    settings: Mapping[str, Any] | None = None

    def cells(self, plan: Study, methods: Sequence[str] | None = None) -> list[Cell]:
        return plan.cells(self.file, self.datasets, methods, self.settings)


def _by_name(methods: dict[str, Config] | Literal["auto"]) -> dict[str, Config]:
    return {} if methods == "auto" else {str(name): own or {} for name, own in methods.items()}


def _data_arguments(config: Config) -> Config:
    return config["data"].get("init_args", {}) if is_spec(config.get("data")) else {}


def _in_each_fold(overrides: Config, folds: Sequence[Config], run: Run, *settings: Config) -> Iterator[Run]:
    """Yield the run with these settings, once for each fold."""
    for fold in folds:
        own = run.with_settings(*settings, overrides, fold)
        arguments = _data_arguments(own.config)
        if own.data_takes_seed:  # Like that of `--data`, these paths must hold when the model is used elsewhere.
            paths = {f"data.{key}": arguments[key] for key in ("val_file", "test_file") if arguments.get(key)}
            own = own.with_settings({name: str(Path(path).resolve()) for name, path in paths.items()})
        yield dataclasses.replace(own, fold=int(arguments.get("fold", 0)))


def _seeds(given: int | list[int] | None, overrides: Config) -> list[int]:
    if "data.seed" in overrides:
        return [whole_number("data.seed", merging.typed(overrides["data.seed"]), 0)]
    if given is None:
        return []
    seeds = given if isinstance(given, list) else list(range(whole_number("seeds", given, 1)))
    if not seeds or len({whole_number("a seed", seed, 0) for seed in seeds}) < len(seeds):
        raise ValueError(f"seeds must be a count, or a list without repeats; got {seeds}")
    return seeds


def _chosen(kind: str, known: Mapping[Any, Config], wanted: Sequence[str] | None) -> dict[str, Config]:
    """Select the wanted methods or data sets by name, or all of them if none is named."""
    named = {str(name): settings for name, settings in known.items()}
    for name in wanted or ():
        if name not in named:
            raise ValueError(f"The study has no {kind} {name}. {suggestion(name, list(named))}")
    return {name: settings for name, settings in named.items() if not wanted or name in wanted}
