"""When a stored run counts, and when it is trained again."""

import importlib
import json
import sys
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.study import compare
from PIL import Image
from torch.utils.data import DataLoader


def test_only_the_data_file_makes_runs_stale(executed, small):
    rows = [f"{number},{1 + number % 2},{2 - number % 2}" for number in range(30)]
    for changed, last_row, runs in (("mine.csv", "0,1,2", 1), ("mine.yaml", "", 1), ("mine.csv", "7,1,2", 2)):
        Path(changed).write_text("\n".join(["x,rank_a,rank_b", *rows, last_row]))
        compare(small | {"seeds": 1}, "out", data="mine.csv", methods=["fy"])
        assert len(executed) == runs


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_a_change_in_what_a_users_data_module_reads_makes_runs_stale(split, hooked, executed):
    study = hooked(only=lambda model: None)

    class FromFiles(lightning.LightningDataModule):
        def loader(self, name):
            points = torch.load(f"{name}.pt")
            rows = [{"point": point, "label": point.argmax(), "index": 0} for point in points]
            return DataLoader(rows, 4, drop_last=name == "train")

        def train_dataloader(self):
            return self.loader("train")

        def val_dataloader(self):
            return self.loader("val")

        def test_dataloader(self):
            return self.loader("test")

    study["task"]["data"], points = FromFiles, torch.randn(9, 3)
    for name in ("train", "val", "test"):
        torch.save(points, f"{name}.pt")
    for last, count in ((0, 1), (0, 1), (1, 2)):
        points[-1, 0] = last
        torch.save(points, f"{split}.pt")
        compare(study, "out")
        assert len(executed) == count


@pytest.mark.parametrize("damage", ['{"status": "o', '{"status": "ok"}', "[]", "no metrics"])
def test_an_incomplete_run_file_costs_one_run(damage, small, executed):
    scores, file = compare(small | {"seeds": 1}, "out")["score"], min(Path("out/runs").iterdir())
    file.write_text(json.dumps(json.loads(file.read_text()) | {"metrics": {}}) if damage == "no metrics" else damage)
    assert compare(small | {"seeds": 1}, "out")["score"].equals(scores)
    assert len(executed) == 3


def test_images_that_are_too_many_to_hold_are_watched_too(executed, monkeypatch):
    monkeypatch.setattr("diffopt.tasks.core.data.batches._MOST_BYTES_HELD", 0)
    for number in range(20):
        Path(f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(f"pictures/{number % 2}/{number}.png")
    study = {"task": "knn-digits", "methods": {"only": {"trainer.max_steps": 1}}, "seeds": 1, "folds": None}
    for shade, count in ((99, 1), (99, 1), (200, 2)):
        Image.new("L", (8, 8), shade).save("pictures/0/0.png")
        assert compare(study, "out", data="pictures")["error"].item() == ""
        assert len(executed) == count


MODULE = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch, index):
        return self.weight.sum()

    def test_step(self, batch, index):
        import importlib
        from own_net import LEVEL
        self.log("test/level", LEVEL + importlib.import_module("own_" + "plugin").LEVEL)

    def predict_step(self, batch, index):
        return 2 * batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.arange(3.0), batch_size=3)

    test_dataloader = predict_dataloader = train_dataloader
"""


def test_editing_any_imported_module_makes_runs_stale(executed, monkeypatch):
    def score(**levels):
        for name, level in levels.items():
            Path(f"own_{name}.py").write_text(f"LEVEL = {level}")
        for name in ("own_model", "own_net", "own_plugin"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        assert main(["compare", "study.yaml", "--workers=1"]) == 0
        return pd.read_csv("runs/study/results.csv")["score"][0], len(executed)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("own_model.py").write_text(MODULE)
    task = {"model": {"class_path": "own_model.Model"}, "metric": "level", "trainer": {"max_epochs": 1}}
    task["higher_is_better"] = True
    Path("study.yaml").write_text(json.dumps({"task": task, "seeds": 1, "methods": {"only": {}}}))
    assert score(net=1.0, plugin=10.0) == (11, 1)
    assert score(unrelated=5.0) == (11, 1)
    assert score(net=2.0) == (12, 2)
    assert score(plugin=20.0) == (22, 3)

    assert main(["predict", "runs/study"]) == 0
    assert pd.read_csv("predictions.csv")["prediction"].tolist() == [0, 2, 4]
    assert main(["fit", "--config=runs/study/models/default/only/seed-0/config.yaml"]) == 0
