"""The methods that train with no solver."""

import json
from pathlib import Path

import pandas as pd
import pytest
from diffopt.tasks.core.settings import config_files
from diffopt.tasks.study import compare
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.plan import Study

SQUARED = {"method": "no-solver"}


@pytest.fixture
def bundled(monkeypatch):
    """Puts one file in the place of all of configs/plain."""
    path, real = Path("plain.yaml").resolve(), config_files.bundled
    path.write_text(json.dumps({"squared": SQUARED | {"search": {"dropout": {"low": 0.0, "high": 0.5}}}}))
    files = {"label-ranking": path, "knn": path}
    monkeypatch.setattr(config_files, "bundled", lambda kind: files if kind == "plain" else real(kind))


def cells(study):
    return {cell.run.method: cell for cell in Selection().cells(Study.load(study))}


def test_the_results_and_the_record_say_which_methods_are_plain(small):
    compare(small | {"seeds": 1, "methods": {"fy": {}}, "plain": {"squared": SQUARED}}, "out")
    for rows in (
        pd.read_csv("out/results.csv"),
        pd.DataFrame(json.loads(Path("out/study.json").read_text())["results"]),
    ):
        assert rows[["method", "plain", "status"]].to_numpy().tolist() == [["fy", False, "ok"], ["squared", True, "ok"]]


@pytest.mark.parametrize(("trials", "budget"), [(4, 4), ("all", 6)])
def test_bundled_ones_get_the_same_budget_but_no_search_of_a_solver(small, bundled, trials, budget):
    search = {"solver.epsilon": [0.1, 1.0], "optimizer.lr": [0.01, 0.1, 1.0]}
    found = cells(small | {"methods": {"fy": {}}, "plain": "auto", "trials": trials, "search": search})
    assert {name: cell.trials for name, cell in found.items()} == {"fy": budget, "squared": budget}
    assert set(found["squared"].search) == {"optimizer.lr", "dropout"}


def test_an_estimator_has_no_network_to_tune(small):
    own = {"estimator": "sklearn.linear_model.Ridge", "search": {"estimator.alpha": [0.1, 1.0]}}
    found = cells(small | {"plain": {"ridge": own}, "trials": 2, "search": {"optimizer.lr": [0.01, 0.1]}})
    assert set(found["ridge"].search) == {"estimator.alpha"}


def test_a_task_without_a_file_takes_that_of_its_model(bundled):
    assert [*Study.load({"task": "knn-digits", "plain": {"mine": {}}}).plain_methods] == ["squared", "mine"]


@pytest.mark.parametrize(
    ("plain", "message"),
    [("auto", "No plain methods come with Model"), ({"soft": {}}, "under both"), (["a"], "auto, or a mapping")],
)
def test_mistakes(notebook, plain, message):
    with pytest.raises(ValueError, match=message):
        compare(notebook() | {"plain": plain}, "out")
