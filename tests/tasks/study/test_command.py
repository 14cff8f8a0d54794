"""Adding a solver to a bundled study, whose published runs are made here at a small size."""

import json
import lzma
import math
import re
from pathlib import Path

import pandas as pd
import pytest
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import config_files
from diffopt.tasks.study import compare, load_best, summarise
from diffopt.tasks.study.planning import conditions
from diffopt.tasks.study.running import workers
from diffopt.tasks.study.storage.published import read_published, write_published
from diffopt.tasks.study.storage.study_record import read_record

from diffopt.problems import Ranks, TopK
from diffopt.solvers import DifferentiableSolver, LapSum, Projection, SoftTopK, Solution, StraightThrough

STUDY = {
    "task": "label-ranking",
    "settings": {"trainer.max_steps": 6, "trainer.val_check_interval": 6},
    "seeds": 2,
    "folds": None,
    "trials": "all",
    "search": {"solver.epsilon": [0.5, 2.0]},
    "entrant": {"losses": ["FenchelYoungLoss", "SquaredLoss"]},
    "methods": {"Projection": {"method": "projection"}},
    "plain": {"regression": {"method": "no-solver"}},
}


class Warm(LapSum):  # Its constructor has no argument named epsilon.
    def __init__(self, heat=1.0):
        super().__init__(heat)
        self.heat = heat


class Diverges(LapSum):
    problems = (Ranks,)

    def relax(self, problem, scores, mask):
        return super().relax(problem, scores * (math.nan if len(scores) > 100 else 1), mask)


@pytest.fixture
def published(monkeypatch):
    """Makes `tiny` the only bundled study, publishes it, and returns the path of its record."""
    Path("tiny.yaml").write_text(config_files.as_yaml(STUDY))
    bundled, path = config_files.bundled, Path("tiny.json.xz").resolve()
    studies = {"tiny": Path("tiny.yaml").resolve()}
    monkeypatch.setattr(config_files, "bundled", lambda kind: studies if kind == "studies" else bundled(kind))
    monkeypatch.setattr(config_files, "published", lambda name: path)
    compare("tiny", "first")
    write_published(path, read_record(Path("first")))
    return path


@pytest.fixture
def trained(published, monkeypatch):
    """The runs that are trained from here on."""
    runs, execute = [], workers.execute
    monkeypatch.setattr(workers, "execute", lambda job: runs.append(job.run) or execute(job))
    return runs


def test_only_the_added_solver_is_trained_and_with_the_published_budget(trained, report, capsys):
    assert main(["compare", "tiny", "--add", "diffopt.solvers.LapSum", "--out", "out", "--workers", "1"]) == 0
    assert {run.method for run in trained} == {"LapSum"}
    assert [sum(run.split == split for run in trained) for split in ("val", "test")] == [2, 2]
    # It has no Fenchel-Young loss, so it takes the next.
    assert {run.config["model"]["init_args"]["loss"] for run in trained if run.split == "test"} == {"SquaredLoss"}

    summary, before = summarise("out").set_index("method"), summarise("first").set_index("method")
    assert summary.loc[before.index, "mean"].tolist() == before["mean"].tolist()
    assert summary["seconds"].notna().to_dict() == {"LapSum": True, "Projection": False, "regression": False}
    assert summary["p_value"].count() == 2
    assert "published runs" in Path("out/report.html").read_text()
    assert isinstance(load_best("out", "LapSum").solver, LapSum)

    cited = {
        key for keys in re.findall(r"\\cite\{(.*?)\}", Path("out/summary.tex").read_text()) for key in keys.split(",")
    }
    assert cited == {"struski2025", "blondel2020sorting", "blondel2020fenchel", "diffopt"}
    assert cited == set(re.findall(r"@\w+\{(\w+),", Path("out/references.bib").read_text()))


def test_solvers_that_were_added_earlier_stay_and_own_settings_are_searched(trained):
    compare("tiny", "out", add=LapSum(0.5))
    search = {"solver.regularization": ["l2", "kl"]}
    results = compare("tiny", "out", add=Projection, search=search, settings={"softness": 0.5})
    assert set(results["method"]) == {
        "Projection",
        "regression",
        "LapSum",
        "Projection(softness=0.5, regularization tuned)",
    }
    trials = pd.read_csv("out/trials.csv")
    assert sorted(trials["solver.regularization"].dropna()) == ["kl", "l2"]
    assert trials.dropna(subset="softness")["method"].tolist() == ["LapSum"] * 2
    assert "Projection-yours" in set(compare("tiny", "out", add=Projection)["method"])
    assert not list(Path("out").glob("earlier-*"))
    assert {"LapSum", "Projection-yours", "Projection"} < set(compare("tiny", "out")["method"])


def test_runs_of_this_machine_stand_in_for_the_published_ones(published):
    results = compare("tiny", "first", add=LapSum)
    assert not results.get("published", pd.Series([False])).any()
    assert summarise("first")["seconds"].notna().all()
    assert isinstance(load_best("first", "Projection").solver, Projection)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"trainer.max_steps": 7}}, "trainer.max_steps is 7 here and 6 there"),
        ({"settings": {"data.seed": 5}}, r"seeds is \[5\] here and \[0, 1\] there"),
        ({"settings": {"data.validation": 0.3}}, "the split into training, validation and test is"),
        ({"settings": {"data.split_seed": 1}}, "the examples are split otherwise"),
        ({"search": {"trainer.max_steps": [6, 600]}}, "trainer.max_steps is no setting of the solver"),
        ({"settings": {"loss": "HammingLoss"}}, "the flag model.loss is HammingLoss here and not set there"),
        ({"add": "mine.py"}, "class and not its file"),
        ({"methods": ["regression"]}, "leave out the choice of methods"),
        ({"add": "SoftTopK"}, "SoftTopK cannot enter tiny. SoftTopK does not support Ranks"),
        ({"add": "no_such.Solver"}, "no_such"),
    ],
)
def test_what_would_not_compare_is_refused_with_the_cause(trained, options, cause):
    with pytest.raises(ValueError, match=cause):
        compare("tiny", "out", **{"add": LapSum} | options)
    assert all(run.split == "pilot" for run in trained)


def test_runs_with_a_flag_for_the_solver_do_not_stand_in_for_the_published_ones(published):
    compare("tiny", "out", methods=["Projection"], settings={"solver.regularization": "kl"})
    results = compare("tiny", "out", add=LapSum)
    assert set(results.loc[results["published"], "method"]) == {"Projection", "regression"}


def test_where_nothing_is_tuned_an_added_solver_tunes_only_its_own_settings(published):
    untuned = STUDY | {"trials": 2, "datasets": {"generated": {"tuned": False}}, "search": {"optimizer.lr": [0.1, 0.2]}}
    untuned["entrant"] = {"losses": ["SquaredLoss"], "search": {"solver.epsilon": {"low": 0.5, "high": 2.0}}}
    Path("tiny.yaml").write_text(config_files.as_yaml(untuned))
    compare("tiny", "first")
    write_published(published, read_record(Path("first")))

    for solver, name in ((Warm(2.0), "Warm(heat=2.0)"), (StraightThrough(LapSum()), "StraightThrough(LapSum)")):
        results = compare("tiny", name, add=solver)
        assert results.loc[results["method"] == name, "status"].tolist() == ["ok", "ok"]
        trials = pd.read_csv(f"{name}/trials.csv")
        assert "optimizer.lr" not in trials
        assert trials.filter(like="epsilon").iloc[:, 0].nunique() == 4
    with pytest.raises(ValueError, match=r"tiny chooses model\.optimizer\.lr for an added solver"):
        compare("tiny", "out", add=LapSum, settings={"optimizer.lr": 0.1})


def test_a_solver_that_fails_in_training_is_recorded_as_failed(published):
    compare("tiny", "out", add=Diverges)
    assert summarise("out").set_index("method").loc["Diverges", "verdict"] == "failed"


def test_a_study_without_published_runs_is_refused(small):
    with pytest.raises(ValueError, match="no published runs"):
        compare(small, "out", add=SoftTopK)


def test_a_study_whose_runs_share_one_pretrained_network_is_refused(published):
    Path("tiny.yaml").write_text(config_files.as_yaml(STUDY | {"pretrain": {}, "shared_pretraining": True}))
    with pytest.raises(ValueError, match="all began from one pretrained network"):
        compare("tiny", "out", add=LapSum)


def test_rounding_does_not_make_the_data_differ_but_one_changed_number_does(published, monkeypatch):
    sums = conditions._sums

    def read_as(change):
        monkeypatch.setattr(conditions, "_sums", lambda batches: sums([(change(x), *rest) for x, *rest in batches]))

    record = read_published(published)
    record["results"] = [row | {"test_set": "hashed elsewhere"} for row in record["results"]]
    write_published(published, record)
    read_as(lambda x: x.nextafter(x.roll(1)))
    compare("tiny", "out", add=LapSum)
    assert {row["test_set"] for row in read_record(Path("out"))["results"]} == {"hashed elsewhere"}

    read_as(lambda x: x.flatten().index_fill(0, x.argmax(), 0))
    with pytest.raises(ValueError, match="the examples or their order differ"):
        compare("tiny", "out", add=LapSum)


def test_a_solver_that_breaks_the_contract_is_not_trained(trained):
    class LooksAcrossRows(DifferentiableSolver):
        problems = (Ranks, TopK)

        def relax(self, problem, scores, mask):
            return Solution(scores - scores.mean(0))

    with pytest.raises(ValueError, match="Ranks, independent_rows"):
        compare("tiny", "out", add=LooksAcrossRows)
    assert all(run.split == "pilot" for run in trained)


def test_results_that_cannot_be_trained_again_are_kept(published):
    Path("out").mkdir()
    record = json.loads(lzma.decompress(published.read_bytes()))
    record["results"][0]["score"] = 0.123
    Path("out/study.json").write_text(json.dumps(record))
    before = summarise("out")
    for _ in range(2):
        compare("tiny", "out", methods=["regression"])
    assert [path.name for path in Path("out").glob("earlier-*")] == ["earlier-1"]
    pd.testing.assert_frame_equal(summarise("out/earlier-1"), before)


@pytest.mark.parametrize("shared", [False, True])
def test_each_seed_starts_from_its_own_pretrained_network_unless_that_is_shared(small, shared):
    frozen = {"methods": {"frozen": {"optimizer.lr": 0.0}}, "pretrain": small["settings"], "shared_pretraining": shared}
    scores = compare(small | frozen, "out").groupby("method")["score"].agg(list)
    assert scores["frozen"] == scores["pretrained"] * (2 if shared else 1)
    assert len(set(scores["frozen"])) == (1 if shared else 2)


def test_a_method_from_scratch_scores_as_it_does_without_pretraining(small):
    alone = compare(small | {"methods": {"fresh": {}}}, "alone")
    methods = {"fresh": {"from_scratch": True}, "further": {}}
    scores = compare(small | {"methods": methods, "pretrain": small["settings"]}, "out").groupby("method")["score"]
    assert list(scores.get_group("fresh")) == list(alone["score"]) != list(scores.get_group("further"))
