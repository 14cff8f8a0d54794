"""The published boards, and entering a solver on a board."""

import importlib
import re
from pathlib import Path

import pytest
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import config_files
from diffopt.tasks.study import leaderboard, summarise
from diffopt.tasks.study.command import Command
from diffopt.tasks.study.leaderboard import published_records
from diffopt.tasks.study.planning.boards import Board, all_boards
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.conditions import budgets_of
from diffopt.tasks.study.report.bibliography import citations_of
from diffopt.tasks.study.running.workers import start_workers
from diffopt.tasks.study.storage.published import read_published, write_published
from diffopt.tasks.study.storage.study_record import results_of

from diffopt import solvers
from diffopt.problems import Tour

BOARDS = list(config_files.bundled("boards"))
SHORT = {"trainer.max_steps": 4, "trainer.val_check_interval": 4}
TINY = {
    "problems": ["Ranks", "TopK"],
    "solvers": {"Projection": None, "SoftTopK": None},
    "study": {"trials": 2, "seeds": 2, "folds": None, "search": {"optimizer.lr": {"low": 0.01, "high": 0.1}}},
    "datasets": {
        "labels": {
            "task": "label-ranking",
            "dataset": "generated",
            "settings": SHORT,
            "plain": {"plain": {"method": "no-solver"}},
        },
        "neighbours": {
            "task": "knn-digits",
            "dataset": "digits",
            "settings": SHORT,
            "plain": {"plain": {"loss": "CrossEntropyLoss", "solver": None}},
        },
    },
}


@pytest.mark.parametrize("name", BOARDS)
def test_every_built_in_solver_is_on_each_board_that_it_supports_with_the_budget_of_its_file(name):
    board = Board.load(name)
    expected = {kind.__name__ for kind in solvers.built_in_solvers() if board.takes(kind())}
    records = published_records(board)
    rows = [row for record in records for row in record["results"]]
    assert {row["method"] for row in rows if not row["plain"]} == expected | {"Noisy", "StraightThrough"}
    assert {row["status"] for row in rows} == {"ok"}
    assert len(records) >= 3
    for (dataset, study), record in zip(board.studies.items(), records, strict=True):
        assert record["conditions"][dataset]["budget"] == budgets_of(study, Selection())[dataset][1]
        assert any(row["plain"] for row in record["results"])
    citations = citations_of(records)
    assert all([*citations.methods.values(), *citations.datasets.values()])
    assert "Complete this entry" not in citations.bibtex


def test_no_solver_is_needed_where_every_one_is_worse_than_a_plain_method():
    record = read_published(Board.load("orders").studies["median"].published)
    summary = summarise(results_of(record))
    assert set(summary.loc[~summary["plain"], "verdict"]) == {"worse"}
    assert set(summary["answer"]) == {"not needed"}


def test_every_built_in_solver_is_on_some_board():
    listed = {each.name for board in all_boards() for each in board.solvers}
    assert listed >= {kind.__name__ for kind in solvers.built_in_solvers()}


def test_the_command_prints_a_board_and_writes_nothing(capsys):
    assert main(["leaderboard", "--boards", "structures"]) == 0
    assert re.search(r"(?s)average_rank.*Perturbed.*Friedman", capsys.readouterr().out)
    assert not Path("runs").exists()


@pytest.fixture
def tiny(monkeypatch):
    Path("tiny.yaml").write_text("# A <tiny> board\n" + config_files.as_yaml(TINY))
    bundled, folder = config_files.bundled, Path.cwd()
    monkeypatch.setattr(
        config_files, "bundled", lambda kind: {"tiny": folder / "tiny.yaml"} if kind == "boards" else bundled(kind)
    )
    monkeypatch.setattr(config_files, "published", lambda name: folder / f"{name}.json.xz")
    board = Board.load("tiny")
    with start_workers(1, 1, None, 0, False) as pool:
        for name, study in board.studies.items():
            written = Command(study, Selection(), folder / name, pool).add(board.solvers, from_scratch=True)
            write_published(study.published, written.record)


def test_a_solver_enters_the_data_sets_that_it_supports_and_earlier_ones_stay(tiny, monkeypatch, capsys):
    leaderboard(solvers.LapSum, "out")
    table = leaderboard("diffopt.solvers.SigmoidThreshold", "out")
    assert "Leaving out labels. SigmoidThreshold cannot enter" in capsys.readouterr().out
    assert table.attrs["problems"] == []
    by_method = table.set_index("method")
    expected = {"Projection": 2, "plain": 2, "LapSum": 2, "SoftTopK": 1, "SigmoidThreshold": 1}
    assert by_method["datasets"].to_dict() == expected
    assert set(by_method["seconds_here"].dropna().index) == {"LapSum", "SigmoidThreshold"}
    assert r"LapSum~\cite{struski2025}" in Path("out/tiny.tex").read_text()
    assert r"neighbours~\cite{alpaydin1998}" in Path("out/tiny.tex").read_text()
    assert "@misc{alpaydin1998" in Path("out/references.bib").read_text()
    assert "A &lt;tiny&gt; board" in Path("out/report.html").read_text()

    def offline(data):
        raise OSError("There is no network")

    monkeypatch.setattr(importlib.import_module("diffopt.tasks.study.command"), "sketch_of", offline)
    assert main(["leaderboard", "NeuralSort", "--out", "elsewhere", "--workers", "1"]) == 1
    assert "tiny: labels was left out. There is no network" in capsys.readouterr().err


def test_a_solver_that_supports_no_board_is_refused():
    class OfTours(solvers.DifferentiableSolver):
        problems = (Tour,)

        def relax(self, problem, scores, mask):
            return solvers.Solution(scores)

    with pytest.raises(ValueError, match=r"OfTours supports no board: .*top-k needs TopK"):
        leaderboard(OfTours)
