"""Verdicts from scores, against SciPy and by seeded simulation."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from diffopt.tasks.study import summarise
from diffopt.tasks.study.analysis.verdicts import headline, verdicts
from diffopt.tasks.study.report.latex import as_latex
from generated_scores import noise, table_of
from scipy import stats


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("number", range(15))
def test_false_wins_are_rare_and_true_gaps_are_found(number, in_blocks, monkeypatch):
    """A sample of the manual's table. With 5% of false wins, more than 7 of 50 would come once in 300 seeds."""
    monkeypatch.syspath_prepend(Path(__file__).parents[4])
    from benchmarks.verdicts import CASES, rates

    # Blocks come with no groups, and allowing for any dependence between them takes a wider gap.
    case = CASES[number]._replace(gap=CASES[number].gap * (1.5 if in_blocks else 1))
    false_wins, power = rates(case, in_blocks, 50, seed=in_blocks)
    assert false_wins <= 7 / 50
    assert power >= 0.5


def test_two_steady_methods_get_the_paired_t_test_however_many_seeds_they_have():
    first = 10 * noise(40)
    second = first + noise(40, seed=1) - 0.3
    for seeds in (1, 50):
        row = summarise(table_of({"a": [first] * seeds, "b": [second] * seeds})).iloc[1]
        test = stats.ttest_rel(first, second)
        assert [row["p_value"], row["behind_low"]] == pytest.approx(
            [test.pvalue, test.confidence_interval().low], rel=1e-3
        )


def test_hopeless_methods_do_not_blunt_the_test_of_the_others():
    close = {"a": [noise(200) + 0.2], "b": [noise(200, seed=1)]}
    hopeless = {f"bad {number}": [noise(200, seed=2 + number) - 5] for number in range(8)}
    assert summarise(table_of(close | hopeless))["p_value"][1] == summarise(table_of(close))["p_value"][1]


def test_seeds_that_split_anew_do_not_average_the_test_sets_luck_away():
    luck, random = noise(100) + 0.15, np.random.default_rng(0)
    items = {"a": [random.permutation(luck) for _ in range(30)], "b": np.zeros((30, 100))}
    assert summarise(table_of(items))["verdict"][1] == "worse"  # If the items were the same in every run.
    assert summarise(table_of(items, test_sets=True))["p_value"][1] == pytest.approx(
        stats.ttest_1samp(luck, 0).pvalue, rel=1e-3
    )


@pytest.mark.parametrize("repeats", [1, 20])
def test_one_test_instance_calls_no_method_worse(repeats):
    items = {name: np.repeat(level + 0.01 * noise(9, 1), repeats, 1) for name, level in (("a", 5), ("b", 1))}
    summary = summarise(table_of(items, seconds={"a": 9}))
    assert summary[["verdict", "recommended"]].to_numpy().tolist() == [["best", True], ["undecided", False]]
    assert "noise could not be measured" in verdicts(summary)[0]


def test_folds_without_items_are_paired_and_corrected_for_their_overlap():
    scores = {"a": 10 * noise(8) + 1 + noise(8, seed=1), "b": 10 * noise(8)}
    ratio = stats.ttest_rel(*scores.values()).statistic / math.sqrt(1 + 8 / 7)
    assert summarise(table_of(scores, "fold"))["p_value"][1] == pytest.approx(2 * stats.t(7).sf(ratio), rel=1e-3)


@pytest.mark.parametrize("unit", ["seed", "fold"])
def test_intervals_agree_with_p_stay_in_range_and_have_width(unit):
    chances = np.random.default_rng(0).random((6, 3, 360))
    shares = [1, 0.999, 0.98, 0.96, 0.9, 0.5]
    summary = summarise(table_of({share: each < share for share, each in zip(shares, chances, strict=True)}, unit))
    assert ((summary["low"] >= 0) & (summary["low"] < summary["high"]) & (summary["high"] <= 1)).all()
    assert (summary["behind_low"] > 0).equals(summary["p_value"] < 0.05)
    assert summary["verdict"].tolist() == ["best", "undecided", *["worse"] * 4]


def test_a_lead_of_a_few_examples_decides_nothing_and_a_wide_one_does():
    def verdict(right):
        return summarise(table_of({"a": [np.arange(360) < 350] * 3, "b": [np.arange(360) < right] * 3}))["verdict"][1]

    assert [verdict(347), verdict(340)] == ["undecided", "worse"]


def test_only_a_chosen_margin_overrules_a_difference_that_is_shown():
    base = 100 + noise(500)
    results = table_of({"a": [base + 0.5 + 0.1 * noise(500, seed=1)], "b": [base]})
    assert [summarise(results, margin)["verdict"][1] for margin in (None, 1.0)] == ["worse", "equal"]


def test_the_seeds_that_are_asked_for_decide():
    def summary_of(seeds):
        levels = 0.01 * stats.zscore(np.arange(seeds), ddof=1)[:, None] + noise(100)
        return summarise(table_of({"a": levels + 0.012, "b": levels[::-1]}), margin=0)

    needed = int(summary_of(3)["seeds_to_decide"][1])
    assert f"b (setting seeds to about {needed} would decide)" in verdicts(summary_of(3))[0]
    assert summary_of(needed + 3)["verdict"][1] == "worse"


def test_a_method_that_failed_on_some_seeds_is_not_best():
    items = {"lucky": noise(3, 50) + 5, "sound": noise(3, 50), "broken": np.full((3, 50), np.nan)}
    items["lucky"][1:] = np.nan
    summary = summarise(table_of(items, seconds={"sound": 9}))
    assert summary["verdict"].tolist() == ["best", "unreliable", "failed"]
    assert summary.query("recommended")["method"].item() == "sound"
    assert summarise(table_of({"lucky": items["lucky"]}))["verdict"].item() == "unreliable"


def test_errors_of_three_and_six_in_a_thousand_are_never_equal():
    for chances in np.random.default_rng(0).random((20, 2, 3, 1000)):
        summary = summarise(table_of({"a": chances[0] > 0.003, "b": chances[1] > 0.006}))
        assert summary["verdict"][1] != "equal"


@pytest.mark.parametrize(
    ("score", "higher_is_better", "bounds", "margin"),
    [
        (0.98, True, (0, 1), 0.001),
        (0.02, False, (0, math.inf), 0.001),
        (98, True, None, 0.1),
        (40, True, (0, 100), 1),
        (-500, True, None, 10),
    ],
)
def test_the_default_margin_follows_the_distance_from_a_perfect_score(score, higher_is_better, bounds, margin):
    results = table_of({"a": [[score] * 2]}, higher_is_better=higher_is_better)
    results.attrs["range"] = bounds
    assert summarise(results)["margin"].item() == pytest.approx(margin)


def test_the_rows_of_one_patient_count_as_one():
    leads = noise(8) + 0.5
    items = {"a": [leads.repeat(30)], "b": [np.zeros(240)]}
    assert summarise(table_of(items))["p_value"][1] < 1e-6
    by_patient = summarise(table_of(items, groups=np.repeat(list("stuvwxyz"), 30).tolist()))
    assert by_patient["p_value"][1] == pytest.approx(stats.ttest_1samp(leads, 0).pvalue, rel=1e-3)


def test_tuning_on_few_items_widens_a_lead_unless_each_fold_is_tuned_anew():
    def width(unit, **columns):
        items = {"a": [noise(500) + 1] * 3, "b": [noise(500, seed=1)] * 3}
        row = summarise(table_of(items, unit, **columns)).iloc[1]
        return row["behind_high"] - row["behind_low"]

    tuning = {"tuned": '{"lr": 0.1}', "validation_size": 50}
    assert width("seed", **tuning) == pytest.approx(width("seed") * math.sqrt(1 + 0.7 * 500 / 50))
    assert width("fold", **tuning) == width("fold")


def test_a_headline_needs_friedmans_test():
    def summary_of(table):
        return summarise(
            pd.concat(
                table_of({m: [s] for m, s in zip("abc", row, strict=True)}, dataset=f"set {n}")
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


def test_one_method_that_is_erratic_between_folds_hides_no_other_difference():
    steady = {f"steady-{number}": 0.05 * noise(3, 200, seed=number) for number in range(6)}
    others = {"behind": 0.05 * noise(3, 200, seed=6) - 0.1, "erratic": 0.05 * noise(3, 200, seed=7) - [[0], [0.1], [3]]}
    verdicts = summarise(table_of(steady | others, unit="fold", test_sets=True)).set_index("method")["verdict"]
    assert (verdicts["behind"], verdicts["erratic"]) == ("worse", "undecided")
