"""Fit a study's cells to the model and the data, and find their mistakes, before any training."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from diffopt.arguments import EMPTY, ArgumentTypeError, suggestion

from ...core.data.class_balance import notes_on_balance
from ...core.data.task_data import TaskData, print_guesses
from ...core.settings import merging
from ...core.settings.config_files import Config
from ...core.training.assembly import Parts
from ...core.training.task import Task
from ..planning.data_survey import Survey, survey
from ..planning.hyperparameter_search import corners
from ..planning.runs import Cell, Run, Score
from ..planning.task_spec import argument_of, class_name, parameters_of
from .one_run import assemble_run, checked_solvers, logged_metrics, without_scheduler
from .tune import trial_run

_SMALL_TEST_SET = 1000
_NEED_AN_EPSILON = ("softness", "annealing", "AnnealEpsilon", "CalibrateEpsilon")


class Preparer:
    """Checks a study's cells and completes them from the data, which it reads once for each data set.

    Args:
        identify: Returns a text that is equal for equal settings.
        seeds: Number of seeds for each method, if the study names none and has no folds.
    """

    def __init__(self, identify: Callable[[Any], str], seeds: int) -> None:
        self.identify = identify
        self.seeds = list(range(seeds))
        self._surveys: dict[str, Survey] = {}
        self._headlines: dict[str, Score | None] = {}
        self._with_known_metric: set[str] = set()

    def prepared(self, cells: Sequence[Cell]) -> list[Cell]:
        """Return the cells with their folds, seeds and data digests, and with only the settings that apply to them."""
        ready = []
        with without_scheduler():
            for _, group in itertools.groupby(cells, lambda cell: (cell.run.dataset, cell.run.method)):
                ready += self._of_one_method(list(group))
        return ready

    def _of_one_method(self, by_fold: list[Cell]) -> list[Cell]:
        first = by_fold[0]
        try:
            with contextlib.suppress(SystemExit):  # Its runs will record that.
                by_fold = _checked(by_fold)
        except (ArgumentTypeError, ValueError) as error:
            raise ValueError(f"Method {first.run.method}: {error}") from error
        self.check_metric(_at_first_corner(by_fold[0]))
        if not first.run.score.is_directed:
            raise ValueError(
                f"The name {first.run.score.name} does not tell whether a higher score is better. Add the key "
                "`higher_is_better` to the study, as true or false."
            )
        if first.may_get_folds:
            by_fold = self._with_folds_if_small(by_fold[0])
        elif len(by_fold) > 1 and self._has_one_test_set(by_fold[0], by_fold[1]):
            raise ValueError(
                f"The study has `folds`, but the data of {first.run.dataset} ignores them: two folds have the same "
                "test set. Use seeds instead."
            )
        return [self._completed(cell, len(by_fold) > 1) for cell in by_fold]

    def _with_folds_if_small(self, cell: Cell) -> list[Cell]:
        """Return a cell for each fold if the test set is small, or else this cell alone."""
        data: Any = cell.run.config.get("data")
        count = argument_of(data, "folds")
        # A subclass may fix its base class's folds itself, so only the parameters that it declares count.
        own = {name for name, each in parameters_of(data).items() if not each.is_inherited}
        given = data.get("init_args", {}) if own else {}
        if not count or "fold" not in own or "fold" in given or "folds" not in {*own, *given}:
            return [cell]
        others = [dataclasses.replace(cell, run=cell.run.in_fold(fold)) for fold in range(1, count)]
        is_small = others and self.survey(_at_first_corner(cell)).test_size < _SMALL_TEST_SET
        return [cell, *others] if is_small and not self._has_one_test_set(cell, others[0]) else [cell]

    def _has_one_test_set(self, *cells: Cell) -> bool:
        return len({self.survey(_at_first_corner(cell)).test_digest for cell in cells}) == 1

    def _completed(self, cell: Cell, has_folds: bool) -> Cell:
        # Each fold gets a seed of its own, so that the scatter between folds holds that between seeds.
        seeds = cell.seeds or ([cell.run.fold] if has_folds else self.seeds)
        run = self.fitted(cell.run.with_seed(seeds[0]), corners(cell.search))
        return dataclasses.replace(cell, run=run, seeds=seeds)

    def fitted(self, run: Run, variants: Sequence[Config] = ({},)) -> Run:
        """Return the run with the digest of its data under these settings, and the score that suits that data."""
        surveys = [self.survey(run.with_settings(settings)) for settings in variants]
        digest, is_old = " ".join(sorted({each.digest for each in surveys})), surveys[0].rolls_forward and run.fold > 0
        start, score = run.start and self.fitted(run.start), run.score
        if (headline := self._headlines.get(run.dataset)) and headline.name != score.name and not score.is_named:
            score = headline
        return dataclasses.replace(run, data_digest=digest, lacks_latest_rows=is_old, score=score, start=start)

    def check_metric(self, run: Run) -> None:
        """Refuse a metric that the model does not log. The first run that is given for each data set is looked at."""
        if run.is_function or not run.score.is_named or run.dataset in self._with_known_metric:
            return
        self._with_known_metric.add(run.dataset)
        # One batch is nearly always enough. The whole test is asked before the metric is refused.
        for batches in (1, 1.0):
            logged = logged_metrics(run.with_settings({"trainer.limit_test_batches": batches}))
            if not logged or f"test/{run.score.name}" in logged:
                return
        names = [name.removeprefix("test/") for name in logged if name.startswith("test/")]
        advice = suggestion(run.score.name, names) if names else f"It logs {', '.join(logged)}."
        raise ValueError(f"The model has no metric {run.score.name}: it does not log test/{run.score.name}. {advice}")

    def survey(self, run: Run) -> Survey:
        if run.is_function:  # It reads its own data.
            return Survey("", "", 0, 0)
        run = run.with_seed(0)
        key = self.identify([run.dataset, run.config.get("data") or run.config["model"]])
        if key not in self._surveys:
            with without_scheduler():
                parts = assemble_run(run)
                self._surveys[key] = survey(parts)
            self._inspect_dataset(run, parts)
        return self._surveys[key]

    def _inspect_dataset(self, run: Run, parts: Parts) -> None:
        """Print what was assumed about a data set and note the task's headline metric for it, the first time only."""
        model, data, _ = parts
        if run.dataset in self._headlines or not isinstance(data, TaskData):
            return
        print_guesses(data)
        self._headlines[run.dataset] = None
        if not isinstance(model, Task):
            return
        model.adopt(schema := data.splits.schema)  # Some settings can be judged only with the data at hand.
        model.check_data(data)
        self._headlines[run.dataset] = Score(model.headline, model.higher_is_better, model.score_range, is_named=False)
        if model.headline != run.score.name and not run.score.is_named:
            causes = [f": {note}" for note in notes_on_balance(schema) if not data.file]  # A file's are printed above.
            print(f"{run.dataset} is judged by {model.headline}, which the task picks for this data{''.join(causes)}.")


def _at_first_corner(cell: Cell) -> Run:
    return cell.run.with_settings(corners(cell.search)[0])


def _checked(by_fold: list[Cell]) -> list[Cell]:
    """Build a method with each choice and bound of its search, and drop the settings that need a missing epsilon."""
    first = by_fold[0]
    solvers = [each for corner in corners(first.search) for each in checked_solvers(first.run.with_settings(corner))]
    if first.trial_settings and first.trials:
        checked_solvers(trial_run(first, corners(first.search)[0]))
    has_epsilon = any(hasattr(solver, "epsilon") for solver in solvers)
    skipped = [] if has_epsilon else [name for name in _NEED_AN_EPSILON if name not in repr(first.own)]
    search = {name: _with_float_bounds(first, name) for name in first.search if name not in skipped}
    trials = first.trials if search else 0
    return [
        dataclasses.replace(cell, run=_without(cell.run, skipped), search=search, trials=trials) for cell in by_fold
    ]


def _without(run: Run, names: list[str]) -> Run:
    """Return the run without the top-level settings and the callbacks of these names."""
    config = {key: value for key, value in run.config.items() if key not in names}
    if names and (given := (config.get("trainer") or {}).get("callbacks")):
        listed = given if isinstance(given, list) else [given]
        kept = [each for each in listed if class_name(each) not in names]
        config["trainer"] = config["trainer"] | {"callbacks": kept}
    return dataclasses.replace(run, config=config)


def _with_float_bounds(cell: Cell, name: str) -> Any:
    """Return a setting's search space, with integer bounds turned into floats if the setting takes floats."""
    space = cell.search[name]
    if not (isinstance(space, dict) and isinstance(space["low"], int) and isinstance(space["high"], int)):
        return space
    section, *keys = merging.path_of(name)
    parameter = parameters_of(cell.run.config.get(section)).get(".".join(keys))
    is_unmarked = parameter and parameter.annotation is EMPTY and not isinstance(parameter.default, float)
    if (is_unmarked or keys[:1] == ["estimator"]) and (space["low"], space["high"]) != (0, 1):
        return space
    try:
        checked_solvers(_at_first_corner(cell).with_settings({name: space["low"] + 0.5}))
    except (TypeError, ValueError):
        return space
    return space | {"low": float(space["low"]), "high": float(space["high"])}
