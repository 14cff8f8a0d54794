"""Programs and files of release 0.1.0 still work. That release wrote the fixtures, which must never be regenerated."""

import functools
import importlib
import inspect
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1.0"
NAMES = json.loads((RELEASE / "public-names.json").read_text())
SCORES = json.loads((RELEASE / "scores.json").read_text())
STORED_PATHS = [
    "diffopt.tasks.images:ImageData",
    "diffopt.tasks.baselines:CrossEntropyLoss",
    "diffopt.tasks.callbacks:AnnealEpsilon",
    "diffopt.tasks.cli:main",
    "diffopt.problems.rows:Rows",
]


def find(name):
    module, _, attributes = name.partition(":")
    return functools.reduce(getattr, attributes.split("."), importlib.import_module(module))


def breaks(function, released):
    """How calls that fitted the released parameters, each given as "kind name default", would now fail or differ."""
    parameters = inspect.signature(function).parameters
    names = [each.split()[1] for each in released]
    for place, (kind, name, *default) in enumerate(each.split(" ", 2) for each in released):
        now = parameters.get(name)
        if now is None:
            yield f"{name} is gone"
        elif kind == "positional_or_keyword" and (now.kind.name.lower(), list(parameters).index(name)) != (kind, place):
            yield f"{name} has moved"
        elif default and repr(now.default) != default[0]:
            yield f"the default of {name} has changed"
    for name, now in parameters.items():
        if name not in names and now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD):
            yield f"{name} is new and required"


def test_public_names_and_signatures():
    found = {name: find(name) for name in [*NAMES, *STORED_PATHS]}
    assert {name: faults for name, was in NAMES.items() if was and (faults := list(breaks(found[name], was)))} == {}
    exported = [name.split(":") for name in NAMES if "." not in name.partition(":")[2]]
    assert [name for module, name in exported if name not in importlib.import_module(module).__all__] == []


def test_a_changed_signature_is_noticed():
    released = ["positional_or_keyword a", "positional_or_keyword b 1", "keyword_only c 2"]
    assert list(breaks(lambda a, b=1, d=0, *, c=2: None, released)) == []
    assert len(list(breaks(lambda b, a, e, *, c=3: None, released))) == 4


@pytest.fixture
def stored(monkeypatch):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize("task", SCORES)
def test_a_checkpoint_scores_predicts_and_resumes(task, stored):
    assert main(["test", f"--ckpt_path={task}.ckpt"]) == 0
    scores = pd.read_csv("lightning_logs/version_0/metrics.csv").iloc[-1]
    assert scores[list(SCORES[task])].to_dict() == pytest.approx(SCORES[task], rel=1e-5)

    assert main(["predict", f"--ckpt_path={task}.ckpt", "--output=now"]) == 0
    if task == "beam-search":
        assert Path("now").read_text() == Path(f"{task}.predicted").read_text()
    else:
        pd.testing.assert_frame_equal(pd.read_csv("now"), pd.read_csv(f"{task}.predicted"), rtol=1e-4)

    kind = find(":".join(torch.load(f"{task}.ckpt", weights_only=True)["diffopt"]["task"].rsplit(".", 1)))
    assert kind.load_from_checkpoint(f"{task}.ckpt", weights_only=True).schema
    longer = ["--trainer.max_steps=7", "--trainer.max_epochs=9", "--trainer.default_root_dir=longer"]
    assert main(["fit", f"--config={task}.yaml", f"--ckpt_path={task}.ckpt", *longer]) == 0
    assert torch.load(next(Path("longer").rglob("last.ckpt")), weights_only=True)["global_step"] == 7


@pytest.mark.parametrize("folder", [".", "own"])
def test_a_study_resumes_without_training(folder, stored, monkeypatch):
    monkeypatch.chdir(folder)
    expected, runs = pd.read_csv("study/results.csv"), {f: f.read_bytes() for f in Path("study/runs").iterdir()}
    assert main(["compare", "study.yaml", "--out=study", "--workers=1"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("study/results.csv")[expected.columns], expected)
    assert {file: file.read_bytes() for file in Path("study/runs").iterdir()} == runs
