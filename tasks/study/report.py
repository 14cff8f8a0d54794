"""A study as one self-contained web page, with its plots beside it as SVG."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from ..core.files import write_atomically
from ..core.settings.storing import is_plain_data
from . import plots
from .models import config_as_yaml, file_name
from .plan import Study
from .runs import Outcome, Run
from .statistics import friedman
from .summary import across_datasets, ranks_by_dataset
from .verdicts import headline, verdicts, what_would_decide

Runs = Sequence[tuple[Run, Outcome]]


def write_report(
    out: Path, plan: Study, results: pd.DataFrame, summary: pd.DataFrame, runs: Runs, trials: Runs
) -> None:
    """`runs` has an entry for each row of `results`."""
    table = pd.DataFrame(results.to_dict("list")).assign(
        run=[run for run, _ in runs], outcome=[each for _, each in runs]
    )
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["number"] = lambda value, form=".4f": "" if pd.isna(value) else format(value, form)
    overall, ranks = headline(summary), ranks_by_dataset(summary)
    diagram = overall and plots.critical_differences(ranks.mean(), friedman(ranks).critical_difference)
    page = environment.from_string(template).render(
        plan=plan,
        headline=overall,
        overall=across_datasets(summary).to_dict("records") if overall else [],
        diagram=diagram and _published(out, "critical-differences", diagram),
        sections=[
            _section(out, plan, own, summary[summary["dataset"] == name], trials)
            for name, own in table.groupby("dataset", sort=False)
        ],
        failures=table[table["status"] == "failed"].to_dict("records"),
        warnings=sorted({(run.method, text) for run, outcome in runs for text in outcome["warnings"]}),
        versions=_versions([outcome for _, outcome in (*runs, *trials)]),
    )
    write_atomically(out / "report.html", page)


def _published(out: Path, name: str, figure: Figure) -> dict[str, str]:
    write_atomically(out / "plots" / f"{name}.svg", plots.as_bytes(figure, "svg"))
    return {"png": plots.as_png(figure), "svg": f"plots/{name}.svg"}


def _versions(outcomes: Sequence[Outcome]) -> dict[str, list[str]]:
    """Every version that took part. Runs of release 0.1.0 recorded only diffopt's own."""
    found: dict[str, set[str]] = {}
    for outcome in outcomes:
        for name, version in outcome.get("versions", {"diffopt": outcome.get("version", "0.1.0")}).items():
            found.setdefault(name, set()).add(version)
    return {name: sorted(versions) for name, versions in found.items()}


def _section(out: Path, plan: Study, runs: pd.DataFrame, summary: pd.DataFrame, trials: Runs) -> dict[str, Any]:
    dataset, metric = runs["dataset"].iloc[0], runs["metric"].iloc[0]
    by_method = dict(list(runs.groupby("method", sort=False)))
    curves = {
        method: [each["curve"] for each in own["outcome"] if each.get("curve")] for method, own in by_method.items()
    }
    tried: dict[str, list[tuple[float, float]]] = {method: [] for method in by_method}
    for run, outcome in trials:
        if run.dataset == dataset and outcome.get("epsilon"):
            tried[run.method].append((outcome["epsilon"], outcome["metrics"][metric]))

    figures = {}
    if (summary["verdict"] != "failed").any():
        figures["scores"] = plots.scores_and_differences(summary, plan.margin)
        figures["times"] = plots.score_against_time(summary, {m: own["seconds"] for m, own in by_method.items()})
    if any(curves.values()):
        figures["curves"] = plots.learning_curves(metric, curves)
    if any(len({epsilon for epsilon, _ in own}) > 1 for own in tried.values()):
        deviations = {method: own["validation"].std() for method, own in by_method.items()}
        figures["epsilon"] = plots.epsilon_sensitivity(metric, tried, deviations)

    looks = {m: pd.DataFrame([each.get("diagnostics", {}) for each in own["outcome"]]) for m, own in by_method.items()}
    firsts = {method: own.iloc[0] for method, own in by_method.items()}
    return {
        "name": dataset,
        "verdict": verdicts(summary)[0],
        "sizes": {size: runs[f"{size}_size"].mean() for size in ("train", "test")},
        "rows": [
            row._asdict() | {"advice": what_would_decide(row) if row.verdict == "undecided" else ""}
            for row in summary.itertuples()
        ],
        "tuned": {method: _tuned_values(own["tuned"]) for method, own in by_method.items() if own["tuned"].iloc[0]},
        "plots": {kind: _published(out, f"{file_name(dataset)}-{kind}", figure) for kind, figure in figures.items()},
        "without_curve": {method: _why_no_curve(by_method[method]) for method, own in curves.items() if not own},
        "diagnostics": {method: table.mean().to_dict() for method, table in looks.items() if not table.empty},
        "pictures": {
            method: own["outcome"]["figure"] for method, own in firsts.items() if own["outcome"].get("figure")
        },
        "configs": {
            method: (config_as_yaml(own["run"]), is_plain_data(own["run"].config)) for method, own in firsts.items()
        },
    }


def _tuned_values(tuned: pd.Series) -> str:
    """Each setting's value, or its values in the several folds."""
    by_fold = [json.loads(text) for text in tuned.unique()]
    shown = {
        name: dict.fromkeys(
            f"{fold[name]:.3g}" if isinstance(fold[name], float) else str(fold[name]) for fold in by_fold
        )
        for name in by_fold[0]
    }
    return "; ".join(f"{name} = {', '.join(values)}" for name, values in shown.items())


def _why_no_curve(runs: pd.DataFrame) -> str:
    if (runs["status"] == "failed").all():
        return "its runs failed"
    if runs["validation"].isna().all():
        return "it was never validated"
    return "it did not train, or it ended before the trainer's first validation"
