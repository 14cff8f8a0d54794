"""Read a study's task: its model, its data and the score to judge by."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from diffopt.arguments import EMPTY, Parameter, boolean, signature_of

from ...core.data.task_data import TaskData
from ...core.settings import merging
from ...core.settings.building import as_spec, is_spec, needs_building
from ...core.settings.classes import derives, find_class
from ...core.settings.config_files import Config
from ...core.training.task import Task
from .directions import assumed_direction, direction_of
from .given_objects import as_settings, named_class
from .runs import Score

_ABOUT_THE_SCORE = ("metric", "higher_is_better", "range")


def task_and_score(
    given_task: Mapping[str, Any], metric: str | None, higher_is_better: bool | str | None = None
) -> tuple[Config, Score]:
    """Return the task as a config, and its score. The study's `metric` and direction override the task's own."""
    task = as_settings(given_task)
    merging.merged({}, dict.fromkeys(task.keys() - {"train"}), "The task")  # This refuses unknown keys.
    if ("train" in task) == bool(task.get("model")):
        raise ValueError("The study's task must give a `model`, or else a function as `train`")
    if "train" in task:
        task |= {"model": _function_spec(task.pop("train")), "is_function": True}
    for section in ("model", "data"):
        given: Any = task.get(section)
        if needs_building(given) and not is_spec(given):
            given = task[section] = as_spec(given, f"The task's {section}")
        if is_spec(given):
            given["class_path"] = named_class(given["class_path"])
    about = {key: task.pop(key) for key in _ABOUT_THE_SCORE if key in task}
    if metric is not None and metric != about.setdefault("metric", metric):
        about = {"metric": metric}  # The task's direction and range are those of another metric.
    if higher_is_better not in (None, "assume"):
        about["higher_is_better"] = higher_is_better
    model = class_of(task["model"])
    for setting, value in getattr(model, "settings_in_studies", {}).items():
        if setting in parameters_of(task["model"]):
            task["model"] = task["model"] | {"init_args": {setting: value} | as_spec(task["model"])["init_args"]}
    name = about.get("metric", getattr(model, "headline", None))
    if not isinstance(name, str):
        role = "names the scores" if task.get("is_function") else "the model logs as val/METRIC and test/METRIC"
        raise ValueError(f"The study's task must give a `metric`, which {role}")
    if about.get("metric") == "accuracy" and "rebalance" in parameters_of(task.get("data")):
        # Training that draws a rare class as often as the others would lose on the very score that is asked for.
        task["data"] = as_spec(task["data"])
        task["data"]["init_args"].setdefault("rebalance", False)
    usual: Config
    is_directed = "higher_is_better" in about or higher_is_better == "assume"
    if name == getattr(model, "headline", None):
        usual = {
            "higher_is_better": getattr(model, "higher_is_better", True),
            "range": getattr(model, "score_range", None),
        }
        is_directed = True
    else:
        usual = {"higher_is_better": assumed_direction(name), "range": None}
        is_directed |= direction_of(name) is not None
    higher, bounds = ((usual | about)[key] for key in ("higher_is_better", "range"))
    bounds = None if bounds is None else (float(bounds[0]), float(bounds[1]))
    return task, Score(name, boolean("higher_is_better", higher), bounds, "metric" in about, is_directed)


def _function_spec(train: Any) -> Config:
    """Return the spec of a function, of its dotted path, or of a `partial` that gives it keywords."""
    if isinstance(train, functools.partial) and not train.args:
        return _function_spec(train.func) | {"init_args": as_settings(train.keywords)}
    function = find_class(train) if isinstance(train, str) else train
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise ValueError(f"The task's `train` must be a function or its dotted path; got {train!r}")
    return {"class_path": function, "init_args": {}}


def class_of(value: Any) -> Any:
    """Return the class or the function that a spec names, or the class of an object."""
    if is_spec(value) and inspect.isroutine(value["class_path"]):
        return value["class_path"]
    return find_class(value["class_path"], (Task, TaskData, object)) if is_spec(value) else type(value)


def class_name(value: Any) -> str:
    """Return the short name of a spec's class, a class or an object's class, without importing anything."""
    kind = value["class_path"] if is_spec(value) else value
    return kind.rpartition(".")[2] if isinstance(kind, str) else getattr(kind, "__name__", type(kind).__name__)


def is_spec_of(value: Any, base: type) -> bool:
    """Return whether this is the spec of a subclass of `base`."""
    return is_spec(value) and derives(class_of(value), (base,))


def argument_of(spec: Any, name: str) -> Any:
    """Return the argument that a spec gives under this name, or else its default, or else None."""
    if not is_spec(spec):
        return None
    parameter = parameters_of(spec).get(name)
    default = None if parameter is None or parameter.default is EMPTY else parameter.default
    return as_spec(spec)["init_args"].get(name, default)


def parameters_of(spec: Any) -> Mapping[str, Parameter]:
    return signature_of(class_of(spec)).parameters if is_spec(spec) else {}
