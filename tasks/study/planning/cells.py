"""List the cells that a study asks for: one for each data set, method and fold."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from diffopt.arguments import boolean, suggestion, whole_number

from ...core.data.task_data import TaskData
from ...core.settings import merging
from ...core.settings.building import is_spec
from ...core.settings.config_files import Config
from ...core.training.task import Task
from .given_objects import as_settings
from .plain_methods import search_without_solver, unset_solvers
from .plan import PRETRAINED, Study
from .runs import Cell, Run
from .task_spec import is_spec_of, parameters_of


class Selection(NamedTuple):
    """What a command's flags change in a study.

    Attributes:
        file: The user's own data.
        datasets: Which of the study's data sets to run. None runs all.
        settings: Settings that overrule all others, and are not tuned.
    """

    file: Path | None = None
    datasets: Sequence[str] | None = None
    settings: Mapping[str, Any] | None = None

    def cells(self, plan: Study, methods: Sequence[str] | None = None) -> list[Cell]:
        """Return a cell for each data set, method and fold. Without `methods`, each data set runs its usual ones."""
        maker = _CellMaker(plan, self)
        cells = [cell for dataset in maker.datasets() for cell in maker.cells_on(dataset, methods)]
        if len(budgets := {cell.trials: cell.run.method for cell in cells if cell.trials}) > 1:
            found = ", ".join(f"{method} has {count}" for count, method in budgets.items())
            raise ValueError(f"With `trials: all`, every method needs the same number of combinations, but {found}")
        return cells


class _Dataset(NamedTuple):
    """One entry of a study's `datasets`, with the keys that are not settings taken out."""

    name: str
    settings: Config
    usual_methods: list[str] | None
    seeds: list[int]
    is_tuned: bool


class _CellMaker:
    """Lays the settings of a data set, a method, the flags and a fold over those of the study, in that order."""

    def __init__(self, plan: Study, selection: Selection) -> None:
        self.plan, self.selection = plan, selection
        self.task, score = plan.task_and_score()
        data_is_ours = is_spec_of(self.task.get("data"), TaskData)
        self.is_task = is_spec_of(self.task["model"], Task)
        self.overrides = self._converted(selection.settings)
        self.data_flags = merging.flattened(self.overrides) if data_is_ours else {}
        _refuse_what_the_study_decides(plan, data_is_ours)
        if self.task.get("is_function"):
            _refuse_what_a_function_decides(plan)
        self.folds = _folds(plan, self.task, merging.flattened(self.overrides))
        self.may_get_folds = plan.folds == "auto"
        config = merging.overridden(self.task, self._converted(plan.settings))
        self.base = Run("", "", config, score, plan.select, plan.threads, plan.exact, data_takes_seed=data_is_ours)
        self.trial_settings = merging.without(self._converted(plan.trial_settings), self.overrides)

    def datasets(self) -> Iterator[_Dataset]:
        for name, listed in _selected_datasets(self.plan, self.base.config, self.selection, self.data_flags).items():
            settings = self._converted(listed)
            settings.pop("entrant", None)
            methods = settings.pop("methods", None)
            seeds = _seeds(settings.pop("seeds", self.plan.seeds), self.data_flags)
            is_tuned = boolean(f"`tuned` of data set {name}", settings.pop("tuned", True))
            if not isinstance(methods, list | None):
                raise ValueError(f"The methods of data set {name} must be a list of names, got {methods!r}")
            yield _Dataset(name, settings, methods, seeds, is_tuned)

    def cells_on(self, dataset: _Dataset, methods: Sequence[str] | None) -> Iterator[Cell]:
        pretraining = self._pretraining(dataset)
        seeds = (dataset.seeds[:1] or [0]) if self.plan.shared_pretraining else dataset.seeds
        yield from (Cell(run, seeds, may_get_folds=self.may_get_folds) for run in pretraining)
        for method, given in _chosen("method", self.plan.listed_methods, methods or dataset.usual_methods).items():
            yield from self._cells_of(method, self._converted(given), dataset, pretraining)

    def _pretraining(self, dataset: _Dataset) -> list[Run]:
        """Return the pretraining run of each fold, if the study has any."""
        if self.plan.pretrain is None:
            return []
        run = dataclasses.replace(
            self.base, dataset=dataset.name, method=PRETRAINED, config=self.task, keeps_network=True
        )
        by_fold = self._in_each_fold(run, dataset.settings, self._converted(self.plan.pretrain))
        return [each.with_seed((dataset.seeds or [0])[0]) for each in by_fold]

    def _cells_of(self, method: str, own: Config, dataset: _Dataset, pretraining: list[Run]) -> Iterator[Cell]:
        """Yield one method's cell for each fold."""
        plan, is_plain = self.plan, method in self.plan.plain_methods
        own_search = own.pop("search", None) or {}
        preset = plan.read(own.pop("method"), "methods") if "method" in own else {}
        privileged = boolean(f"`privileged` of method {method}", own.pop("privileged", False))
        from_scratch = boolean(f"`from_scratch` of method {method}", own.pop("from_scratch", False))

        shared_search = search_without_solver(plan.search, preset | own) if is_plain else plan.search
        spaces = merging.without(self._converted(shared_search) | own_search, self.overrides)
        search = {name: space for name, space in spaces.items() if dataset.is_tuned and space is not None}
        trials = _trials(plan, search, method)

        labelled = dataclasses.replace(
            self.base,
            dataset=dataset.name,
            method=method,
            plain=is_plain,
            privileged=privileged,
            shares_start=plan.shared_pretraining,
        )
        no_solver = unset_solvers(self.base.config["model"]) if is_plain else {}
        for place, run in enumerate(self._in_each_fold(labelled, dataset.settings, no_solver, preset, own)):
            yield Cell(
                dataclasses.replace(run, start=pretraining[place] if pretraining and not from_scratch else None),
                dataset.seeds,
                trials,
                search if trials else {},
                self.trial_settings,
                self.may_get_folds,
                own=preset | own | own_search,
            )

    def _in_each_fold(self, run: Run, *settings: Config) -> Iterator[Run]:
        """Yield the run with these settings, once for each fold."""
        for fold in self.folds:
            own = run.with_settings(*settings, self.overrides, fold)
            arguments = _data_arguments(own.config)
            if own.data_takes_seed:  # Like that of `--data`, these paths must hold when the model is used elsewhere.
                paths = {f"data.{key}": arguments[key] for key in ("val_file", "test_file") if arguments.get(key)}
                own = own.with_settings({name: str(Path(path).resolve()) for name, path in paths.items()})
            yield dataclasses.replace(own, fold=int(arguments.get("fold", 0)))

    def _converted(self, settings: Mapping[str, Any] | None) -> Config:
        return dict(as_settings(settings or {}, hoists_solver=self.is_task))


def _selected_datasets(plan: Study, base: Config, selection: Selection, overrides: Config) -> dict[str, Config]:
    """Return each data set's settings, by the name that its results will carry."""
    data, wanted = selection.file, selection.datasets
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
    if not plan.datasets:
        label = arguments.get("file") or name or arguments.get("dataset", "default")
        listed: dict[str, Config] = {Path(str(label)).name: {}}
    else:
        given = plan.datasets if isinstance(plan.datasets, dict) else dict.fromkeys(plan.datasets)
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
    if name is None or not plan.datasets:
        return listed
    on_it = {label: own for label, own in listed.items() if merging.flattened(own).get("data.dataset") == name}
    if wanted and on_it != listed:
        raise ValueError(
            f"data.dataset is {name}, but the data sets {', '.join(wanted)} are chosen; give one of the two"
        )
    return on_it or {str(name): {}}


def _folds(plan: Study, task: Config, overrides: Config) -> list[Config]:
    """Return the settings that select each fold."""
    if plan.folds in (None, "auto"):
        return [{}]
    takes = parameters_of(task.get("data"))
    if "fold" not in takes:
        raise ValueError(
            "The study has `folds`, but its data would ignore them. Give the data module's class the arguments "
            "`fold` and `folds`, or use seeds alone."
        )
    count = whole_number("folds", merging.typed(overrides.get("data.folds", plan.folds)), 2)
    numbers = [merging.typed(overrides["data.fold"])] if "data.fold" in overrides else range(count)
    return [({"data.folds": count} if "folds" in takes else {}) | {"data.fold": fold} for fold in numbers]


def _trials(plan: Study, search: Config, method: str) -> int:
    """Return the number of tuning trials for a method with this search space."""
    if not (search and plan.trials):
        return 0
    if plan.trials != "all":
        return plan.trials
    if plan.plain == "auto" and method in plan.plain_methods:  # It gets the budget of the study's own methods.
        spaces = (plan.search | (own.get("search") or {}) for own in plan.written_methods.values())
        return max(math.prod(map(len, filter(None, each.values()))) for each in spaces)
    for name, space in search.items():
        if not (isinstance(space, list) and space):
            raise ValueError(f"With `trials: all`, the search space of {name} must be a list; got {space!r}")
    return math.prod(map(len, search.values()))


def _refuse_what_the_study_decides(plan: Study, data_is_ours: bool) -> None:
    """Refuse settings that the study would overwrite, or that would make its labels wrong."""
    decided = {"data.seed": "seeds"} if data_is_ours else {}
    decided |= {"data.fold": "folds", "data.folds": "folds"} if plan.folds not in (None, "auto") else {}
    by_dataset = plan.datasets.values() if isinstance(plan.datasets, dict) else ()
    shared = [plan.settings, plan.pretrain, *by_dataset]
    methods = plan.listed_methods.values()
    by_method = [plan.search, *methods, *(own.get("search") for own in methods)]
    for settings, refused in (
        (shared, decided),
        (by_method, decided | {"data.dataset": "datasets", "data.file": "datasets"}),
    ):
        for name in (name for each in settings for name in merging.flattened(each or {})):
            key = refused.get(".".join(name.split(".")[:2]))
            if key:
                raise ValueError(f"{name} cannot be set there: the study decides it by its key `{key}`")


def _refuse_what_a_function_decides(plan: Study) -> None:
    for key, usual in (("select", ["last"]), ("pretrain", [None]), ("exact", [True]), ("folds", ["auto", None])):
        if getattr(plan, key) not in usual:
            raise ValueError(f"A function trains and scores by itself, so its study cannot have `{key}`")


def _data_arguments(config: Config) -> Config:
    return config["data"].get("init_args", {}) if is_spec(config.get("data")) else {}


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
