"""The search for settings."""

import itertools
import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks.ranking import LabelRankingData
from diffopt.tasks.study import compare, load_best
from diffopt.tasks.study.running.tune import Trial, Tuning

TUNING = {"trials": 4, "search": {"optimizer.lr": {"low": 1e-4, "high": 1.0, "log": True}}}


def test_methods_get_equal_trials_and_the_best_is_kept(small):
    results = compare(small | TUNING | {"seeds": 1}, "out")
    trials = pd.read_csv("out/trials.csv")
    assert trials["method"].tolist() == ["fy"] * 4 + ["plain"] * 4
    best = trials.loc[trials.groupby("method")["validation"].idxmax()]
    assert best.index.equals(trials.query("chosen").index)
    assert list(map(json.loads, results["tuned"])) == best[["optimizer.lr"]].to_dict("records")


def test_the_leaders_of_short_trials_run_again_at_full_length(hooked):
    def spoil_long_runs(model):
        model.layer.weight.data *= -1 if model.global_step == 15 else 1

    study = hooked(only=None) | {"settings": {"trainer.max_epochs": 4}, "trial_settings": {"trainer.max_epochs": 2}}

    def spoil_short_runs(model):
        model.layer.weight.data *= -1 if model.global_step == 7 and model.trainer.max_epochs == 2 else 1

    compare(
        study | {"methods": {"only": {}}, "trials": "all", "search": {"hook": [spoil_long_runs, spoil_short_runs]}},
        "out",
    )
    trials = pd.read_csv("out/trials.csv")
    assert trials["length"].tolist() == ["short", "short", "full", "full"]
    assert trials["validation"][0] > trials["validation"][1]
    assert load_best("out", trust="__main__").hook.__name__ == "spoil_short_runs"


def test_whole_bounds_are_a_real_range_unless_the_setting_is_whole(notebook):
    study = notebook()

    class Model(study["task"]["model"]):
        def __init__(self, solver, lr: float = 1, mix=0, decay=0.5, layers=2, width: int = 1):
            super().__init__(solver, lr=lr)

    ranges = {"lr": (0, 2), "mix": (0, 1), "decay": (0, 4), "solver.epsilon": (1, 2), "layers": (1, 4), "width": (0, 1)}
    search = {name: {"low": low, "high": high} for name, (low, high) in ranges.items()}
    study |= {"task": study["task"] | {"model": Model}, "trials": 3, "search": search, "seeds": 1}
    tuned = json.loads(compare(study, "out", methods=["soft"], settings={"trainer.max_epochs": 1})["tuned"][0])
    assert [type(tuned[name]) for name in ranges] == [float] * 4 + [int] * 2


def test_all_combinations_are_tried_once_where_a_data_set_is_tuned(executed, small):
    search = {"optimizer.lr": [0.01, 0.1, 1.0], "dropout": [0.0, 0.5]}
    datasets = {"generated": {}, "noisy": {"data.dataset": "generated", "data.noise": 1.0, "tuned": False}}
    results = compare(
        small | {"seeds": 1, "trials": "all", "search": search, "datasets": datasets}, "out", methods=["fy"]
    )
    tried = [run.config["model"]["init_args"] for run in executed if run.split == "val"]
    assert [(each["optimizer"]["lr"], each["dropout"]) for each in tried] == list(itertools.product(*search.values()))
    assert list(results["tuned"] != "") == [True, False]


@pytest.mark.parametrize(
    ("space", "message"), [([0.1, 0.2, 0.3], "fy has 3, plain has 2"), ({"low": 0.1, "high": 1.0}, "must be a list")]
)
def test_all_combinations_must_be_an_equal_budget(space, message, small):
    methods = small["methods"] | {"fy": {"search": {"optimizer.lr": space}}}
    with pytest.raises(ValueError, match=message):
        compare(small | {"trials": "all", "search": {"optimizer.lr": [0.1, 0.2]}, "methods": methods}, "out")


def test_flags_beat_the_search_and_the_trials_settings(executed, small):
    flags = {"model.optimizer.lr": 0.5, "trainer.max_steps": 4}
    study = (
        small | TUNING | {"search": TUNING["search"] | {"dropout": [0.0]}, "trial_settings": {"trainer.max_steps": 8}}
    )
    compare(study, "out", methods=["fy"], settings=flags)
    assert {run.split for run in executed} == {"val", "test"}
    assert {run.config["model"]["init_args"]["optimizer"]["lr"] for run in executed} == {0.5}
    assert {run.config["trainer"]["max_steps"] for run in executed} == {4}


def test_test_rows_reach_neither_tuning_nor_scaling(small):
    features = torch.randn(60, 2)
    ranks = torch.cat([features, -features[:, :1]], 1).argsort().argsort() + 1
    test_rows, records = LabelRankingData().split_rows(60)[2], []
    for name in ("clean", "spoiled"):
        lines = [",".join(map(str, [*row.tolist(), *rank.tolist()])) for row, rank in zip(features, ranks, strict=True)]
        Path(f"{name}.csv").write_text("\n".join(["60,2,3", *lines]))
        results = compare(small | TUNING | {"seeds": 1}, name, data=f"{name}.csv", methods=["fy"])
        curves = sorted(json.loads(file.read_text())["curve"] for file in Path(name, "runs").iterdir())
        records.append((results["tuned"][0], curves, results["score"][0]))
        features[test_rows] = -1000 * features[test_rows]
    assert records[0][:2] == records[1][:2]
    assert records[0][2] > records[1][2]


@pytest.mark.parametrize(
    ("tried", "best", "is_edge"),
    [
        ([0.1, 0.3, 1.0], 0.1, True),
        ([0.1, 0.3, 1.0], 0.3, False),
        ([1.0, 3.0, 9.0], 1.0, True),
        ([1, 3, 9], 9, True),
        ([1, 3, 9], 1, False),
        ([0.0, 0.1], 0.0, False),
    ],
)
def test_a_tuned_value_is_at_an_edge_only_if_a_better_one_may_lie_beyond(tried, best, is_edge):
    trials = [Trial({"setting": value}, None, {}, False) for value in tried]
    assert Tuning(trials, trials[tried.index(best)]).edges == ["setting"] * is_edge
