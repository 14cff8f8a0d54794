"""Rank a board's methods over its data sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..storage.study_record import Record, results_of
from .statistics import LEVEL, friedman
from .summary import summarise

_FEWEST_SETS_TO_TEST = 3


class Standings(NamedTuple):
    """The results of one board.

    Attributes:
        verdicts: The summaries of its data sets, one below the other.
        table: A row for each method, best first, and last those that ran on only some `datasets`. `average_rank` goes
            by the test scores and `validation_rank` by those on validation. `seconds` adds up a published method's
            median training time on each data set, and `seconds_here` that of one which was trained on this machine.
        test: A sentence with the outcome of Friedman's test.
    """

    verdicts: pd.DataFrame
    table: pd.DataFrame
    test: str


def standings(records: Sequence[Record]) -> Standings:
    """Rank the methods in these records, of which there is one for each data set."""
    verdicts = pd.concat([summarise(results_of(record)) for record in records], ignore_index=True)
    runs = pd.DataFrame([row for record in records for row in record["results"]])
    runs["published"] = runs["published"].eq(True) if "published" in runs else False
    runs["merit"] = runs["validation"].where(runs["higher_is_better"], -runs["validation"])
    by_cell = runs.groupby(["dataset", "method"], sort=False)
    # A method that failed comes last there, as leaving that data set out would reward it.
    has_failed = by_cell["score"].agg(lambda scores: scores.isna().any())
    behind = verdicts.set_index(["dataset", "method"])["behind_best"].reindex(has_failed.index).round(12)
    ranks = _ranks(behind.mask(has_failed, np.inf).unstack())
    on_validation = _ranks((-by_cell["merit"].mean()).fillna(np.inf).mask(has_failed, np.inf).unstack())
    seconds = by_cell["seconds"].median().groupby("method").sum(min_count=1)
    is_published = runs.groupby("method")["published"].all()
    table = pd.DataFrame(
        {
            "average_rank": ranks.mean(),
            "validation_rank": on_validation.mean(),
            "datasets": ranks.count(),
            "seconds": seconds.where(is_published),
            "seconds_here": seconds.mask(is_published),
            "plain": runs.groupby("method")["plain"].all(),
        }
    )
    order = table.assign(is_partial=table["datasets"] < len(ranks)).sort_values(["is_partial", "average_rank"]).index
    return Standings(verdicts, table.loc[order], _test(ranks.dropna(axis=1)))


def _ranks(losses: pd.DataFrame) -> pd.DataFrame:
    """Rank each data set's methods, given a row of losses for it that is NaN where a method did not take part.

    Ranks are among the methods that took part everywhere, so that they mean the same on every data set. Any other
    method gets the place between the two that it lies between.
    """
    complete = losses.dropna(axis=1)
    places = {
        method: complete.lt(own, axis=0).sum(axis=1) + complete.eq(own, axis=0).sum(axis=1) / 2 + 0.5
        for method, own in losses.items()
    }
    return pd.DataFrame(places).where(losses.notna())


def _test(ranks: pd.DataFrame) -> str:
    sets, methods = ranks.shape
    if sets < _FEWEST_SETS_TO_TEST or methods < 3:
        return "There are too few data sets or methods for Friedman's test."
    test, average = friedman(ranks), ranks.mean().sort_values()
    subject = f"The {methods} methods that ran on all {sets} data sets"
    if test.p_value >= LEVEL:
        return f"{subject} are not shown to differ in rank (Friedman's test, p = {test.p_value:.2g})."
    behind = average.index[average - average.iloc[0] > test.critical_difference]
    return (
        f"{subject} differ in rank (Friedman's test, p = {test.p_value:.2g}). Two average ranks must differ by "
        f"{test.critical_difference:.1f} to count. That far behind the first: {', '.join(behind) or 'none'}."
    )
