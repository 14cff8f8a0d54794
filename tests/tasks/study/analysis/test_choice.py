"""The one method that a study recommends."""

import numpy as np
import pandas as pd
import pytest
from diffopt.tasks.study import summarise
from diffopt.tasks.study.analysis.choice import winners
from diffopt.tasks.study.analysis.summary import ranks_by_dataset
from diffopt.tasks.study.report.latex import as_latex
from generated_scores import behind_by, noise, rows_of, table_from, table_of


def recommended(results):
    (method,) = set(summarise(results).query("recommended")["method"])
    return method


@pytest.mark.parametrize(
    ("seconds", "plain", "expected"),
    [
        ({"best": 30, "equal": 20}, (), "best"),
        ({"best": 0.3, "equal": 0.1}, (), "best"),
        ({"best": 30, "equal": 10}, (), "equal"),
        ({"best": 10, "equal": 30}, ("equal", "worse"), "equal"),
        ({"best": 30, "equal": 10}, ("best",), "best"),
        ({"best": 30, "equal": 30}, ("worse",), "best"),
    ],
)
def test_the_best_is_recommended_unless_an_equal_one_is_plain_or_clearly_cheaper(seconds, plain, expected):
    items = behind_by(best=0, equal=0.001, worse=1)
    assert recommended(table_of(items, seconds=seconds | {"worse": 0}, plain=plain)) == expected


def test_a_cheap_method_is_not_recommended_for_being_erratic():
    chances = np.random.default_rng(0).random(200)
    items = {"steady": [chances < 0.81] * 2, "erratic": [chances < 0.6, chances < 0.84]}
    summary = summarise(table_of(items, seconds={"steady": 9}, plain=["erratic"]))
    assert summary[["verdict", "recommended"]].to_numpy().tolist() == [["best", True], ["undecided", False]]


def test_a_method_that_is_given_more_neither_sets_the_mark_nor_counts_as_plain():
    items = behind_by(true_costs=0, solver=1, cells=2)
    summary = summarise(table_of(items, plain=["true_costs", "cells"], privileged=["true_costs"]))
    assert summary[["method", "verdict", "recommended", "answer"]].to_numpy().tolist() == [
        ["solver", "best", True, "pays"],
        ["true_costs", "privileged", False, "pays"],
        ["cells", "worse", False, "pays"],
    ]
    assert "true_costs" not in ranks_by_dataset(summary)
    assert r"true\_costs" in as_latex(pd.concat([summary, summary.assign(dataset="other")]))
    assert recommended(table_of(items, privileged=items)) == "true_costs"


def test_where_no_method_holds_up_everywhere_the_one_that_loses_least_is_recommended():
    small = rows_of(behind_by(free=0, trained=0.3, only_here=0.001), dataset="small", seconds={"trained": 9})
    large = rows_of(behind_by(free=1, trained=0), dataset="large", seconds={"trained": 9})
    assert recommended(table_from(small + large)) == "trained"


def test_a_data_set_without_the_recommended_method_loads_its_own_best():
    rows = [row for name in "ab" for row in rows_of(behind_by(first=0, second=1), dataset=name)]
    rows += rows_of({"first": [np.nan], "second": [noise(9)], "third": [noise(9) + 1]}, dataset="c")
    assert winners(summarise(table_from(rows))) == {"a": "first", "b": "first", "c": "third"}
