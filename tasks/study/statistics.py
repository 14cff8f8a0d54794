"""How far apart methods' mean scores are, and how surely, on one data set.

Each difference is tested by Tukey's range test, so all pairs hold together at 95%, and choosing the best after the fact
costs nothing more. Its variance has two parts: the runs' scatter, and the test set's sampling noise. A few seeds tell
little about one method's scatter, so it is pulled towards that of all methods by two degrees of freedom.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

LEVEL = 0.05
_BORROWED_FREEDOM = 2
_MOST_FREEDOM = 120
_MOST_SEEDS = 1000


class Estimate(NamedTuple):
    """A mean score, or a difference of two.

    Attributes:
        mean: Its value.
        of_runs: The part of its variance that more seeds would shrink.
        of_data: The part that only more data would.
        freedom: The degrees of freedom of their sum. 0 if nothing tells the variance.
    """

    mean: float
    of_runs: float
    of_data: float
    freedom: int

    @property
    def error(self) -> float:
        return math.sqrt(self.of_runs + self.of_data) if self.freedom else math.nan


@cache
def critical_ratio(methods: int, freedom: int) -> float:
    """How many standard errors a difference must pass."""
    if freedom == 0:
        return math.nan
    # It lies between one t-test's and Bonferroni's. Searching there takes a quarter of the time of SciPy's `ppf`.
    low, high = stats.t.isf([LEVEL, LEVEL / max(methods, 2) ** 2], freedom)
    return float(optimize.brentq(lambda ratio: math.log(_tail(ratio, methods, freedom) / LEVEL), low, high, xtol=1e-8))


def _tail(ratio: float, methods: int, freedom: int) -> float:
    return float(stats.studentized_range.sf(ratio * math.sqrt(2), max(methods, 2), freedom))


def p_value(difference: Estimate, methods: int) -> float:
    if not difference.freedom:
        return math.nan
    if difference.error == 0:
        return float(difference.mean == 0)
    return _tail(abs(difference.mean) / difference.error, methods, difference.freedom)


def reach_of_mean(score: Estimate, methods: int) -> float:
    """Half the width of an interval that holds for all methods' means together, by Šidák's rule."""
    return score.error * float(stats.t.isf((1 - (1 - LEVEL) ** (1 / methods)) / 2, score.freedom))


def seeds_to_decide(difference: Estimate, methods: int, seeds: int, margin: float | None) -> float:
    """About how many seeds would show the difference, or show it within the margin, if it stayed as it is."""
    room = max(abs(difference.mean), (margin or 0) - abs(difference.mean))
    if not difference.freedom or difference.of_runs == 0:
        return math.nan
    allowed = (
        room / critical_ratio(methods, min(_MOST_FREEDOM, max(30, difference.freedom)))
    ) ** 2 - difference.of_data
    needed = seeds * difference.of_runs / allowed if allowed > 0 else math.inf
    return max(seeds + 1, math.ceil(needed)) if needed <= _MOST_SEEDS else math.inf


class Scores:
    """One data set's scores, with a row for each fold and seed and a column for each method.

    Args:
        table: Indexed by fold and seed, with NaN for a run that failed.
        resamples: For each method, its mean score on bootstrap samples of the test set.
        test_size: Examples in the test set, or NaN.
        train_size: Examples in the training set, or NaN.
    """

    def __init__(
        self, table: pd.DataFrame, resamples: Mapping[str, Sequence[float]], test_size: float, train_size: float
    ) -> None:
        self.table = table.dropna(axis=1, how="all")
        self.means, self.counts = self.table.mean().to_numpy(), self.table.count().to_numpy()
        self.variances = self.table.var().fillna(0).to_numpy()
        self.resamples = resamples
        self.test_size = test_size
        self.folds = table.index.get_level_values("fold").nunique()
        self.overlap = test_size / train_size if test_size > 0 and train_size > 0 else 1 / max(self.folds - 1, 1)
        values = self.table.to_numpy(float)[self.table.notna().to_numpy(bool)]
        counts = values * test_size
        self.is_share = bool(((values >= 0) & (values <= 1) & (abs(counts - counts.round()) < 1e-6 * test_size)).all())
        self.least_variance = (
            0.0 if self.is_share or resamples else _resolution(values, bool((self.table.nunique() > 1).any())) ** 2 / 4
        )

    def estimate(self, method: str, less: str | None = None) -> Estimate:
        """The mean score of a method, or its lead over another."""
        signs = {method: 1} if less is None else {method: 1, less: -1}
        if not signs.keys() <= set(self.table):
            return Estimate(math.nan, math.nan, math.nan, 0)
        return self._over_folds(signs) if self.folds > 1 else self._over_seeds(signs)

    def _over_seeds(self, signs: Mapping[str, int]) -> Estimate:
        places = [self.table.columns.get_loc(name) for name in signs]
        counts, freedoms = self.counts, self.counts - 1
        mean = float(self.means[places] @ list(signs.values()))
        of_data = self._test_noise(signs, mean)
        if freedoms.sum() == 0:  # With one run of each, only resamples can tell anything.
            return Estimate(mean, 0.0, of_data, _MOST_FREEDOM if signs.keys() <= self.resamples.keys() else 0)

        # The variance is a weighted sum of all methods' own, whose degrees of freedom are Satterthwaite's.
        weights = np.zeros(len(counts))
        for place in places:
            share = 1 / (counts[place] * (freedoms[place] + _BORROWED_FREEDOM))
            weights += share * _BORROWED_FREEDOM * freedoms / freedoms.sum()
            weights[place] += share * freedoms[place]
        terms = (weights * self.variances)[freedoms > 0]
        of_runs = max(terms.sum(), (self.least_variance / counts[places]).sum())
        doubt = (terms**2 / freedoms[freedoms > 0]).sum()
        freedom = (of_runs + of_data) ** 2 / doubt if doubt > 0 else math.inf
        return Estimate(mean, of_runs, of_data, _rounded(min(freedom, math.inf if of_data else freedoms.sum())))

    def _test_noise(self, signs: Mapping[str, int], mean: float) -> float:
        variance: Any = 0.0
        if signs.keys() <= self.resamples.keys():
            length = min(len(self.resamples[name]) for name in signs)
            variance = np.var(
                sum(sign * np.array(self.resamples[name][:length]) for name, sign in signs.items()), ddof=1
            )
        if self.is_share:
            # A share of examples is binomial, and two shares differ on at least as many examples as they are apart.
            # One example is added either way, so that 0% and 100% are uncertain too.
            share = (abs(mean) * self.test_size + 1) / (self.test_size + 2)
            variance = max(variance, share * (1 - share) / self.test_size)
        return float(variance)

    def _over_folds(self, signs: Mapping[str, int]) -> Estimate:
        """Methods are paired by fold. Folds share training rows, which Nadeau and Bengio's correction allows for."""
        by_fold = self.table.groupby("fold").mean()
        own = by_fold[list(signs)].mul(signs).sum(axis=1, skipna=False).dropna()
        if len(own) < 2:
            return Estimate(own.mean(), 0.0, 0.0, 0)
        variance, freedom = own.var(), len(own) - 1
        whole = by_fold.dropna()
        if len(signs) == 2 and whole.shape[1] > 2 and len(whole) > 1:
            pooled = 2 * whole.sub(whole.mean()).var(axis=1).sum() / (len(whole) - 1)
            variance = (freedom * variance + _BORROWED_FREEDOM * pooled) / (freedom + _BORROWED_FREEDOM)
            freedom += _BORROWED_FREEDOM
        variance = max(variance, len(signs) * self.least_variance, self._floor_of_a_fold())
        factor = 1 / len(own) + self.overlap
        by_seed = self.table[list(signs)].groupby("fold")
        of_seeds = min(variance, (by_seed.var() / by_seed.count()).mean().sum())
        return Estimate(own.mean(), factor * of_seeds, factor * (variance - of_seeds), _rounded(freedom))

    def _floor_of_a_fold(self) -> float:
        """Shares that happen to be the same in every fold are still uncertain by one example."""
        return 1 / self.test_size**2 if self.is_share else 0.0


def _rounded(freedom: float) -> int:
    """Downwards, which is cautious, and to few distinct values, since each critical ratio takes long to compute."""
    whole = int(min(freedom + 1e-9, _MOST_FREEDOM))
    return max(1, whole if whole <= 20 else whole // 10 * 10)


def _resolution(values: np.ndarray, runs_differ: bool) -> float:
    """The step between possible scores, if repeats show that they are coarse. Equal scores then prove less."""
    distinct = np.unique(values.round(12))
    if len(distinct) == len(values):
        return 0.0
    gap = float(np.diff(distinct).min(initial=math.inf))
    if len(distinct) > 2 or runs_differ:
        return gap
    # Two constant methods may be many steps apart, so the step is read from the scores as fractions.
    fractions = [Fraction(value).limit_denominator(100_000) for value in distinct]
    return min(gap, 1 / max(10, math.lcm(*(fraction.denominator for fraction in fractions))))


class AcrossDatasets(NamedTuple):
    """Friedman's test that methods' ranks differ over data sets, and Nemenyi's critical difference of average ranks."""

    p_value: float
    critical_difference: float


def friedman(ranks: pd.DataFrame) -> AcrossDatasets:
    """`ranks` has a row for each data set. For two methods the test is the sign test."""
    datasets, methods = ranks.shape
    if methods < 2 or datasets < 2:
        return AcrossDatasets(math.nan, math.nan)
    critical = stats.studentized_range.ppf(1 - LEVEL, methods, np.inf) * math.sqrt(
        methods * (methods + 1) / (12 * datasets)
    )
    if (ranks.nunique(axis=1) == 1).all():
        return AcrossDatasets(1.0, critical)
    if methods == 2:
        wins, losses = (int((ranks.iloc[:, column] == 1).sum()) for column in (0, 1))
        return AcrossDatasets(stats.binomtest(wins, wins + losses).pvalue, critical)
    return AcrossDatasets(stats.friedmanchisquare(*ranks.T.to_numpy()).pvalue, critical)
