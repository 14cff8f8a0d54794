"""Studies: their files, their fairness, and their statistics."""

import html
import itertools
import json
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.quantile_regression import QuantileRegression, RegressionData
from diffopt.tasks.ranking import LabelRankingData, RankingMetrics
from diffopt.tasks.study import compare, load_best, store
from lightning import Trainer

from diffopt.losses import FenchelYoungLoss
from diffopt.solvers import Projection

SMALL = {
    "task": "label-ranking",
    "settings": {"trainer.max_steps": 12, "trainer.val_check_interval": 4},
    "seeds": 2,
    "methods": {"fy": {"method": "fenchel-young"}, "plain": {"method": "no-solver"}},
}
TUNED = SMALL | {"trials": 4, "search": {"optimizer.lr": {"low": 1e-4, "high": 1.0, "log": True}}}


@pytest.mark.slow
def test_quickstart():
    assert main(["compare", "quickstart", "--out", "out", "--workers", "1"]) == 0
    results = pd.read_csv("out/results.csv")
    assert list(results.columns[:9]) == [
        "task",
        "dataset",
        "method",
        "seed",
        "fold",
        "status",
        "seconds",
        "metric",
        "score",
    ]
    scores = results.groupby("method")["score"]
    assert scores.size().to_dict() == {"EntropicOT": 3, "Hard": 3, "Perturbed": 3, "SoftTopK": 3}
    assert scores.min().drop("Hard").min() >= 0.97 > scores.max()["Hard"]
    assert pd.read_csv("out/summary.csv")["method"].iloc[-1] == "Hard"
    assert "data:image/png" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_a_data_set_can_take_only_some_methods():
    def pairs(results):
        return set(zip(results["dataset"], results["method"], strict=True))

    datasets = {"generated": None, "noisy": {"data.dataset": "generated", "data.noise": 1.0, "methods": ["fy"]}}
    study = SMALL | {"datasets": datasets}
    assert pairs(compare(study, "out")) == {("generated", "fy"), ("generated", "plain"), ("noisy", "fy")}
    assert pairs(compare(study, "out", methods=["plain"])) == {("generated", "plain"), ("noisy", "plain")}
    datasets["noisy"]["methods"] = ["fi"]
    with pytest.raises(ValueError, match="no method fi"):
        compare(study, "out")


@pytest.mark.slow
def test_fenchel_young_meets_the_published_figures(real_data):
    published = {"iris": 0.80, "glass": 0.88, "vowel": 0.74, "housing": 0.76}
    results = compare("label-ranking", "out", datasets=list(published), methods=["fenchel-young"])
    for dataset, score in results.groupby("dataset")["score"].mean().items():
        assert score >= published[dataset] - 0.03, dataset


def test_only_what_is_new_runs(executed):
    first = compare(SMALL, "out")
    again = compare(SMALL | {"seeds": 3}, "out")
    assert [run.seed for run in executed[4:]] == [2, 2]
    assert again[again["seed"] < 2]["score"].tolist() == first["score"].tolist()
    compare(SMALL | {"settings": SMALL["settings"] | {"optimizer.lr": 0.01}}, "out", methods=["fy"])
    assert len(executed) == 8


def test_methods_get_equal_trials_and_the_best_is_kept(executed):
    results = compare(TUNED, "out")
    assert [run.method for run in executed if run.split == "val"] == ["fy"] * 4 + ["plain"] * 4
    trials = [store.Store(Path("out"), None).finished(run) for run in executed[:4]]
    best = max(trials, key=lambda trial: trial["metrics"]["spearman"])
    assert json.loads(results["tuned"][0]) == {"optimizer.lr": best["config"]["model"]["init_args"]["optimizer"]["lr"]}


def test_all_combinations_are_tried_once_where_a_data_set_is_tuned(executed):
    search = {"optimizer.lr": [0.01, 0.1, 1.0], "dropout": [0.0, 0.5]}
    datasets = {"generated": {}, "noisy": {"data.dataset": "generated", "data.noise": 1.0, "tuned": False}}
    results = compare(
        SMALL | {"seeds": 1, "trials": "all", "search": search, "datasets": datasets}, "out", methods=["fy"]
    )
    tried = [run.config["model"]["init_args"] for run in executed if run.split == "val"]
    assert [(each["optimizer"]["lr"], each["dropout"]) for each in tried] == list(itertools.product(*search.values()))
    assert list(results["tuned"] != "") == [True, False]


def test_a_data_set_may_have_its_own_seeds():
    datasets = {"generated": {}, "noisy": {"data.dataset": "generated", "data.noise": 1.0, "seeds": [7]}}
    results = compare(SMALL | {"seeds": 2, "datasets": datasets}, "out", methods=["fy"])
    assert results.groupby("dataset")["seed"].agg(list).to_dict() == {"generated": [0, 1], "noisy": [7]}


@pytest.mark.parametrize(
    ("space", "message"), [([0.1, 0.2, 0.3], "fy has 3, plain has 2"), ({"low": 0.1, "high": 1.0}, "must be a list")]
)
def test_all_combinations_must_be_an_equal_budget(space, message):
    methods = SMALL["methods"] | {"fy": {"search": {"optimizer.lr": space}}}
    with pytest.raises(ValueError, match=message):
        compare(SMALL | {"trials": "all", "search": {"optimizer.lr": [0.1, 0.2]}, "methods": methods}, "out")


def test_flags_beat_the_search_and_the_trials_settings(executed):
    flags = {"model.optimizer.lr": 0.5, "trainer.max_steps": 4}
    study = TUNED | {"search": TUNED["search"] | {"dropout": [0.0]}, "trial_settings": {"trainer.max_steps": 8}}
    compare(study, "out", methods=["fy"], settings=flags)
    assert {run.split for run in executed} == {"val", "test"}
    assert {run.config["model"]["init_args"]["optimizer"]["lr"] for run in executed} == {0.5}
    assert {run.config["trainer"]["max_steps"] for run in executed} == {4}


def test_only_the_data_file_makes_runs_stale(executed):
    rows = [f"{number},{1 + number % 2},{2 - number % 2}" for number in range(30)]
    for changed, last_row, runs in (("mine.csv", "0,1,2", 1), ("mine.yaml", "", 1), ("mine.csv", "7,1,2", 2)):
        Path(changed).write_text("\n".join(["x,rank_a,rank_b", *rows, last_row]))
        compare(SMALL | {"seeds": 1}, "out", data="mine.csv", methods=["fy"])
        assert len(executed) == runs


def test_test_rows_reach_neither_tuning_nor_scaling():
    features = torch.randn(60, 2)
    ranks = torch.cat([features, -features[:, :1]], 1).argsort().argsort() + 1
    test_rows, records = LabelRankingData().split_rows(60)[2], []
    for name in ("clean", "spoiled"):
        lines = [",".join(map(str, [*row.tolist(), *rank.tolist()])) for row, rank in zip(features, ranks, strict=True)]
        Path(f"{name}.csv").write_text("\n".join(["60,2,3", *lines]))
        results = compare(TUNED | {"seeds": 1}, name, data=f"{name}.csv", methods=["fy"])
        curves = sorted(json.loads(file.read_text())["curve"] for file in Path(name, "runs").iterdir())
        records.append((results["tuned"][0], curves, results["score"][0]))
        features[test_rows] = -1000 * features[test_rows]
    assert records[0][:2] == records[1][:2]
    assert records[0][2] > records[1][2]


def test_methods_share_initial_weights():
    frozen = compare(SMALL | {"settings": SMALL["settings"] | {"optimizer.lr": 0.0}}, "out")
    assert frozen.groupby("seed")["score"].nunique().tolist() == [1, 1]
    assert frozen["score"].nunique() == 2


def test_a_failed_run_is_recorded_and_the_rest_go_on(capsys):
    study = SMALL | {"methods": {"wild": {"method": "no-solver", "optimizer.lr": 1e30}, "fy": {}}}
    Path("study.yaml").write_text(json.dumps(study))
    assert main(["compare", "study.yaml", "--workers", "1"]) == 1
    assert "diverged" in capsys.readouterr().err
    assert pd.read_csv("runs/study/results.csv")["status"].tolist() == ["failed", "failed", "ok", "ok"]


def test_a_users_solver_and_names_stay_text():
    Path("my_solvers.py").write_text("from diffopt.solvers import Perturbed\nclass Mine(Perturbed): pass\n")
    name = "=1+1 <script>$\\frac{$</script>"
    Path("study.yaml").write_text(json.dumps(SMALL | {"methods": {name: {"solver": "my_solvers.Mine"}}}))
    assert main(["compare", "study.yaml", "--workers", "1"]) == 0
    assert pd.read_csv("runs/study/results.csv")["method"][0] == f"'{name}"
    assert "<script>" not in Path("runs/study/report.html").read_text()
    assert r"\<script\>\$\\frac{\$" in Path("runs/study/summary.md").read_text()
    assert r"\textless{}script\textgreater{}\$\textbackslash{}frac\{\$" in Path("runs/study/summary.tex").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"search": TUNED["search"]}, "`search` but no `trials`"),
        ({"trials": 3}, "`trials` but no `search`"),
        ({"datasets": {"iris": "wine"}}, r"datasets: \[iris, wine\]"),
        ({"settings": {"data": {"seed": 7}}}, "its key `seeds`"),
        ({"folds": 2, "settings": {"data.fold": 1}}, "its key `folds`"),
        ({"methods": {"a": {"data.dataset": "wine"}}}, "its key `datasets`"),
        ({"settings": {"dropout": 0.1, "model.dropout": 0.2}}, "the same setting"),
        ({"methods": {"a": {"solver": "Identity", "solver.center": "no", "loss": "SquaredLoss"}}}, "true or false"),
        ({"methods": {"a": {"loss": "MaxMarginLoss"}}}, "would ignore the solver"),
        ({"trials": 2, "search": {"solver.noise": ["normal", "gumble"]}, "methods": {"a": {}}}, "Did you mean gumbel"),
        ({"task": "shortest-path", "settings": {"data.sizes": [2, 2, 2]}, "folds": 2}, "ignores them"),
    ],
)
def test_nothing_is_dropped_silently(change, message, executed):
    with pytest.raises(ValueError, match=message):
        compare(SMALL | change, "out")
    assert executed == []


def test_flags_choose_the_seed_the_fold_and_the_data_set(executed):
    Path("study.yaml").write_text(json.dumps(SMALL | {"datasets": ["iris"], "folds": 3}))
    flags = ["--data.seed=7", "--data.fold=2", "--data.dataset=generated", "--workers=1", "--methods=fy"]
    assert main(["compare", "study.yaml", *flags]) == 0
    assert pd.read_csv("runs/study/results.csv")[["dataset", "seed", "fold"]].to_numpy().tolist() == [
        ["generated", 7, 2]
    ]
    assert executed[0].config["data"]["init_args"].items() >= {"dataset": "generated", "seed": 7, "fold": 2}.items()


def test_the_order_of_settings_does_not_matter(executed):
    compare(SMALL | {"seeds": 1, "methods": {"a": {"solver.epsilon": 0.25, "solver": "Projection"}}}, "out")
    assert load_best("out").solver.epsilon == 0.25


def test_a_reports_config_runs_in_fit_and_gives_the_same_score():
    results = compare(SMALL | {"seeds": [3], "methods": {"a": {"method": "projection", "softness": 0.4}}}, "out")
    Path("shown.yaml").write_text(
        html.unescape(re.search("<pre>(.*?)</pre>", Path("out/report.html").read_text(), re.S)[1])
    )
    assert main(["fit", "--config=shown.yaml"]) == 0
    logged = pd.read_csv("lightning_logs/version_0/metrics.csv")["test/spearman"].iloc[-1]
    assert logged == pytest.approx(results["score"][0])


def test_the_best_models_are_kept_loaded_and_used(executed):
    def kept():
        return sorted(path.parent.relative_to("out/models/generated").as_posix() for path in Path().rglob("model.ckpt"))

    results = compare(SMALL | {"select": "best"}, "out")
    winners = results.loc[results.groupby("method")["validation"].idxmax()]
    assert kept() == [f"{run.method}/seed-{run.seed}" for run in winners.itertuples()]
    assert {path.name for path in Path("out/models/generated", kept()[0]).iterdir()} >= {"config.yaml", "metrics.csv"}

    features, ranks = LabelRankingData().splits.test
    for method in (None, "fy", "plain"):
        model, rows = load_best("out", method), winners if method is None else winners[winners["method"] == method]
        assert not model.training
        score = RankingMetrics()(*model.evaluate((features, ranks)))["spearman"]
        assert score == pytest.approx(rows["score"][rows["validation"].idxmax()])
    assert main(["predict", "out"]) == 0
    assert (
        pd.read_csv("predictions.csv").to_numpy().tolist() == load_best("out").evaluate((features, ranks))[0].tolist()
    )

    assert compare(SMALL | {"select": "best", "keep": "all"}, "out")["score"].equals(results["score"])
    assert (len(kept()), len(executed)) == (4, 6)
    compare(SMALL | {"select": "best", "keep": 0}, "out")
    with pytest.raises(ValueError, match="holds no models"):
        load_best("out")


def test_without_validation_rows_the_best_trial_picks_the_winner():
    methods = {"still": {"search": {"optimizer.lr": [1e-9]}}, "learns": {"search": {"optimizer.lr": [0.1]}}}
    study = SMALL | {"settings": SMALL["settings"] | {"data.validation": 0.0}, "seeds": 1, "methods": methods}
    results = compare(study | {"trials": "all", "trial_settings": {"data.validation": 0.25}}, "out")
    assert results["validation"].isna().all()
    torch.testing.assert_close(load_best("out").state_dict(), load_best("out", "learns").state_dict())


def test_objects_are_settings_too(executed):
    methods = {
        "spec": {"solver": "Projection", "solver.epsilon": 0.5},
        "object": {"loss": FenchelYoungLoss(Projection(0.5))},
    }
    assert compare(SMALL | {"seeds": 1, "methods": methods}, "out")["score"].nunique() == 1


def test_a_studys_model_predicts_every_row_of_a_new_file_with_its_own_encoding():
    table = pd.DataFrame({"kind": list("abc") * 20, "size": torch.randn(60).tolist()})
    table.assign(price=table["size"] + (table["kind"] == "c")).to_csv("prices.csv", index=False)
    table[table["kind"] == "c"].to_csv("new.csv", index=False)
    study = {
        "task": "quantile-regression",
        "settings": {"trainer.max_steps": 5},
        "methods": {"plain": {"method": "no-solver"}},
    }
    compare(study, "out", data="prices.csv")
    assert main(["predict", "out", "--output=all.csv"]) == main(["predict", "out", "--data.file=new.csv"]) == 0
    expected = pd.read_csv("all.csv")["price"][2::3].tolist()
    assert len(expected) == 20
    assert pd.read_csv("predictions.csv")["price"].tolist() == pytest.approx(expected, abs=1e-6)
    (batch,) = Trainer(logger=False).predict(
        QuantileRegression(loss="HuberLoss"),
        RegressionData(file="new.csv"),
        ckpt_path=next(Path("out").rglob("*.ckpt")),
    )
    assert batch["price"].tolist() == pytest.approx(expected, abs=1e-6)
