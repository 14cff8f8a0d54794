"""Publish studies: `python -m benchmarks.results [runs/STUDY ...]`.

The given folders' runs are copied to docs/results/. The tables and figures of docs/results.md are then made anew from
all that is there.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd
from diffopt.tasks.core.settings import files as config
from diffopt.tasks.core.tables import as_markdown
from diffopt.tasks.study import summarise
from diffopt.tasks.study.plan import Study
from diffopt.tasks.study.summary import across_datasets

from . import published
from .pages import DOCS, replace_section
from .result_plots import intervals_figure, softness_figure

RESULTS = DOCS / "results"
# Intervals from resampling the test set cannot be had from the scores, so studies keep their summaries too.
_BOOTSTRAP = RESULTS / "bootstrap"


def _copy(folder: Path) -> None:
    shutil.copy(folder / "results.csv", RESULTS / f"{folder.name}.csv")
    if folder.name != "label-ranking":  # Its table is about the mean over the sets, which no summary holds.
        _BOOTSTRAP.mkdir(exist_ok=True)
        shutil.copy(folder / "summary.csv", _BOOTSTRAP / f"{folder.name}.csv")


def _runs(study: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{study}.csv")


def _summary(study: str) -> pd.DataFrame:
    """For label ranking, each fold's mean over the 21 sets stands in for the sets."""
    if (_BOOTSTRAP / f"{study}.csv").exists():
        return pd.read_csv(_BOOTSTRAP / f"{study}.csv")
    runs = _runs(study)
    if study == "label-ranking":
        folds = runs.groupby(["method", "seed", "fold", "metric", "higher_is_better"], as_index=False)
        runs = folds[["score", "seconds"]].mean(skipna=False).assign(dataset="mean")
    return summarise(runs)


def _budget(study: str) -> str:
    runs, plan = _runs(study), Study.load(study)
    seeds = runs["seed"].nunique()
    repeats = f"{plan.folds} folds" if plan.folds else f"{seeds} seeds" if seeds > 1 else "one seed"
    tuning = f"{plan.trials} tuning trials a method{' and fold' if plan.folds else ''}" if plan.trials else "no tuning"
    return (
        f"`diffopt compare {study}`: {repeats}, {tuning}. Its {len(runs):,} final runs trained for "
        f"{runs['seconds'].sum() / 60:.1f} minutes in all, and {(runs['status'] != 'ok').sum() or 'none'} failed."
    )


def _ranking(rows: pd.DataFrame) -> pd.DataFrame:
    """One data set's methods, best first."""
    digits = 2 if rows["mean"].max() > 1 else 4

    def with_interval(middle: str, low: str, high: str) -> list[str]:
        return [
            "" if pd.isna(row[low]) else "{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, *row[[middle, low, high]])
            for _, row in rows.iterrows()
        ]

    return pd.DataFrame(
        {
            "Method": rows["method"],
            rows["metric"].iloc[0].replace("_", " "): with_interval("mean", "low", "high"),
            "Behind the best": with_interval("behind_best", "behind_low", "behind_high"),
            "p": rows["p_value"].map(lambda p: f"{p:.3f}" if p >= 0.001 else "below 0.001", na_action="ignore"),
            "Seconds a run": rows["seconds"].round(1),
        }
    )


def _means(summary: pd.DataFrame) -> pd.DataFrame:
    """A row a data set and a column a method, both in the order of their first mention."""
    table = summary.pivot(index="dataset", columns="method", values="mean")
    return table.loc[summary["dataset"].unique(), summary["method"].unique()]


def _label_ranking_tables(summary: pd.DataFrame) -> list[str]:
    by_set = summarise(_runs("label-ranking"))
    ranks = across_datasets(by_set).set_index("method")["average_rank"].round(1)
    overall = _ranking(summary).assign(**{"Average rank": summary["method"].map(ranks)})
    ours, theirs = _means(by_set), published.LABEL_RANKING
    beside = ours[[*theirs.columns, "perturbed-squared", "mlp-fenchel-young"]]
    beside, theirs = (pd.concat([each, each.mean().to_frame("mean").T]) for each in (beside, theirs))
    cells = beside.map("{:.3f}".format)
    for method, scores in theirs.items():
        cells[method] += [f" ({score:.{3 if name == 'mean' else 2}f})" for name, score in scores[cells.index].items()]
    caption = "Set by set, with the published figures in brackets:"
    return [as_markdown(overall), caption, as_markdown(cells.reset_index(names="Set"))]


def section(study: str) -> str:
    """The command, budget, tables and figure of one study, in Markdown."""
    summary = _summary(study)
    datasets = summary.groupby("dataset", sort=False)
    if study == "label-ranking":
        tables = _label_ranking_tables(summary)
    elif len(datasets) > 2:
        tables = [as_markdown(_means(summary).round(3).reset_index(names="Data set"))]
    else:
        tables = [f"On {name}:\n\n" * (len(datasets) > 1) + as_markdown(_ranking(rows)) for name, rows in datasets]
    figure = f"![Scores of the {study} study](results/{study}.png)"
    return "\n\n".join(part.strip() for part in [_budget(study), *tables, figure])


def main(folders: list[Path]) -> None:
    for folder in folders:
        _copy(folder)
    for study in config.bundled("studies"):
        replace_section(DOCS / "results.md", study, section(study))
        summary = _summary(study)
        figure = softness_figure(summary) if study == "epsilon" else intervals_figure(study, summary)
        figure.savefig(RESULTS / f"{study}.png", dpi=90)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
