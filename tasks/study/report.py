"""A study as one self-contained web page."""

import platform
from collections.abc import Sequence
from importlib import metadata, resources
from typing import Any

import jinja2
import pandas as pd
import yaml

from .plan import Study
from .plots import as_png, learning_curves
from .run import Outcome
from .summary import across_datasets, summarise, verdicts

_PACKAGES = ("diffopt-torch", "torch", "lightning", "numba", "numpy")


def render(plan: Study, results: pd.DataFrame, outcomes: Sequence[Outcome]) -> str:
    """`outcomes` has an entry for each row of `results`."""
    summary = summarise(results)
    runs = results.assign(outcome=outcomes)
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = lambda value, form=".4f": "" if pd.isna(value) else format(value, form)
    return environment.from_string(template).render(
        plan=plan,
        verdicts=verdicts(summary),
        overall=across_datasets(summary).to_dict("records") if summary["dataset"].nunique() > 1 else [],
        sections=[
            _section(name, own, summary[summary["dataset"] == name])
            for name, own in runs.groupby("dataset", sort=False)
        ],
        failures=results[results["status"] == "failed"].to_dict("records"),
        warnings=sorted({(run.method, text) for run in runs.itertuples() for text in run.outcome["warnings"]}),
        versions={"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}},
    )


def _section(dataset: str, runs: pd.DataFrame, summary: pd.DataFrame) -> dict[str, Any]:
    by_method = {method: list(own["outcome"]) for method, own in runs.groupby("method", sort=False)}
    curves = {method: [each["curve"] for each in own if each.get("curve")] for method, own in by_method.items()}
    return {
        "name": dataset,
        "rows": summary.to_dict("records"),
        "curves": as_png(learning_curves(runs["metric"].iloc[0], curves)) if any(curves.values()) else None,
        "figures": {method: own[0]["figure"] for method, own in by_method.items() if own[0].get("figure")},
        "configs": yaml.safe_dump(
            {method: own[0]["config"] for method, own in by_method.items()}, sort_keys=False, allow_unicode=True
        ),
    }
