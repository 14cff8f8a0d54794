"""From a study's runs to a row for each data set and method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from . import statistics
from .statistics import Estimate, Scores


def summarise(results: pd.DataFrame, margin: float | None = None) -> pd.DataFrame:
    """A row for each data set and method, best first.

    `low` and `high` bound the mean. `behind_best` is the difference from the data set's best method, which lies between
    `behind_low` and `behind_high`. Each kind of interval holds for all of a data set's methods together, with 95%
    confidence. `p_value` is below 0.05 exactly when the second kind leaves out zero.

    `verdict` is "best", "worse", "equal" (within the margin), "undecided" or "failed". For an undecided method,
    `seeds_to_decide` is a rough count, which is infinite if it would take more data instead.

    Args:
        results: As `compare` returns them. Their `attrs` hold the metric's range, the study's margin and the test set's
            resamples. Without those, scores that are never negative are taken to start at 0, and shares to end at 1.
        margin: The largest difference that does not matter. By default the study's.
    """
    about, runs = results.attrs, results.copy(deep=False)
    runs.attrs = {}  # pandas would copy them in every operation.
    margin = about.get("margin") if margin is None else margin
    rows: list[dict[str, Any]] = []
    for dataset, own in runs.groupby("dataset", sort=False):
        resamples = {
            method: each for (name, method), each in about.get("resamples", {}).items() if name == dataset and each
        }
        rows += _rows(own, resamples, about.get("range") or _likely_range(runs), margin)
    return pd.DataFrame(rows)


def _likely_range(runs: pd.DataFrame) -> tuple[float, float]:
    least, most = runs["score"].min(), runs["score"].max()
    is_share = least >= -1 and 0 < most <= 1 and runs["higher_is_better"].iloc[0]
    return 0 if least >= 0 else -1 if is_share else -math.inf, 1 if is_share else math.inf


def _rows(
    runs: pd.DataFrame, resamples: Mapping[str, Sequence[float]], bounds: tuple[float, float], margin: float | None
) -> Iterator[dict[str, Any]]:
    sign, span = 1 if runs["higher_is_better"].iloc[0] else -1, bounds[1] - bounds[0]
    table = runs.pivot(index=["fold", "seed"], columns="method", values="score")[runs["method"].unique()]
    test_size, train_size = (runs[size].mean() if size in runs else math.nan for size in ("test_size", "train_size"))
    scores = Scores(table, resamples, test_size, train_size)
    order = list((sign * table.mean()).sort_values(ascending=False, kind="stable").index)
    methods, seeds = max(scores.table.shape[1], 1), runs["seed"].nunique()
    for method in order:
        own, score = runs[runs["method"] == method], scores.estimate(method)
        behind = Estimate(0.0, 0.0, 0.0, 0)
        if method != order[0]:
            behind = scores.estimate(order[0], less=method) if sign > 0 else scores.estimate(method, less=order[0])
        low, high = np.clip(score.mean + np.array([-1, 1]) * statistics.reach_of_mean(score, methods), *bounds)
        reach = behind.error * statistics.critical_ratio(methods, behind.freedom)
        if own["score"].isna().all() or method == order[0]:
            verdict = "failed" if own["score"].isna().all() else "best"
        elif margin is not None and abs(behind.mean) + reach <= margin:
            verdict = "equal"
        else:
            verdict = "worse" if behind.mean > reach else "undecided"
        needed = statistics.seeds_to_decide(behind, methods, seeds, margin) if verdict == "undecided" else math.nan
        yield {
            **own.iloc[0][["dataset", "method", "metric"]],
            "runs": own["score"].notna().sum(),
            "failed": own["score"].isna().sum(),
            **{"mean": score.mean, "low": low, "high": high, "seconds": own["seconds"].mean()},
            "behind_best": behind.mean,
            "behind_low": np.clip(behind.mean - reach, -span, span),
            "behind_high": np.clip(behind.mean + reach, -span, span),
            "p_value": statistics.p_value(behind, methods),
            "verdict": verdict,
            "seeds_to_decide": needed,
            "test_size": test_size,
        }


def ranks_by_dataset(summary: pd.DataFrame) -> pd.DataFrame:
    """Each method's rank, 1 being best, on the data sets on which every method has a score."""
    means = summary.pivot(index="dataset", columns="method", values="mean").dropna()
    behind = summary.pivot(index="dataset", columns="method", values="behind_best").loc[means.index]
    return behind.round(12).rank(axis=1)


def across_datasets(summary: pd.DataFrame) -> pd.DataFrame:
    """Each method's mean score and average rank over those data sets, best first."""
    ranks = ranks_by_dataset(summary)
    means = summary.pivot(index="dataset", columns="method", values="mean").loc[ranks.index]
    table = pd.DataFrame({"mean": means.mean(), "average_rank": ranks.mean(), "datasets": len(ranks)})
    return table.sort_values("average_rank").reset_index()
