"""Publish studies: `python -m benchmarks.results [runs/STUDY ...]`.

The given folders' runs are copied to docs/results/. The tables and figures of docs/results.md, and the README's
headline figures, are then made anew from all that is there.
"""

import sys
from pathlib import Path

import pandas as pd
from diffopt.tasks.core.settings import files as config
from diffopt.tasks.core.tables import as_markdown
from diffopt.tasks.study.summary import across_datasets

from . import headlines, published, stored
from .pages import DOCS, replace_section
from .result_plots import intervals_figure, softness_figure, sparsity_figure

# The rows of the overview: a study, its data set, and the method that trains with no solver.
_OVERVIEW = (
    ("pruning", "99%-tuned", "gradual-magnitude"),
    ("feature-selection", "isolet", "group-lasso"),
    ("feature-selection", "coil20", "group-lasso"),
    ("label-ranking", "mean", "random-forest"),
    ("learning-to-rank", "mq2008", "lambdarank"),
    ("digit-sorting", "mnist", None),
    ("knn", "digits", "cross-entropy"),
    ("knn", "mnist", "cross-entropy"),
    ("topk-classification", "mnist", "cross-entropy"),
    ("quantile-regression", "concrete-50", "huber"),
    ("quantile-regression", "bio-50", "huber"),
    ("quantile-regression", "bio-outliers-50", "huber"),
    ("shortest-path", "generated", "no-solver"),
    ("energy-knapsack", "energy", "regression"),
    ("generated-decisions", "degree-6", "regression"),
    ("tagging", "ud-ewt", "each-word-alone"),
    ("chunking", "conll2000", "each-word-within-scheme"),
    ("parsing", "ud-ewt", "each-word-alone"),
    ("word-ordering", "beam-5", "teacher-forcing"),
    ("beam-tagging", "ud-ewt", "teacher-forcing"),
    ("beam-search", "multi30k", "teacher-forcing"),
    ("topk-attention", "multi30k", "softmax"),
)


def _digits(rows: pd.DataFrame) -> int:
    return 2 if rows["mean"].max() > 5 else 4


def overview() -> str:
    """Each study's winner beside its baseline."""
    lines = []
    for study, dataset, baseline in _OVERVIEW:
        rows = stored.summary(study).groupby("dataset").get_group(dataset).set_index("method", drop=False)
        named = rows["method"] + rows["mean"].map(f" {{:.{_digits(rows)}f}}".format)
        lines.append(
            {
                "Study": study,
                "Data": "21 sets" if dataset == "mean" else dataset,
                "Score": rows["metric"].iloc[0].replace("_", " "),
                "Best": named.iloc[0],
                "Shown to be worse": f"{(rows['verdict'] == 'worse').sum()} of {len(rows) - 1}",
                "With no solver": baseline and f"{named[baseline]}: {rows.loc[baseline, 'verdict']}",
            }
        )
    return as_markdown(pd.DataFrame(lines)).strip()


def _budget(study: str) -> str:
    """Seeds, folds and trials, by data set where those differ, and then the time that the final runs took."""
    runs, budgets = stored.runs(study), {}
    for dataset, own in runs.groupby("dataset", sort=False):
        folds, seeds = own["fold"].nunique(), own.groupby("fold")["seed"].nunique().max()
        trials = stored.by_dataset(study).groupby("dataset")["trials"].max()[dataset]
        repeats = [f"{folds} folds"] * (folds > 1) + [f"{seeds} seeds"] * int(seeds > 1) or ["one seed"]
        tuning = f"{trials} tuning trials a method{' and fold' * (folds > 1)}" if trials else "no tuning"
        budgets.setdefault(", ".join([*repeats, tuning]), []).append(dataset)
    budget = "; ".join(f"on {' and '.join(names)}, " * (len(budgets) > 1) + each for each, names in budgets.items())
    return (
        f"`diffopt compare {study}`: {budget}. Its {len(runs):,} final runs trained for "
        f"{runs['seconds'].sum() / 60:.1f} minutes in all, and {(runs['status'] != 'ok').sum() or 'none'} failed."
    )


def _ranking(rows: pd.DataFrame) -> pd.DataFrame:
    """One data set's methods, best first."""
    template = "{{:.{0}f}} ({{:.{0}f}} to {{:.{0}f}})".format(_digits(rows))

    def with_interval(middle: str, low: str, high: str) -> list[str]:
        return ["" if pd.isna(row[low]) else template.format(*row[[middle, low, high]]) for _, row in rows.iterrows()]

    return pd.DataFrame(
        {
            "Method": rows["method"],
            rows["metric"].iloc[0].replace("_", " "): with_interval("mean", "low", "high"),
            "Behind the best": with_interval("behind_best", "behind_low", "behind_high"),
            "p": rows["p_value"].map(lambda p: f"{p:.3f}" if p >= 0.001 else "below 0.001", na_action="ignore"),
            "Seconds a run": rows["seconds"].round(1),
        }
    )


def _grid(summary: pd.DataFrame, values: str) -> pd.DataFrame:
    """A row a data set and a column a method, both in the order of their first mention."""
    table = summary.pivot(index="dataset", columns="method", values=values)
    return table.loc[summary["dataset"].unique(), summary["method"].unique()]


def _many_datasets_tables(summary: pd.DataFrame) -> list[str]:
    cells = _grid(summary, "mean").map("{:.3f}".format) + _grid(summary, "verdict").map({"worse": " †"}.get).fillna("")
    return [
        as_markdown(cells.reset_index(names="Data set")),
        "† marks a method that is shown to be worse than its row's best.",
    ]


def _label_ranking_tables(summary: pd.DataFrame) -> list[str]:
    by_set = stored.by_dataset("label-ranking")
    ranks = across_datasets(by_set).set_index("method")["average_rank"].round(1)
    overall = _ranking(summary).assign(**{"Average rank": summary["method"].map(ranks)})
    ours, theirs = _grid(by_set, "mean"), published.LABEL_RANKING
    beside = ours[[*theirs.columns, "perturbed-squared", "mlp-fenchel-young", "random-forest"]]
    beside, theirs = (pd.concat([each, each.mean().to_frame("mean").T]) for each in (beside, theirs))
    cells = beside.map("{:.3f}".format)
    for method, scores in theirs.items():
        cells[method] += [f" ({score:.{3 if name == 'mean' else 2}f})" for name, score in scores[cells.index].items()]
    caption = "Set by set, with the published figures in brackets:"
    return [as_markdown(overall), caption, as_markdown(cells.reset_index(names="Set"))]


def _gain_by_width(summary: pd.DataFrame) -> pd.DataFrame:
    means, verdicts = _grid(summary, "mean"), _grid(summary, "verdict")
    table = means[["teacher-forcing", "likelihood-hard"]].assign(
        Gain=means["likelihood-hard"] - means["teacher-forcing"]
    )
    table = table.map("{:.2f}".format).assign(**{"Beside the best, teacher forcing is": verdicts["teacher-forcing"]})
    return table.rename(index=lambda name: int(name.removeprefix("beam-"))).sort_index().reset_index(names="Beam")


def section(study: str) -> str:
    """The command, budget and tables of one study, in Markdown."""
    summary = stored.summary(study)
    datasets = summary.groupby("dataset", sort=False)
    if study == "label-ranking":
        tables = _label_ranking_tables(summary)
    elif study == "pruning":
        tuned = summary["dataset"] == "99%-tuned"
        tables = [as_markdown(_ranking(summary[tuned])), "After 300 steps:", *_many_datasets_tables(summary[~tuned])]
    elif study == "word-ordering":
        tables = [as_markdown(_ranking(datasets.get_group("beam-5"))), as_markdown(_gain_by_width(summary))]
    elif len(datasets) > 2:
        tables = _many_datasets_tables(summary)
    else:
        tables = [f"On {name}:\n\n" * (len(datasets) > 1) + as_markdown(_ranking(rows)) for name, rows in datasets]
    links = f"See [the plot](results/{study}.png) or [the runs](results/{study}.csv)."
    return "\n\n".join(part.strip() for part in [f"{_budget(study)} {links}", *tables])


def main(folders: list[Path]) -> None:
    for folder in folders:
        stored.publish(folder)
    for study in config.bundled("studies"):
        replace_section(DOCS / "results.md", study, section(study))
        summary = stored.summary(study)
        curves = {"epsilon": softness_figure, "pruning": sparsity_figure}
        figure = curves[study](summary) if study in curves else intervals_figure(study, summary)
        figure.savefig(stored.RESULTS / f"{study}.png", dpi=90)
    replace_section(DOCS / "results.md", "overview", overview())
    headlines.write()


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
