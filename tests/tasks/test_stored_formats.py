"""What each released format stored still opens. The fixtures must never be regenerated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.ranking import LabelRanking

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda folder: folder.name, autouse=True)
def stored(request, isolated):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_a_checkpoint_scores_as_it_did_and_resumes(capsys):
    assert LabelRanking.load_from_checkpoint("model.ckpt", weights_only=True).solver.epsilon == 0.5
    assert main(["test", "--ckpt_path=model.ckpt"]) == 0
    assert "0.9128" in capsys.readouterr().out
    assert main(["fit", "--config=task.yaml", "--ckpt_path=model.ckpt", "--trainer.max_epochs=3"]) == 0


def test_a_study_folder_needs_no_new_run():
    expected, files = pd.read_csv("study/results.csv"), sorted(Path("study/runs").iterdir())
    assert main(["compare", "study.yaml", "--out=study", "--workers=1"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("study/results.csv")[expected.columns], expected)
    assert sorted(Path("study/runs").iterdir()) == files


def test_newer_formats_are_refused(capsys):
    checkpoint = torch.load("model.ckpt", weights_only=True)
    checkpoint["diffopt"]["format"] = 99
    torch.save(checkpoint, "model.ckpt")
    Path("study/study.json").write_text(json.dumps({"format": 99}))
    for arguments in (["test", "--ckpt_path=model.ckpt"], ["compare", "study.yaml", "--out=study", "--workers=1"]):
        assert main(arguments) == 2
        assert "upgrade diffopt" in capsys.readouterr().err
