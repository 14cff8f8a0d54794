"""Means with intervals, paired comparisons, and the verdict in words."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

_LEVEL = 0.05


class _Estimate(NamedTuple):
    """A mean, its 95% interval, and the two-sided p-value of its being zero."""

    mean: float
    low: float
    high: float
    p_value: float


def _over_runs(scores: pd.Series) -> _Estimate:
    """By Student's t over seeds or, if there are folds, over their means.

    Folds share training rows, which makes their scores alike, so the variance takes Nadeau and Bengio's correction.
    """
    units = scores.dropna()
    folds, error = units.index.get_level_values("fold").nunique(), units.sem()
    if folds > 1:
        units = units.groupby("fold").mean()
        error = math.sqrt(units.var() * (1 / folds + 1 / (folds - 1)))
    mean, law = float(units.mean()), stats.t(len(units) - 1)
    margin = error * law.ppf(1 - _LEVEL / 2)
    return _Estimate(
        mean, mean - margin, mean + margin, float(mean == 0) if error == 0 else 2 * law.sf(abs(mean) / error)
    )


def _over_resamples(scores: pd.Series, resamples: np.ndarray[Any, Any]) -> _Estimate:
    """By the percentiles of a bootstrap over the test set."""
    low, high = np.quantile(resamples, [_LEVEL / 2, 1 - _LEVEL / 2])
    rarer_side = min((resamples <= 0).sum(), (resamples >= 0).sum())
    return _Estimate(float(scores.mean()), low, high, min(1.0, 2 * (rarer_side + 1) / (len(resamples) + 1)))


def _holm(p_values: pd.Series) -> pd.Series:
    ascending = p_values.dropna().sort_values()
    return (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each data set and method, best first.

    `low` and `high` bound the mean with 95% confidence. `behind_best` is the mean paired difference from the data
    set's best method, within `behind_low` and `behind_high`. `p_value` tests it, with Holm's correction for all pairs
    of that data set's methods. With one run a method these come from `results.attrs["resamples"]`, if it has them.
    """
    resamples = results.attrs.get("resamples", {})
    return pd.DataFrame(
        row
        for dataset, runs in results.groupby("dataset", sort=False)
        for row in _summary_rows(
            runs, {method: each for (name, method), each in resamples.items() if name == dataset and each}
        )
    )


def _summary_rows(runs: pd.DataFrame, resamples: Mapping[str, list[float]]) -> Iterator[dict[str, Any]]:
    sign = 1 if runs["higher_is_better"].iloc[0] else -1
    scores = runs.pivot(index=["fold", "seed"], columns="method", values="score")
    order = list((sign * scores.mean()).sort_values(ascending=False, kind="stable").index)

    def estimate(*terms: tuple[int, str]) -> _Estimate:
        combined = sum(factor * scores[method] for factor, method in terms)
        if len(scores) > 1 or any(method not in resamples for _, method in terms):
            return _over_runs(combined)
        return _over_resamples(combined, np.sum([factor * np.array(resamples[method]) for factor, method in terms], 0))

    # The best is picked after the fact, so every pair counts as a comparison made. Its own pairs come first.
    pairs = [estimate((sign, better), (-sign, worse)) for better, worse in itertools.combinations(order, 2)]
    p_values = [math.nan, *_holm(pd.Series([pair.p_value for pair in pairs], dtype=float))]
    behind = [_Estimate(0.0, math.nan, math.nan, math.nan), *pairs]
    for method, difference, p_value in zip(order, behind, p_values, strict=False):
        own, score = runs[runs["method"] == method], estimate((1, method))
        yield {
            **own.iloc[0][["dataset", "method", "metric"]],
            "runs": own["score"].notna().sum(),
            "failed": own["score"].isna().sum(),
            **{"mean": score.mean, "low": score.low, "high": score.high, "seconds": own["seconds"].mean()},
            **{"behind_best": difference.mean, "behind_low": difference.low, "behind_high": difference.high},
            "p_value": p_value,
        }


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
    tables = [
        summary.drop(columns=["behind_low", "behind_high"]),
        *([across_datasets(summary)] if summary["dataset"].nunique() > 1 else []),
    ]
    shown = [
        table.to_string(index=False, na_rep="-", float_format="{:.4f}".format, formatters={"seconds": "{:.1f}".format})
        for table in tables
    ]
    return "\n\n".join([*shown, "\n".join(verdicts(summary))])
