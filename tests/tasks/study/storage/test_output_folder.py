"""No command writes over a file that the user keeps in the output folder."""

from pathlib import Path

import pytest
from diffopt.tasks.cli import main
from diffopt.tasks.study import compare


def test_every_file_of_a_study_is_refused_in_a_users_folder(small, executed):
    compare(small | {"seeds": 1}, "out")
    names = [path.name for path in Path("out").iterdir() if path.is_file()]
    assert "results.csv" in names
    for number, name in enumerate(names):
        (folder := Path(f"mine-{number}")).mkdir()
        (folder / name).write_text('{"task": "mine"}')
        with pytest.raises(FileExistsError, match=f"already has {name},"):
            compare(small | {"seeds": 1}, folder)
        assert [path.read_text() for path in folder.iterdir()] == ['{"task": "mine"}']
    assert len(executed) == 2


def test_a_study_runs_beside_other_files_and_again_without_its_record(small, executed):
    Path("notes.txt").write_text("mine")
    compare(small | {"seeds": 1}, ".")
    Path("study.json").unlink()
    compare(small | {"seeds": 1}, ".")
    assert (Path("notes.txt").read_text(), len(executed)) == ("mine", 2)


@pytest.mark.parametrize("command", ["leaderboard LapSum", "compare quickstart --add LapSum"])
def test_a_papers_bibliography_is_kept(command, capsys):
    Path("paper").mkdir()
    Path("paper/references.bib").write_text("@book{mine}")
    assert main([*command.split(), "--out=paper", "--workers=1"]) == 2
    assert "already has references.bib" in capsys.readouterr().err
    assert [path.read_text() for path in Path("paper").iterdir()] == ["@book{mine}"]
