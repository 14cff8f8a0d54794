"""The statistics of studies, against SciPy and by seeded simulation."""

import math

import numpy as np
import pandas as pd
import pytest
from diffopt.tasks.study import statistics, summarise
from diffopt.tasks.study.latex import as_latex
from diffopt.tasks.study.verdicts import headline, verdicts
from scipy import stats


def results_of(scores, unit="seed", dataset="d", **columns):
    return pd.DataFrame(
        {"dataset": dataset, "method": method, "seed": 0, "fold": 0, unit: number, "metric": "m", "score": score}
        | {"seconds": 1, "higher_is_better": True, **columns}
        for method, own in scores.items()
        for number, score in enumerate(own)
    )


def share_of_wins(draw, studies, over=None):
    """How often the best of six methods is declared better than another one, or than the method `over`."""
    random, wins = np.random.default_rng(0), 0
    index = pd.MultiIndex.from_product([[0], range(3)], names=["fold", "seed"])
    for _ in range(studies):
        table = pd.DataFrame(draw(random), index)
        scores, best = statistics.Scores(table, {}, math.nan, math.nan), table.mean().idxmax()
        leads = [scores.estimate(best, other) for other in (table if over is None else [over]) if other != best]
        wins += any(lead.mean > lead.error * statistics.critical_ratio(6, lead.freedom) for lead in leads)
    return wins / studies


@pytest.mark.parametrize("studies", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_false_wins_are_rare_and_true_gaps_are_found(studies):
    def normal(random):
        return random.normal(size=(3, 6))

    assert share_of_wins(normal, studies) <= 0.06
    for step, centre in ((1, 0), (2, 0), (4, 2), (3, 0.7)):
        assert share_of_wins(lambda r, s=step, c=centre: ((normal(r) + c) / s).round() * s, studies) <= 0.06
    assert share_of_wins(lambda random: normal(random) * [3, 1, 1, 1, 1, 1], studies) <= 0.10
    assert share_of_wins(lambda random: normal(random) + np.array([5, 0, 0, 0, 0, 0]), studies, over=1) >= 0.8


def test_equal_variances_give_scipys_tukey_test():
    noise = np.array([-1.1, 0.2, 0.9])
    scores = {"a": noise + 4, "b": noise[::-1] + 2.95, "c": noise * -1 + 0.31}
    summary, tukey = summarise(results_of(scores)), stats.tukey_hsd(*scores.values())
    # Ours has Satterthwaite's degrees of freedom, 5 in place of 6.
    ratios = tukey.statistic[0, 1:] / math.sqrt(noise.var(ddof=1) / 3)
    assert summary["p_value"][1:].tolist() == pytest.approx(stats.studentized_range.sf(ratios, 3, 5))
    assert summary["p_value"][1:].tolist() == pytest.approx(tukey.pvalue[0, 1:], abs=0.01)
    assert summary["verdict"].tolist() == ["best", "undecided", "worse"]


def test_folds_are_paired_and_corrected_by_the_real_sizes():
    random = np.random.default_rng(0)
    base = 10 * random.normal(size=8)
    scores = {"a": base + 1 + random.normal(size=8), "b": base}
    summary = summarise(results_of(scores, "fold", test_size=100, train_size=400))
    ratio = stats.ttest_rel(*scores.values()).statistic / math.sqrt(1 + 8 * 100 / 400)
    assert summary["p_value"][1] == pytest.approx(2 * stats.t(7).sf(ratio), rel=1e-4)


def test_intervals_agree_with_p_stay_in_range_and_have_width():
    random = np.random.default_rng(0)
    for unit in ("seed", "fold"):
        scores = {
            name: random.binomial(360, share, 3) / 360 for name, share in enumerate([0.999, 0.98, 0.96, 0.9, 0.5])
        }
        summary = summarise(results_of(scores | {5: [1.0] * 3}, unit, test_size=360))
        assert ((summary["low"] >= 0) & (summary["low"] < summary["high"]) & (summary["high"] <= 1)).all()
        assert (summary["behind_low"] > 0).equals(summary["p_value"] < 0.05)
        assert {"worse", "undecided"} <= set(summary["verdict"])


@pytest.mark.parametrize("sizes", [{}, {"test_size": 360}])
def test_a_lead_of_one_example_decides_nothing_and_a_wide_one_does(sizes):
    close = summarise(results_of({"a": [351 / 360] * 3, "b": [350 / 360] * 3}, **sizes))
    assert close["p_value"][1] > 0.05
    wide = summarise(results_of({"a": [350 / 360] * 3, "b": [200 / 360] * 3}, **sizes))
    assert wide["verdict"][1] == "worse"


def test_resamples_can_decide_among_eight_methods_and_widen_intervals():
    random = np.random.default_rng(0)
    results = results_of({name: [40.0 - 3 * name] for name in range(8)})
    results.attrs["resamples"] = {("d", name): list(40 - 3 * name + random.normal(0, 0.2, 400)) for name in range(8)}
    assert (summarise(results)["verdict"][1:] == "worse").all()

    seeds = results_of({0: [40, 40.01, 40.03], 1: [39.7, 39.72, 39.73]})
    assert summarise(seeds)["verdict"][1] == "worse"
    seeds.attrs = results.attrs
    assert "seeds would not decide" in verdicts(summarise(seeds))[0]


def test_a_margin_makes_methods_equal_and_the_seeds_that_are_asked_for_decide():
    noise = np.array([-0.011, 0.002, 0.009])
    scores = {"a": 5.02 + noise, "b": 5 + noise, "c": 4 + noise}
    assert summarise(results_of(scores), margin=0.1)["verdict"].tolist() == ["best", "equal", "worse"]
    undecided = summarise(results_of(scores))
    needed = int(undecided["seeds_to_decide"][1])
    assert f"b (about {needed} seeds would decide)" in verdicts(undecided)[0]
    more = stats.zscore(np.arange(needed + 1.0), ddof=1) * noise.std(ddof=1)
    assert summarise(results_of({"a": 5.02 + more, "b": 5 + more, "c": 4 + more}))["verdict"][1] == "worse"


def test_a_headline_needs_friedmans_test():
    def summary_of(table):
        return summarise(
            pd.concat(
                results_of({m: [s] for m, s in zip("abc", row, strict=True)}, dataset=f"set {n}")
                for n, row in enumerate(table)
            )
        )

    table = np.random.default_rng(0).normal(size=(12, 3))
    assert "no method is shown to rank above another" in headline(summary_of(table))
    table += [3, 1.5, 0]
    text = headline(summary_of(table))
    assert f"p = {stats.friedmanchisquare(*table.T).pvalue:.2g}" in text
    assert "a has the best average rank" in text
    assert f"critical difference, {2.343 * math.sqrt(3 * 4 / (6 * 12)):.2f}" in text  # Nemenyi's q for three methods.
    assert r"Method & set 0 & set 1 & Average rank \\" in as_latex(summary_of(table[:2]))
