"""Summarise a study's runs in a row for each data set and method."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..storage.study_record import Items, read_record, results_of
from .answer import answer_of
from .choice import recommended_method
from .statistics import Estimate, Scored, Scores, is_worse

_MARGIN_OF_THE_DISTANCE, _MARGIN_OF_A_RANGE, _MARGIN_OF_A_SCORE = 0.05, 0.01, 0.02
# Older studies lack some of these columns.
_OPTIONAL_COLUMNS = {
    "tuned": "",
    "plain": False,
    "privileged": False,
    "published": False,
    "test_size": math.nan,
    "validation_size": math.nan,
}


def summarise(results: str | Path | pd.DataFrame, margin: float | None = None) -> pd.DataFrame:
    """Compute a study's verdicts, as its report shows them.

    `low` and `high` bound the mean. `behind_best` is the difference from the data set's best method, which lies between
    `behind_low` and `behind_high`. Each kind of interval holds for all of a data set's methods together, with 95%
    confidence. `p_value` is below 0.05 exactly when the difference's interval leaves out zero. `seconds` is the median
    training time. Beside runs of your own, published ones have none, as times from two machines do not compare.

    `verdict` is "best", "worse", "equal" (within the margin), "undecided", "privileged" (given more than the others),
    "unreliable" (some runs failed) or "failed". For an undecided method,
    `seeds_to_decide` is a rough count, which is infinite if it would take more data instead.

    `answer` tells whether a solver pays on the data set: "pays", "not needed", "undecided" or "no plain method".
    `recommended` marks the best method, or an equal one that needs no solver or is clearly cheaper.

    Args:
        results: A study's folder, or the table that `compare` returned. A table that is read from `results.csv` lacks
            the scores on each test item, so without folds it decides nothing.
        margin: The largest difference that does not matter. By default it is the study's.

    Returns:
        A table with a row for each data set and method, best first.
    """
    if not isinstance(results, pd.DataFrame):
        record = read_record(Path(results))
        if not record["results"]:
            raise ValueError(f"{results} holds no results, as its study has not ended. Run it again to resume it.")
        results = results_of(record)
    items, bounds = results.attrs.get("items", Items([])), results.attrs.get("range") or _likely_range(results)
    margin = results.attrs.get("margin") if margin is None else margin
    missing = {name: value for name, value in _OPTIONAL_COLUMNS.items() if name not in results}
    results = results.assign(**missing)
    if not results["published"].all():
        results["seconds"] = results["seconds"].mask(results["published"])
    datasets = results.groupby("dataset", sort=False)
    summary = pd.DataFrame(row for _, runs in datasets for row in _rows(runs, items, bounds, margin))
    return summary.assign(recommended=summary["method"] == recommended_method(summary))


def _likely_range(runs: pd.DataFrame) -> tuple[float, float]:
    """Guess a metric's range: scores that are never negative start at 0, and shares end at 1."""
    least, most = runs["score"].min(), runs["score"].max()
    is_share = least >= -1 and 0 < most <= 1 and runs["higher_is_better"].iloc[0]
    return 0 if least >= 0 else -1 if is_share else -math.inf, 1 if is_share else math.inf


def _default_margin(best: float, sign: int, bounds: tuple[float, float]) -> float:
    """Return a share of the best score's distance from a perfect one, or of the score itself if none is perfect."""
    perfect = bounds[1] if sign > 0 else bounds[0]
    if math.isfinite(perfect):
        return min(_MARGIN_OF_THE_DISTANCE * abs(perfect - best), _MARGIN_OF_A_RANGE * (bounds[1] - bounds[0]))
    may_be_a_percentage = sign > 0 and 0 < best <= 100
    return min(_MARGIN_OF_A_SCORE * abs(best), _default_margin(best, 1, (0, 100)) if may_be_a_percentage else math.inf)


def _scores(runs: pd.DataFrame, items: Items) -> Scores:
    scored: dict[str, list[Scored]] = {}
    tuned: dict[str, float] = {}
    for run in runs[runs["score"].notna()].itertuples():
        own = items.of_run.get((run.dataset, run.method, run.fold, run.seed), (np.empty(0),))
        scored.setdefault(run.method, []).append(Scored(run.fold, run.seed, run.score, *own))
        if isinstance(run.tuned, str) and run.tuned:
            ratio = run.test_size / run.validation_size
            tuned[run.method] = 1.0 if math.isnan(ratio) else ratio
    return Scores(scored, runs["test_size"].mean(), tuned)


def _rows(
    runs: pd.DataFrame, items: Items, bounds: tuple[float, float], given_margin: float | None
) -> list[dict[str, Any]]:
    """Return the summary's rows for one data set, best first."""
    sign, span = 1 if runs["higher_is_better"].iloc[0] else -1, bounds[1] - bounds[0]
    scores, by_method = _scores(runs, items), dict(list(runs.groupby("method", sort=False)))
    standings = {method: _standing(own, has_peers=not runs["privileged"].all()) for method, own in by_method.items()}
    order = sorted(scores.folds, key=lambda method: -sign * scores.mean(method))
    order = list(dict.fromkeys([method for method in order if not standings[method]][:1] + order))
    leads = scores.leads_of(order[0], sign) if order else {}
    margin = _default_margin(scores.mean(order[0]), sign, bounds) if order else math.nan
    margin = margin if given_margin is None else given_margin
    rows = []
    for method in dict.fromkeys([*order, *by_method]):
        own, score = by_method[method], scores.estimate(method) if method in order else Estimate(math.nan)
        behind, among = leads.get(method, (Estimate(0.0 if method in order else math.nan), 1))
        low, high = np.clip(score.mean + np.array([-1, 1]) * score.half_width_of_mean(max(len(order), 1)), *bounds)
        half_width = behind.half_width(among)
        is_equal = abs(behind.mean) + half_width <= margin
        # Only a margin that the user chose can overrule a difference that is shown.
        if is_worse(behind, among) and not (is_equal and given_margin is not None):
            verdict = "worse"
        else:
            verdict = standings[method] or ("best" if method == order[0] else "equal" if is_equal else "undecided")
        needed = behind.seeds_to_decide(among, scores.seeds[method], margin) if verdict == "undecided" else math.nan
        rows.append(
            {
                **own.iloc[0][["dataset", "method", "metric"]],
                **{"runs": int(own["score"].notna().sum()), "failed": int(own["score"].isna().sum())},
                **{"mean": score.mean, "low": low, "high": high},
                "seconds": own.loc[own["score"].notna(), "seconds"].median(),
                "behind_best": behind.mean,
                "behind_low": np.clip(behind.mean - half_width, -span, span),
                "behind_high": np.clip(behind.mean + half_width, -span, span),
                "p_value": behind.p_value(among),
                "verdict": verdict,
                "seeds_to_decide": needed,
                "test_size": own["test_size"].mean(),
                "margin": margin,
                **{name: bool(own[name].iloc[0]) for name in ("plain", "privileged")},
            }
        )
    answer = answer_of(pd.DataFrame(rows), scores, sign)
    return [row | {"answer": answer} for row in rows]


def _standing(runs: pd.DataFrame, has_peers: bool) -> str | None:
    """Return the verdict of a method that cannot be the best, or None. Runs that survive may be the lucky ones."""
    if runs["score"].isna().any():
        return "unreliable" if runs["score"].notna().any() else "failed"
    return "privileged" if has_peers and runs["privileged"].iloc[0] else None


def ranks_by_dataset(summary: pd.DataFrame) -> pd.DataFrame:
    """Rank the methods, 1 being best, on each data set on which all have a score. Privileged ones are left out."""
    summary = summary[~summary["method"].isin(summary.loc[summary["verdict"] == "privileged", "method"])]
    means = summary.pivot(index="dataset", columns="method", values="mean").dropna()
    behind = summary.pivot(index="dataset", columns="method", values="behind_best").loc[means.index]
    return behind.round(12).rank(axis=1)


def across_datasets(summary: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean score and average rank, best first, over the data sets that all methods share."""
    ranks = ranks_by_dataset(summary)
    means = summary.pivot(index="dataset", columns="method", values="mean").loc[ranks.index, ranks.columns]
    table = pd.DataFrame({"mean": means.mean(), "average_rank": ranks.mean(), "datasets": len(ranks)})
    return table.sort_values("average_rank").reset_index()
