"""Means with intervals, paired comparisons, and the verdict in words."""

import math

import pandas as pd
from scipy import stats

_LEVEL = 0.05
_COLUMNS = ["dataset", "method", "metric", "runs", "failed", "mean", "low", "high", "seconds", "behind_best", "p_value"]


def _independent_units(scores: pd.Series) -> tuple[pd.Series, float]:
    """The values to do statistics on, and the standard error of their mean.

    With folds, seeds are averaged within each. Folds share training rows, which makes their scores alike, so the
    variance takes Nadeau and Bengio's correction.
    """
    folds = scores.index.get_level_values("fold").nunique()
    if folds < 2:
        return scores, float(scores.sem())
    by_fold = scores.groupby("fold").mean()
    return by_fold, math.sqrt(by_fold.var() * (1 / folds + 1 / (folds - 1)))


def _p_value(differences: pd.Series) -> float:
    """Of a two-sided paired t-test."""
    units, error = _independent_units(differences.dropna())
    if len(units) < 2:
        return math.nan
    if error == 0:
        return float(units.mean() == 0)
    return float(2 * stats.t.sf(abs(units.mean()) / error, len(units) - 1))


def _holm(p_values: pd.Series) -> pd.Series:
    ascending = p_values.dropna().sort_values()
    return (ascending * range(len(ascending), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each data set and method, best first.

    `low` and `high` bound the mean with 95% confidence. `behind_best` is the mean paired difference from the data
    set's best method, and `p_value` tests it, with Holm's correction for all pairs of that data set's methods.
    """
    sign = 1 if results["higher_is_better"].iloc[0] else -1
    tables = []
    for dataset, runs in results.groupby("dataset", sort=False):
        scores = runs.pivot(index=["fold", "seed"], columns="method", values="score")
        order = list((sign * scores.mean()).sort_values(ascending=False, kind="stable").index)
        # The best is picked after the fact, so every pair counts as a comparison made.
        pairs = {(a, b): _p_value(scores[a] - scores[b]) for i, a in enumerate(order) for b in order[i + 1 :]}
        corrected = _holm(pd.Series(list(pairs.values()), dtype=float))
        against_best = dict(zip(order[1:], corrected, strict=False))
        for method in order:
            own = scores[method].dropna()
            units, error = _independent_units(own)
            margin = error * stats.t.ppf(1 - _LEVEL / 2, len(units) - 1)
            tables.append(
                [
                    *(dataset, method, runs["metric"].iloc[0], len(own), len(scores) - len(own)),
                    *(own.mean(), units.mean() - margin, units.mean() + margin),
                    runs.loc[runs["method"] == method, "seconds"].mean(),
                    (sign * (scores[order[0]] - scores[method])).mean(),
                    against_best.get(method, math.nan),
                ]
            )
    return pd.DataFrame(tables, columns=_COLUMNS)


def across_datasets(summary: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean score and average rank, over the data sets on which every method has a score."""
    means, behind = (
        summary.pivot(index="dataset", columns="method", values=v).dropna() for v in ("mean", "behind_best")
    )
    table = pd.DataFrame(
        {"mean": means.mean(), "average_rank": behind.round(12).rank(axis=1).mean(), "datasets": len(means)}
    )
    return table.sort_values("average_rank").reset_index()


def verdicts(summary: pd.DataFrame) -> list[str]:
    """A sentence for each data set."""
    sentences = []
    for dataset, rows in summary.groupby("dataset", sort=False):
        scored = rows[rows["runs"] > 0]
        if scored.empty:
            sentences.append(f"{dataset}: every run failed.")
            continue
        best, rest = scored.iloc[0], scored.iloc[1:]
        sentence = f"{dataset}: {best['method']} has the best mean {best['metric']}, {best['mean']:.4g}."
        for names, wording in (
            (rest[rest["p_value"] < _LEVEL], "It beats {}."),
            (rest[rest["p_value"] >= _LEVEL], "It cannot be told apart from {}."),
            (rest[rest["p_value"].isna()], "One run is too few to compare it with {}."),
        ):
            if len(names):
                sentence += " " + wording.format(", ".join(names["method"]))
        sentences.append(sentence)
    return sentences


def as_text(summary: pd.DataFrame) -> str:
    """The summary for a terminal."""
    tables = [summary, *([across_datasets(summary)] if summary["dataset"].nunique() > 1 else [])]
    shown = [
        table.to_string(index=False, na_rep="-", float_format="{:.4f}".format, formatters={"seconds": "{:.1f}".format})
        for table in tables
    ]
    return "\n\n".join([*shown, "\n".join(verdicts(summary))])
