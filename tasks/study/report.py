"""A study as one self-contained web page."""

import platform
from collections.abc import Sequence
from importlib import metadata, resources
from typing import Any

import jinja2
import pandas as pd
import yaml

from .plan import Run, Study
from .plots import as_png, epsilon_sensitivity, learning_curves, score_against_time
from .run import Outcome
from .summary import across_datasets, verdicts

Trials = Sequence[tuple[Run, Outcome]]

_PACKAGES = ("diffopt-torch", "torch", "lightning", "numba", "numpy")


def render(
    plan: Study, results: pd.DataFrame, summary: pd.DataFrame, outcomes: Sequence[Outcome], trials: Trials
) -> str:
    """`outcomes` has an entry for each row of `results`."""
    runs = results.assign(outcome=outcomes)
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = lambda value, form=".4f": "" if pd.isna(value) else format(value, form)
    return environment.from_string(template).render(
        plan=plan,
        verdicts=verdicts(summary),
        overall=across_datasets(summary).to_dict("records") if summary["dataset"].nunique() > 1 else [],
        sections=[
            _section(name, own, summary[summary["dataset"] == name], trials)
            for name, own in runs.groupby("dataset", sort=False)
        ],
        failures=results[results["status"] == "failed"].to_dict("records"),
        warnings=sorted({(run.method, text) for run in runs.itertuples() for text in run.outcome["warnings"]}),
        versions={"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}},
    )


def _section(dataset: str, runs: pd.DataFrame, summary: pd.DataFrame, trials: Trials) -> dict[str, Any]:
    metric = runs["metric"].iloc[0]
    by_method = {method: list(own["outcome"]) for method, own in runs.groupby("method", sort=False)}
    curves = {method: [each["curve"] for each in own if each.get("curve")] for method, own in by_method.items()}
    tried: dict[str, list[tuple[float, float]]] = {method: [] for method in by_method}
    for run, outcome in trials:
        if run.dataset == dataset and outcome.get("epsilon"):
            tried[run.method].append((outcome["epsilon"], outcome["metrics"][metric]))
    looks = {method: pd.DataFrame([each.get("diagnostics", {}) for each in own]) for method, own in by_method.items()}
    configs = {method: own[0].get("config") for method, own in by_method.items()}
    return {
        "name": dataset,
        "rows": summary.to_dict("records"),
        "curves": as_png(learning_curves(metric, curves)) if any(curves.values()) else None,
        "times": as_png(score_against_time(summary.set_index("method", drop=False).loc[list(by_method)])),
        "sensitivity": as_png(epsilon_sensitivity(metric, tried)) if any(tried.values()) else None,
        "diagnostics": {method: table.mean().to_dict() for method, table in looks.items() if not table.empty},
        "figures": {method: own[0]["figure"] for method, own in by_method.items() if own[0].get("figure")},
        "configs": yaml.safe_dump(configs, sort_keys=False, allow_unicode=True),
    }
