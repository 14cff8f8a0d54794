"""The published studies in docs/results/: every final run, and each study's summary.

A summary is kept because its intervals come from the scores on each test item, which are not published.
"""

from functools import cache
from pathlib import Path

import pandas as pd
from diffopt.tasks.study import summarise

from .pages import DOCS

RESULTS = DOCS / "results"
_SUMMARIES = RESULTS / "summaries"


def publish(folder: Path) -> None:
    """Take over a study folder's data sets. The study's other data sets keep their published rows."""
    trials = pd.read_csv(folder / "trials.csv")
    searched = trials[trials["length"] == trials.groupby("dataset")["length"].transform("first")]
    budgets = searched.groupby(["dataset", "method", "fold"]).size().groupby("dataset").max()
    summary = summarise(folder).assign(trials=lambda rows: rows["dataset"].map(budgets).fillna(0).astype(int))
    for rows, place in ((pd.read_csv(folder / "results.csv"), RESULTS), (summary, _SUMMARIES)):
        target = place / f"{folder.name}.csv"
        if target.exists():
            before = pd.read_csv(target)
            rows = pd.concat([rows, before[~before["dataset"].isin(rows["dataset"])]])[rows.columns]
        rows.to_csv(target, index=False)
    if folder.name == "label-ranking":
        folds = runs(folder.name).groupby(["method", "seed", "fold", "metric", "higher_is_better"], as_index=False)
        means = folds[["score", "seconds"]].mean(skipna=False).assign(dataset="mean")
        summarise(means).to_csv(_SUMMARIES / "label-ranking-mean.csv", index=False)


def runs(study: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{study}.csv")


def by_dataset(study: str) -> pd.DataFrame:
    return pd.read_csv(_SUMMARIES / f"{study}.csv")


@cache
def summary(study: str) -> pd.DataFrame:
    """For label ranking, each fold's mean over the 21 sets stands in for the sets."""
    return by_dataset("label-ranking-mean" if study == "label-ranking" else study)


def mean(study: str, method: str, dataset: str | None = None) -> float:
    rows = summary(study)
    (score,) = rows.loc[(rows["method"] == method) & (rows["dataset"] == (dataset or rows["dataset"])), "mean"]
    return float(score)
