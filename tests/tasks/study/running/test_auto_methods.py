"""A study with no settings."""

import json
import math
import re

import pandas as pd
import pytest
import torch
from diffopt.tasks.core.settings import config_files
from diffopt.tasks.study import compare, load_best, summarise
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.data_survey import Survey
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.running import auto_methods, workers
from diffopt.tasks.study.running.one_run import checked_solvers
from diffopt.tasks.study.running.preparing import Preparer

from diffopt.solvers import Hard, Identity, Perturbed, SoftSort, SoftTopK


@pytest.fixture
def solvers(monkeypatch):
    """A few of the built-in ones, and short runs."""

    def timed(job, execute=workers.execute):
        return execute(job) | {"step_seconds": 0.1 if job.run.method == "SoftSort" else 0.01}

    monkeypatch.setattr(workers, "execute", timed)
    kinds = [Hard, Identity, Perturbed, SoftTopK, SoftSort]
    monkeypatch.setattr(auto_methods, "built_in_solvers", lambda: kinds)
    monkeypatch.setattr(auto_methods, "_LEAST_STEPS", 20)
    monkeypatch.setattr(auto_methods, "_TRIALS", 3)


def test_a_model_its_data_and_a_metric_are_a_whole_study(notebook, solvers, executed, capsys):
    task = notebook()["task"]
    results = compare({"task": task}, "out")
    printed = capsys.readouterr().out
    assert "The model solves Argmax" in printed
    assert "Leaving out SoftSort: its step takes 10 times" in printed
    assert f"The study has {sum(run.split != 'pilot' for run in executed)} runs" in printed
    trials = pd.read_csv("out/trials.csv").groupby("method")
    assert trials["softness"].count().astype(bool).to_dict() == {
        "Hard": False,
        "Identity": False,
        "Perturbed": True,
        "SoftTopK": True,
    }
    assert "Hard" not in set(results["method"])
    assert sorted(trials.size()) == [1, 1, 3, 3]
    assert results["score"].min() > 0.8

    trained = len(executed)
    compare({"task": task}, "out")
    assert len(executed) == trained
    compare({"task": task}, "out", methods=["Hard"])
    assert len(executed) == trained + 2 + 5
    assert summarise("out")["verdict"].tolist()[2:] == ["worse"]


@pytest.mark.parametrize(
    ("plain", "others"), [({}, {"as-written": False}), ({"mine": {"solver": None}}, {"mine": True})]
)
def test_the_model_as_it_is_written_takes_part_once(notebook, solvers, plain, others):
    task = notebook()["task"]

    class Written(task["model"]):
        def __init__(self, solver=None):
            super().__init__(solver or Identity())

    results = compare({"task": task | {"model": Written}, "plain": plain, "seeds": 1, "trials": 1}, "out")
    assert dict(zip(results["method"][2:], results["plain"][2:], strict=True)) == others


class WithoutData(Preparer):
    def survey(self, run):
        return Survey("", "", 1000, 10)


@pytest.mark.parametrize("task", config_files.bundled("tasks"))
def test_every_bundled_task_gets_solvers_and_its_plain_methods(task):
    def built(runs):
        trained = {"status": "ok", "problems": {"Perturbed": {"Any": ["Problem"]}}, "step_seconds": 1}
        works = [
            run.plain or run.method == "as-written" or (run.method == "Perturbed" and checked_solvers(run))
            for _, run in runs
        ]
        return [trained if each else {"status": "failed", "error": "untried"} for each in works]

    study, preparer = Study.load({"task": task, "folds": None}), WithoutData(repr, 1)
    plan = auto_methods.AutoMethods(study, lambda each: Selection().cells(each), preparer, built).plan
    cells = preparer.prepared(Selection().cells(plan))
    assert [cell.run.method for cell in cells if cell.run.plain] == [*study.bundled_plain] != []
    assert {cell.trials for cell in cells if cell.search} == {8}
    # A loss that solves the problem by itself is a method too, but one that is plain must not count as a solver's.
    has_own_way = task in ("predict-then-optimize", "learning-from-decisions", "routes", "word-ordering")
    assert [*plan.methods] == ["Perturbed", "as-written"][: 1 + has_own_way]


def test_solvers_get_a_loss_that_takes_them_where_the_tasks_own_does_not(monkeypatch, capsys):
    monkeypatch.setattr(auto_methods, "built_in_solvers", lambda: [Identity, Perturbed])
    monkeypatch.setattr(auto_methods, "_MOST_TIMES_THE_MEDIAN", math.inf)
    monkeypatch.setattr(Study, "bundled_plain", {"squares": {"loss": "SquaredLoss"}, "unfit": {"context": True}})
    settings = {"data.dataset": "generated-grid", "data.sizes": [40, 10], "trainer.max_epochs": 1}
    results = compare({"task": "predict-then-optimize", "settings": settings, "seeds": 1, "trials": 0}, "out")
    assert results["method"].tolist() == ["Identity", "Perturbed", "as-written", "squares"]
    assert set(results["status"]) == {"ok"}
    printed = capsys.readouterr().out
    assert "Identity by RegretLoss, Perturbed by FenchelYoungLoss" in printed
    assert "Leaving out unfit" in printed


def test_a_solver_that_the_loss_refuses_is_left_out_and_fixed_settings_stay(small, solvers, capsys):
    study = small | {"methods": "auto", "seeds": 1, "trials": 1, "settings": small["settings"] | {"softness": 0.5}}
    results = compare(study, "out", methods=["Perturbed"])
    printed = capsys.readouterr().out
    assert re.search("Leaving out Identity, SoftSort: .* no Fenchel-Young loss", printed)
    assert "SoftTopK" not in printed  # It does not rank.
    assert set(json.loads(results["tuned"].item())) == {"optimizer.lr", "annealing"}


def test_a_solver_that_is_first_called_in_a_later_step_is_found_and_keeps_its_softness(notebook, solvers):
    task = notebook()["task"]

    class Later(task["model"]):
        def training_step(self, batch, index):
            if self.global_step < 3:
                return 0 * self.layer.weight.sum()
            return super().training_step(batch | {"point": 1000 * batch["point"]}, index)

    settings = {"softness": 0.5, "annealing": 0.9}
    compare(
        {"task": task | {"model": Later}, "settings": settings, "seeds": 1, "trials": 0}, "out", methods=["SoftTopK"]
    )
    assert load_best("out").loss.solver.epsilon > 30  # The scores are in the hundreds, and its own epsilon is 1.


def test_a_model_without_a_solver_to_swap_is_refused(hooked, solvers):
    task = hooked()["task"]
    with pytest.raises(ValueError, match="an argument named solver"):
        compare({"task": task}, "out")

    class Ignores(task["model"]):
        def __init__(self, solver):
            super().__init__(lambda model: None)

    with pytest.raises(ValueError, match="did not call the model's solver"):
        compare({"task": task | {"model": Ignores}}, "out")


@pytest.mark.parametrize(("fixed", "tuned"), [({}, {"lr"}), ({"lr": 0.05}, set())])
def test_a_subclass_may_pass_the_solver_on_by_keywords(notebook, solvers, fixed, tuned):
    task = notebook()["task"]

    class PassesOn(task["model"]):
        def __init__(self, **kwargs):
            super().__init__(**fixed, **kwargs)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    study = {"task": task | {"model": PassesOn}, "seeds": 1, "trials": 1}
    results = compare(study, "out", methods=["SoftTopK"])
    assert results["error"].item() == ""
    assert set(json.loads(results["tuned"].item())) == {"softness", "annealing"} | tuned


def test_a_subclass_that_chooses_its_own_solver_is_refused(notebook, solvers):
    task = notebook()["task"]

    class Chooses(task["model"]):
        def __init__(self, **kwargs):
            super().__init__(Hard(), **kwargs)

    with pytest.raises(ValueError, match="an argument named solver"):
        compare({"task": task | {"model": Chooses}}, "out")
