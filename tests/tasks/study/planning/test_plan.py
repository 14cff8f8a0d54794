"""A study's keys, its defaults, and the mistakes that are found before any training."""

import json
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from diffopt.tasks import AnnealEpsilon
from diffopt.tasks.cli import main
from diffopt.tasks.study import compare, load_best, summarise
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.plan import Study

from diffopt.solvers import Blackbox, Hard, SoftTopK, StraightThrough

TUNING = {"trials": 4, "search": {"optimizer.lr": {"low": 1e-4, "high": 1.0, "log": True}}}


def test_a_data_set_can_take_only_some_methods(small):
    def pairs(methods=None):
        return {(cell.run.dataset, cell.run.method) for cell in Selection().cells(Study.load(study), methods)}

    datasets = {"generated": None, "noisy": {"data.dataset": "generated", "data.noise": 1.0, "methods": ["fy"]}}
    study = small | {"datasets": datasets}
    assert pairs() == {("generated", "fy"), ("generated", "plain"), ("noisy", "fy")}
    assert pairs(["plain"]) == {("generated", "plain"), ("noisy", "plain")}
    datasets["noisy"]["methods"] = ["fi"]
    with pytest.raises(ValueError, match="no method fi"):
        compare(study, "out")


def test_a_data_set_may_have_its_own_seeds(small):
    datasets = {"generated": {}, "noisy": {"data.dataset": "generated", "data.noise": 1.0, "seeds": [7]}}
    results = compare(small | {"seeds": 2, "datasets": datasets}, "out", methods=["fy"])
    assert results.groupby("dataset")["seed"].agg(list).to_dict() == {"generated": [0, 1], "noisy": [7]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search": TUNING["search"]}, "`search` but no `trials`"),
        ({"trials": 3}, "`trials` but no `search`"),
        ({"trials": 3, "search": {"dropout": {"low": 0, "high": 0.5, "log": True}}}, "above 0 for log"),
        ({"task": lambda solver: {}}, "a function as `train`"),
        ({"task": None}, "task must be a name, a file or a mapping"),
        ({"methods": "all"}, "must be auto, or a mapping"),
        ({"datasets": {"iris": "wine"}}, r"datasets: \[iris, wine\]"),
        ({"settings": {"data": {"seed": 7}}}, "its key `seeds`"),
        ({"folds": 2, "settings": {"data.fold": 1}}, "its key `folds`"),
        ({"methods": {"a": {"data.dataset": "wine"}}}, "its key `datasets`"),
        ({"settings": {"dropout": 0.1, "model.dropout": 0.2}}, "the same setting"),
        ({"methods": {"a": {"solver": "Identity", "solver.center": "maybe", "loss": "SquaredLoss"}}}, "true or false"),
        ({"methods": {"a": {"loss": "MaxMarginLoss"}}}, "would ignore the solver"),
        ({"trials": 2, "search": {"solver.noise": ["normal", "gumble"]}, "methods": {"a": {}}}, "Did you mean gumbel"),
        ({"task": "shortest-path", "settings": {"data.sizes": [2, 2, 2]}, "folds": 2}, "ignores them"),
    ],
)
def test_nothing_is_dropped_silently(change, message, executed, small):
    with pytest.raises(ValueError, match=message):
        compare(small | change, "out")
    assert executed == []


def test_flags_choose_the_seed_the_fold_and_the_data_set(executed, small):
    Path("study.yaml").write_text(json.dumps(small | {"datasets": ["iris"], "folds": 3}))
    flags = ["--data.seed=7", "--data.fold=2", "--data.dataset=generated", "--workers=1", "--methods=fy"]
    assert main(["compare", "study.yaml", *flags]) == 0
    assert pd.read_csv("runs/study/results.csv")[["dataset", "seed", "fold"]].to_numpy().tolist() == [
        ["generated", 7, 2]
    ]
    assert executed[0].config["data"]["init_args"].items() >= {"dataset": "generated", "seed": 7, "fold": 2}.items()


def test_the_order_of_settings_does_not_matter(executed, small):
    compare(small | {"seeds": 1, "methods": {"a": {"solver.epsilon": 0.25, "solver": "Projection"}}}, "out")
    assert load_best("out").solver.epsilon == 0.25


def test_mistakes(notebook):
    study = notebook()
    with pytest.raises(ValueError, match="ignores them"):
        compare(study | {"folds": 2}, "out")
    with pytest.raises(ValueError, match="would ignore them"):
        compare(study | {"folds": 2, "task": study["task"] | {"data": lightning.LightningDataModule}}, "out")
    with pytest.raises(ValueError, match="must give a `metric`"):
        compare(study | {"task": {"model": study["task"]["model"]}}, "out")
    with pytest.raises(ValueError, match="Model has no setting rl"):
        compare(study, "out", settings={"rl": 1})


def test_by_default_small_data_gets_folds_and_other_data_three_seeds():
    def runs(**changes):
        study = {"task": "label-ranking", "settings": {"trainer.max_steps": 1}, "methods": {"fy": {}}}
        return compare(study | changes, "out")[["fold", "seed", "test_size"]].to_numpy().tolist()

    assert runs(settings={"trainer.max_steps": 1, "data.folds": 3}) == [[0, 0, 667], [1, 1, 667], [2, 2, 666]]
    assert runs(settings={"trainer.max_steps": 1, "data.folds": 2}) == [[0, seed, 1000] for seed in range(3)]
    assert runs(folds=None) == [[0, seed, 200] for seed in range(3)]
    assert runs(format=1) == [[0, 0, 200]]


def test_any_of_a_tasks_metrics_can_be_the_score():
    study = {"task": "quantile-regression", "settings": {"trainer.max_steps": 20, "trainer.val_check_interval": 20}}
    methods = {"learns": {"method": "no-solver"}, "still": {"method": "no-solver", "optimizer.lr": 0.0}}
    table = pd.DataFrame({"size": torch.randn(200).tolist()})
    table.assign(price=table["size"] * 2).to_csv("prices.csv", index=False)
    results = compare(
        study | {"methods": methods, "metric": "rmse", "seeds": 1, "folds": None}, "out", data="prices.csv"
    )
    assert "quantile_error" in results
    assert summarise("out")[["method", "metric", "verdict"]].to_numpy().tolist() == [
        ["learns", "rmse", "best"],
        ["still", "rmse", "worse"],
    ]


@pytest.mark.parametrize(
    ("metric", "higher"),
    [
        ("ndcg_at_10", True),
        ("cost_ratio", False),
        ("mean_squared_error", False),
        ("neg_log_loss", True),
        ("mismatch", False),
    ],
)
def test_the_direction_follows_the_name_unless_it_is_given(metric, higher, notebook):
    def direction(**given):
        study = notebook()
        study["task"] |= {"metric": metric, **given}
        return Selection().cells(Study.load(study))[0].run.score.higher_is_better

    assert (direction(), direction(higher_is_better=not higher)) == (higher, not higher)


@pytest.mark.parametrize("metric", ["missed_profit", "missed_hits", "brier_score", "terror"])
def test_a_metric_whose_name_tells_no_direction_needs_one(metric):
    def train(solver):
        return dict.fromkeys(("val", "test"), [0.0, 1.0] if solver else [2.0, 3.0])

    study = {"task": {"train": train, "metric": metric}, "methods": {"low": {"solver": "Hard"}}, "seeds": 1}
    study["plain"] = {"high": {"solver": None}}
    with pytest.raises(ValueError, match=f"{metric} does not tell whether a higher score is better"):
        compare(study, "out")
    for keys, best in (({"higher_is_better": False}, "low"), ({"format": 2}, "high")):
        assert summarise(compare(study | keys, best)).query("verdict == 'best'")["method"].item() == best


@pytest.mark.parametrize(
    "wide",
    [
        {"settings": {"softness": 0.5, "annealing": 0.5}},
        {"settings": {"trainer.callbacks": [AnnealEpsilon(0.01)]}},
        {"trials": 2, "search": {"softness": [0.3, 0.6]}},
    ],
)
def test_study_wide_smoothing_reaches_every_epsilon_and_skips_the_rest(wide, notebook):
    solvers = {"soft": SoftTopK(7.0), "wrapped": StraightThrough(SoftTopK(7.0)), "step": Blackbox(7.0), "hard": Hard()}
    study = notebook() | {"seeds": 1, "methods": {name: {"solver": each} for name, each in solvers.items()}} | wide
    assert set(compare(study, "out", settings={"trainer.max_epochs": 1})["error"]) == {""}
    assert all(load_best("out", name).loss.solver.epsilon != 7 for name in ("soft", "wrapped", "step"))


def test_softness_works_on_scores_that_start_out_equal(notebook):
    study = notebook()

    class FromZero(study["task"]["model"]):
        def on_fit_start(self):
            for weights in self.parameters():
                weights.data.zero_()

    study |= {"task": study["task"] | {"model": FromZero}, "seeds": 1}
    assert compare(study, "out", methods=["soft"], settings={"softness": 0.5})["score"].item() > 0.8
