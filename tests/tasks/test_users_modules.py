"""Studies of a plain LightningModule, which knows nothing of our tasks."""

import importlib
import json
import sys
from pathlib import Path

import lightning
import pandas as pd
import pytest
import pytorch_lightning
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.study import compare, load_best
from diffopt.tasks.study.fingerprints import Fingerprint
from torch.utils.data import DataLoader, Dataset

from diffopt.kernels import jit
from diffopt.kernels.runtime.stopwatch import seconds_without_compiling
from diffopt.losses import SquaredLoss
from diffopt.problems import Argmax
from diffopt.solvers import Hard, Perturbed, SoftTopK


def notebook(package=lightning, loader_workers=0, rate=0.1):
    """Classes that cannot be imported, as a notebook's cannot."""

    class Points(Dataset):
        def __init__(self, first, count):
            self.first, self.count = first, count

        def __len__(self):
            return self.count

        def __getitem__(self, index):
            point = torch.randn(3, generator=torch.Generator().manual_seed(self.first + index))
            return {"point": point, "label": point.argmax(), "index": index}

    class Data(package.LightningDataModule):
        def __init__(self, fold=0):
            super().__init__()

        def train_dataloader(self):
            return DataLoader(Points(0, 64), 16, shuffle=True, num_workers=loader_workers)

        def val_dataloader(self):
            return DataLoader(Points(100, 40), 40)

        def test_dataloader(self):
            return DataLoader(Points(200, 50), 50)

    class Model(package.LightningModule):
        def __init__(self, solver, loss=None, lr: float = rate):
            super().__init__()
            self.save_hyperparameters(ignore="loss")
            self.loss, self.layer = loss or SquaredLoss(solver), torch.nn.Linear(3, 3)
            self.register_buffer("order", torch.tensor(0))
            self.register_buffer("first_weight", self.layer.weight[0, 0].detach().clone())

        def training_step(self, batch, index):
            self.order = (31 * self.order + batch["index"][0]) % 10_007
            return self.loss(Argmax(), self.layer(batch["point"]), torch.eye(3)[batch["label"]])

        def accuracy(self, batch):
            return (self.layer(batch["point"]).argmax(1) == batch["label"]).float().mean()

        def validation_step(self, batch, index):
            self.log("val/accuracy", self.accuracy(batch))

        def test_step(self, batch, index):
            self.log_dict(
                {
                    "test/accuracy": self.accuracy(batch),
                    "test/order": self.order.float(),
                    "test/first_weight": self.first_weight,
                }
            )

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.hparams.lr)

    return {
        "task": {"model": Model, "data": Data, "metric": "accuracy"},
        "settings": {"trainer.max_epochs": 5},
        "methods": {
            "soft": {"solver": SoftTopK(1.0)},
            "noisy": {"solver": Perturbed(1.0, 4)},
            "hard": {"solver": Hard()},
        },
        "seeds": 2,
    }


@pytest.mark.parametrize("package", [lightning, pytorch_lightning], ids=lambda package: package.__name__)
def test_a_fair_study_with_a_winner(package, executed):
    results = compare(notebook(package), "out")
    assert set(results["error"]) == {""}
    scores = results.groupby("method")["score"].mean()
    assert min(scores["soft"], scores["noisy"]) > 0.8 > scores["hard"]
    for same in ("order", "first_weight"):
        assert results.groupby("seed")[same].nunique().tolist() == [1, 1]
        assert results[same].nunique() == 2
    assert results[["train_size", "test_size"]].drop_duplicates().to_numpy().tolist() == [[64, 50]]
    page = Path("out/report.html").read_text()
    assert "Zero gradients" in page
    assert "gradient through Hard has vanished" in page
    assert Path("out/plots/default-scores.svg").read_text().startswith("<?xml")

    model, best = load_best("out"), results.loc[results["validation"].idxmax()]
    assert not model.training
    assert model.accuracy(next(iter(notebook()["task"]["data"]().test_dataloader()))) == pytest.approx(best["score"])

    compare(notebook(package), "out")  # The classes are new, as after a restart, but their code is the same.
    assert len(executed) == 6
    compare(notebook(package, rate=0.2), "out", methods=["soft"])
    assert len(executed) == 8


def test_tuning_softness_pretraining_and_a_loss_as_an_object():
    solver = SoftTopK(1.0)
    study = notebook() | {
        "seeds": 1,
        "trials": 2,
        "select": "best",
        "pretrain": {"solver": solver, "trainer.max_epochs": 1},
    }
    study["methods"] = {
        "softness": {"solver": solver, "search": {"softness": {"low": 0.2, "high": 0.8}}},
        "epsilon": {"solver": solver, "loss": SquaredLoss(solver), "search": {"solver.epsilon": [0.5, 2.0]}},
    }
    results = compare(study, "out").set_index("method")
    assert set(results["error"]) == {""}
    assert load_best("out", "softness").loss.solver.epsilon != 1
    assert load_best("out", "epsilon").loss.solver.epsilon == json.loads(results["tuned"]["epsilon"])["solver.epsilon"]
    assert solver.epsilon == 1


@pytest.mark.slow
def test_workers_with_loader_workers_of_their_own():
    study = notebook(loader_workers=1) | {"seeds": 1}
    here, there = (compare(study, f"with-{count}", workers=count) for count in (1, 2))
    assert set(there["error"]) == {""}
    assert there["score"].equals(here["score"])
    assert isinstance(load_best("with-2"), study["task"]["model"])


def test_mistakes():
    study = notebook()
    with pytest.raises(ValueError, match="ignores them"):
        compare(study | {"folds": 2}, "out")
    with pytest.raises(ValueError, match="would ignore them"):
        compare(study | {"folds": 2, "task": study["task"] | {"data": lightning.LightningDataModule}}, "out")
    with pytest.raises(ValueError, match="must give a `metric`"):
        compare(study | {"task": {"model": study["task"]["model"]}}, "out")
    with pytest.raises(ValueError, match="Model has no setting rl"):
        compare(study, "out", settings={"rl": 1})
    results = compare(study | {"seeds": 1, "task": study["task"] | {"metric": "acuracy"}}, "out", methods=["soft"])
    assert "Did you mean val/accuracy?" in results["error"][0]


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


@pytest.mark.slow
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
    Path("study.yaml").write_text(json.dumps({"task": task, "methods": {"only": {}}}))
    assert score(net=1.0, plugin=10.0) == (11, 1)
    assert score(unrelated=5.0) == (11, 1)
    assert score(net=2.0) == (12, 2)
    assert score(plugin=20.0) == (22, 3)
    assert f"torch {torch.__version__}" in Path("runs/study/report.html").read_text()

    assert main(["predict", "runs/study"]) == 0
    assert pd.read_csv("predictions.csv")["prediction"].tolist() == [0, 2, 4]
    assert main(["fit", "--config=runs/study/models/default/only/seed-0/config.yaml"]) == 0


def test_fingerprints_follow_content():
    def digest(weight):
        torch.manual_seed(0)
        network = torch.nn.Linear(2, 2)
        network.bias.data[0] = weight
        return Fingerprint(network).digest

    assert digest(1) == digest(1) != digest(2)


def test_compiling_is_left_out_of_seconds(monkeypatch):
    clock = iter(range(0, 10_000, 100))  # The stopwatch's own readings are 100 s apart.
    monkeypatch.setattr(
        "diffopt.kernels.runtime.stopwatch.time", type("Time", (), {"perf_counter": lambda: next(clock)})
    )
    namespace = {"__name__": __name__}
    exec("def double(x): return 2 * x", namespace)
    compiled = jit(namespace["double"])
    assert seconds_without_compiling(lambda: compiled(1)) < seconds_without_compiling(lambda: compiled(1)) == 100
