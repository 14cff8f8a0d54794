import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.special
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.feature_selection import ColumnData, FeatureSelection
from diffopt.tasks.study import compare, load_best
from lightning import Trainer
from sklearn.metrics import balanced_accuracy_score, log_loss, r2_score

from diffopt.solvers import SoftTopK, StraightThrough

SHORT = ["--config=feature-selection", "--model.k=2", "--trainer.max_steps=80", "--model.optimizer.lr=0.05"]


def generated(rows, seed):
    """Both targets follow from `dose` and from the text in `site`."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 5)), columns=["a", "b", "dose", "c", "d"])
    table.insert(1, "colour", random.choice(["red", "green", "blue"], rows))
    table.insert(4, "site", random.choice(["north", "south", "east"], rows))
    effect = table["dose"] + table["site"].map({"north": -1.5, "south": 0, "east": 1.5})
    return table.assign(dose=1000 * table["dose"]), {
        "cost": 1e9 + 50 * effect,
        "grade": np.where(effect > 0, "hi", "lo"),
    }


def saved(target, name="table.csv", rows=200, seed=0):
    table, targets = generated(rows, seed)
    table.assign(**{target: targets[target]}).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("target", ["grade", "cost"])
def test_a_users_table_gives_its_columns_by_name(target, fit_on, predicted, last_score, capsys):
    checkpoint = fit_on(saved(target), *SHORT)
    assert sorted(capsys.readouterr().out.split("best first:")[1].split()[:2]) == ["dose", "site"]
    assert main(["test", checkpoint, f"--data.file={saved(target, 'new.csv', 50, 1)}"]) == 0
    assert "\n  site\n" in capsys.readouterr().out
    score, new = last_score("accuracy" if target == "grade" else "r2"), pd.read_csv("new.csv")
    new[["site", "dose"]].to_csv("chosen.csv", index=False)  # The other columns need not be measured any more.
    answers = predicted(checkpoint, "chosen.csv")[target]
    expected = (answers == new[target]).mean() if target == "grade" else r2_score(new[target], answers)
    assert score == pytest.approx(expected, abs=1e-4)
    assert score > 0.9


def test_every_method_gets_the_same_score_for_the_same_columns(capsys):
    methods = {name: {"solver": None, "baseline": name} for name in ("Concrete", "GroupLasso")}
    methods |= {
        "Stepwise": {"solver": None, "baseline": "Stepwise", "trainer.max_epochs": 0},
        "ForestImportance": {"solver": None, "baseline": "ForestImportance", "baseline.rounds": 2},
        "ridge": {"estimator": "sklearn.linear_model.Ridge"},
    }
    methods["Concrete"] |= {"baseline.speed": 3.0}
    methods["ForestImportance"] |= {"baseline.trees": 10, "baseline.features": 0.5}
    settings = {"data.file": saved("cost"), "k": 2, "trainer.max_steps": 80, "optimizer.lr": 0.05, "hidden": [8]}
    study = {"task": "feature-selection", "settings": settings, "methods": methods | {"solver": {}}}
    results = compare(study | {"seeds": 1, "folds": None}, "out", workers=1)
    assert [sorted(load_best("out", method).columns) for method in results["method"]] == [["dose", "site"]] * 6
    assert (results["metric"].unique().tolist(), results["score"].nunique()) == (["r2"], 1)
    assert Path("out/report.html").read_text().count("\n  site") == 7
    assert sorted(capsys.readouterr().out.split("best first:")[1].split()) == ["dose", "site"]


@pytest.mark.parametrize("baseline", ["Stepwise", "ForestImportance", "GroupLasso", "Concrete", "NoColumns"])
def test_a_baselines_checkpoint_predicts(baseline, fit_on, predicted):
    flags = ["--model.solver=null", f"--model.baseline={baseline}", "--trainer.max_steps=2"]
    checkpoint = fit_on(saved("grade"), *SHORT, *flags)
    expected = predicted(checkpoint, "table.csv")
    assert type(FeatureSelection.load_from_checkpoint("model.ckpt").baseline).__name__ == baseline
    if baseline != "NoColumns":  # Format 2 had the others, and stored only their settings.
        stored = torch.load("model.ckpt")
        stored["diffopt"]["format"] = 2
        stored["hyper_parameters"]["baseline"] = stored["hyper_parameters"]["baseline"]["init_args"]
        torch.save(stored, "model.ckpt")
        pd.testing.assert_frame_equal(predicted(checkpoint, "table.csv"), expected)


def test_the_report_leads_with_how_often_each_column_was_chosen():
    plain = {"stepwise": {"solver": None, "baseline": "Stepwise"}, "none": {"solver": None, "baseline": "NoColumns"}}
    plain["all"] = {"solver": None, "baseline": "AllColumns", "privileged": True}
    settings = {"data.file": saved("grade"), "k": 3, "trainer.max_steps": 1, "data.validation": 0.0}
    study = {"task": "feature-selection", "settings": settings, "methods": {"solver": {}}, "plain": plain}
    results = compare(study | {"seeds": 1, "folds": 3}, "out", workers=1, methods=list(plain))
    counts = Counter()
    for fold in range(3):
        task = FeatureSelection(k=3, baseline="Stepwise")
        data = ColumnData(file="table.csv", folds=3, fold=fold, validation=0.0)
        Trainer(max_epochs=0, logger=False, enable_checkpointing=False).fit(task, data)
        counts.update(task.columns)
    lead = Path("out/report.html").read_text().split("<h2>")[0]
    listed = re.findall(r"  (\w+) +(\d) of 3", lead)
    assert {name: int(count) for name, count in listed} == counts
    assert [name for name, _ in listed[:3]] == load_best("out").columns
    assert (len(load_best("out", "all").columns), load_best("out", "none").columns) == (7, [])
    commonest = pd.read_csv("table.csv")["grade"].value_counts(normalize=True).max()
    assert results.loc[results["method"] == "none", "score"].mean() == pytest.approx(commonest, abs=0.01)


def test_a_forest_rescues_an_untrained_solver_but_not_in_a_study(fit_on, capsys):
    fit_on(saved("cost"), *SHORT, "--trainer.max_epochs=0")
    assert "A forest chose the columns" in capsys.readouterr().out
    assert sorted(FeatureSelection.load_from_checkpoint("model.ckpt").columns) == ["dose", "site"]
    settings = {"data.file": "table.csv", "k": 2, "trainer.max_epochs": 0}
    study = {"task": "feature-selection", "settings": settings, "methods": {"solver": {}}, "seeds": 1, "folds": None}
    compare(study, "out", workers=1)
    assert load_best("out").columns == ["a", "colour"]


def test_an_estimator_without_importances_has_its_columns_shuffled(fit_on):
    fit_on(saved("grade"), *SHORT, "--model.estimator=sklearn.naive_bayes.GaussianNB")
    assert sorted(FeatureSelection.load_from_checkpoint("model.ckpt").columns) == ["dose", "site"]


def test_rare_cases_are_found_and_get_their_probabilities(fit_on, predicted, last_score):
    for name, seed in (("table.csv", 0), ("new.csv", 1)):
        table = generated(1000, seed)[0]
        risk = scipy.special.expit(table["dose"] / 400 - 6)  # About 2.6% are sick.
        is_sick = np.random.default_rng(seed + 2).random(1000) < risk
        table.assign(sick=np.where(is_sick, "yes", "no")).to_csv(name, index=False)
    checkpoint = fit_on("table.csv", *SHORT)
    assert main(["test", checkpoint, "--data.file=new.csv"]) == 0
    score, answers = last_score("balanced_accuracy"), predicted(checkpoint, "new.csv")
    assert score == pytest.approx(balanced_accuracy_score(is_sick, answers["sick"] == "yes"), abs=1e-4)
    assert score > 0.8
    assert log_loss(is_sick, answers["probability_yes"]) < 1.25 * log_loss(is_sick, risk)


def test_a_checkpoint_from_the_middle_of_training_predicts_and_resumes(fit_on):
    saver = "{class_path: lightning.pytorch.callbacks.ModelCheckpoint, init_args: {every_n_train_steps: 7}}"
    flags = "--trainer.max_steps=9", "--trainer.precision=bf16-mixed", f"--trainer.callbacks=[{saver}]"
    fit_on(saved("grade"), *SHORT, *flags)
    unbroken, middle = (
        FeatureSelection.load_from_checkpoint("model.ckpt"),
        shutil.move(next(Path().rglob("*=7.ckpt")), "."),
    )
    task = FeatureSelection.load_from_checkpoint(middle, solver=StraightThrough(SoftTopK(2.0)))
    assert (task.network.selector.select.calls, task.solver.epsilon) == (7, 2.0)
    assert task(torch.zeros(1, 11)).sum().item() == pytest.approx(1, abs=1e-3)
    fit_on("table.csv", f"--ckpt_path={middle}", *flags)
    torch.testing.assert_close(FeatureSelection.load_from_checkpoint("model.ckpt").state_dict(), unbroken.state_dict())


def test_the_schedule_counts_optimizer_steps_also_in_a_checkpoint_that_counted_batches(fit_on):
    fit_on(
        saved("grade"), *SHORT, "--trainer.max_steps=4", "--trainer.accumulate_grad_batches=2", "--data.batch_size=8"
    )
    checkpoint, layer = torch.load("model.ckpt"), "network.selector.select."
    assert checkpoint["state_dict"][f"{layer}calls"] == 4
    del checkpoint["state_dict"][f"{layer}_extra_state"]
    checkpoint["state_dict"][f"{layer}calls"] *= 2
    torch.save(checkpoint, "old.ckpt")
    assert FeatureSelection.load_from_checkpoint("old.ckpt").network.selector.select.calls == 4


@pytest.mark.slow
def test_the_bundled_study_takes_a_users_table(capsys):
    assert main(["inspect", "feature-selection", saved("grade")]) == 0
    assert "grade (data.target), which holds classes" in capsys.readouterr().out
    assert (
        main(["compare", "feature-selection", "--data=table.csv", "--methods=stepwise", "--model.k=2", "--workers=1"])
        == 0
    )
    assert sorted(load_best(next(Path("runs").iterdir())).columns) == ["dose", "site"]


@pytest.mark.parametrize(
    ("values", "kind", "has_classes"),
    [([1, 2, 3], "auto", True), ([1, 2, 3], "numbers", False), ([0.5, 1], "auto", False), (range(40), "auto", False)],
)
def test_classes_are_told_from_numbers(values, kind, has_classes):
    generated(120, 0)[0].assign(y=np.resize(values, 120)).to_csv("table.csv", index=False)
    assert ("classes" in ColumnData(file="table.csv", target_kind=kind).splits.schema) == has_classes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.k=8"], "only 7 columns"),
        (["--model.baseline=Stepwise"], "would ignore the solver"),
        (["--model.estimator=sklearn.dummy.DummyRegressor"], "set model.baseline to NoColumns"),
        (["--model.estimator=sklearn.svm.SVC"], "needs a regressor"),
        (["--data.target_kind=classes"], "holds no classes"),
    ],
)
def test_mistakes(flags, message, capsys):
    assert main(["fit", *SHORT, f"--data.file={saved('cost')}", *flags]) == 2
    assert message in capsys.readouterr().err
