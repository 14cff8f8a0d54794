"""The published studies in docs/results/: every final run, and each study's summary.

A summary is kept because its intervals count resamples of the test set, which the runs' scores do not hold.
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
    for source, place in (("results.csv", RESULTS), ("summary.csv", _SUMMARIES)):
        rows, target = pd.read_csv(folder / source), place / f"{folder.name}.csv"
        if target.exists():
            before = pd.read_csv(target)
            rows = pd.concat([rows, before[~before["dataset"].isin(rows["dataset"])]])
        rows.to_csv(target, index=False)


def runs(study: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{study}.csv")


def by_dataset(study: str) -> pd.DataFrame:
    return pd.read_csv(_SUMMARIES / f"{study}.csv")


@cache
def summary(study: str) -> pd.DataFrame:
    """For label ranking, each fold's mean over the 21 sets stands in for the sets."""
    if study != "label-ranking":
        return by_dataset(study)
    folds = runs(study).groupby(["method", "seed", "fold", "metric", "higher_is_better"], as_index=False)
    return summarise(folds[["score", "seconds"]].mean(skipna=False).assign(dataset="mean"))


def mean(study: str, method: str, dataset: str | None = None) -> float:
    rows = summary(study)
    (score,) = rows.loc[(rows["method"] == method) & (rows["dataset"] == (dataset or rows["dataset"])), "mean"]
    return float(score)
