"""The command, as a user runs it."""

import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks import Task
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import files as config
from diffopt.tasks.core.settings.objects import build
from diffopt.tasks.knn import KNN
from diffopt.tasks.ranking import LabelRanking, LabelRankingData
from diffopt.tasks.study.plan import Study
from diffopt.tasks.study.search import corners
from diffopt.tasks.study.training import assemble_run
from diffopt.tasks.topk_classification import TopKClassification
from lightning import Trainer

from diffopt.solvers import Projection


def fit(*flags):
    assert main(["fit", *flags]) == 0
    return str(max(Path().glob("lightning_logs/*/checkpoints/*.ckpt"), key=lambda path: path.stat().st_mtime_ns))


def test_list(capsys):
    assert main(["list"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "SoftTopK" in lines["TopK"]
    assert "SoftTopK" not in lines["Ranks"]
    assert {"quickstart", "knn", "fenchel-young"} <= lines.keys()


def test_a_checkpoint_alone_tests_predicts_and_loads(capsys):
    checkpoint = fit("--config", "knn-digits", "--trainer.max_epochs=3", "--model.dimensions=6", "--data.fold=2")
    after_fit = next(line for line in capsys.readouterr().out.splitlines() if "test/accuracy" in line)
    assert main(["test", "--config", "knn-digits", "--ckpt_path", checkpoint]) == 0
    assert after_fit in capsys.readouterr().out

    assert main(["predict", "--ckpt_path", checkpoint, "--output", "classes.csv"]) == 0
    images, labels = build(torch.load(checkpoint, weights_only=True)["diffopt"]["data"]).splits.test
    predicted = torch.tensor(pd.read_csv("classes.csv")["class"])
    assert (predicted == labels).float().mean() > 0.9
    assert torch.equal(KNN.load_from_checkpoint(checkpoint, weights_only=True).eval().classify(images), predicted)


def score_on(file, checkpoint, metric, capsys):
    capsys.readouterr()
    assert main(["test", "--ckpt_path", checkpoint, f"--data.file={file}"]) == 0
    return float(re.search(rf"test/{metric}\D+([\d.]+)", capsys.readouterr().out)[1])


def test_another_file_is_scored_whole_with_the_models_classes_and_categories(capsys):
    table = pd.DataFrame({"colour": ["red", "green", "blue"] * 30, "class": ["a", "b", "c"] * 30})
    table.to_csv("train.csv", index=False)
    checkpoint = fit("--config=knn-digits", "--data.file=train.csv", "--trainer.max_epochs=1")
    Path("train.csv").rename("moved.csv")
    assert main(["test", "--ckpt_path", checkpoint, "--data.file=moved.csv"]) == 0
    assert "Scored 18 rows" in capsys.readouterr().out
    Path("train.csv").write_text("colour,class\ngreen,b\nred,a\ngreen,b\nred,b\n")
    assert score_on("train.csv", checkpoint, "accuracy", capsys) == 3 / 4
    Path("new.csv").write_text("colour,class\ngreen,b\nred,z\n")
    assert main(["test", "--ckpt_path", checkpoint, "--data.file=new.csv"]) == 2
    assert "has z, which is not among the model's classes" in capsys.readouterr().err


@pytest.mark.parametrize("named", [False, True])
def test_another_files_labels_are_found_by_name(named, capsys):
    table = pd.DataFrame({"x": range(40), "rank_a": 1, "rank_b": 2, "rank_c": 3})
    labels = "--data.labels=rank_a,rank_b,rank_c" if named else "--data.labels=null"
    table.to_csv("train.csv", index=False)
    checkpoint = fit("--config=label-ranking", "--data.file=train.csv", "--trainer.max_steps=50", labels)
    table[["x", "rank_b", "rank_c", "rank_a"]].to_csv("new.csv", index=False)
    assert score_on("new.csv", checkpoint, "exact_match", capsys) == 1


def test_flags_beat_the_checkpoint():
    first = fit("--config", "label-ranking", "--trainer.max_steps=10", "--model.solver.epsilon=0.5")
    second = fit("--config", "label-ranking", "--ckpt_path", first, "--trainer.max_steps=20")
    assert LabelRanking.load_from_checkpoint(second).solver.epsilon == 0.5
    third = fit(
        "--config", "label-ranking", "--ckpt_path", second, "--trainer.max_steps=30", "--model.solver.epsilon=2"
    )
    assert LabelRanking.load_from_checkpoint(third).solver.epsilon == 2
    assert torch.load(third, weights_only=True)["global_step"] == 30


def test_a_flag_reaches_the_loss():
    checkpoint = fit("--config=topk-classification", "--data.dataset=digits", "--model.loss.k=2")
    assert TopKClassification.load_from_checkpoint(checkpoint).criterion.k == 2


def test_a_method_is_laid_over_a_task_and_the_saved_config_runs_again():
    fit("--config", "label-ranking", "--config", "no-solver", "--trainer.max_steps=5")
    assert LabelRanking.load_from_checkpoint(fit("--config", "lightning_logs/version_0/config.yaml")).solver is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit", "--config"),
        ("fit --config knn-digit", "Did you mean knn-digits"),
        ("fit --config knn-digits --model.solver.epsilon=-1", "epsilon"),
        ("fit --config knn-digits --model.colour=red", "colour"),
        ("fit --config knn-digits --data.dataset=minst", "'mnist'"),
        ("fit --config label-ranking --model.solver=SoftTopK", "does not support Ranks"),
        ("fit --config label-ranking --model.loss=Fenchel", "no class Fenchel"),
        ("fit --config quantile-regression --config perturbed-squared", "Use HuberLoss or LeastQuantileLoss"),
        ("fit --config knn-digits --model.solver=Softtopk", "Did you mean SoftTopK?"),
        ("fit --config knn-digits --model.solver.epsilon=0,1", "model.solver.epsilon must be a number; got '0,1'"),
        ("fit --config knn-digits --model.loss=Nope", "Choose from: BeamCostLoss"),
        ("fit --config knn-digits --model.encoder=cnov", "Did you mean conv?"),
        ("fit --config knn-digits --model.encoder=pixels", "nothing to train"),
        ("fit --config knn-digits --model.optimizer.rl=1", "Optimizer has no setting rl"),
        ("fit --config knn-digits --trainer.max_epoch=1", "Did you mean max_epochs?"),
        ("fit --config knn-digits --data file.csv", "--data.file=file.csv"),
        ("fit --config knn-digits --trainer.accelerator=cuda --trainer.devices=99", "Set trainer.accelerator"),
        ("fit --config knn-digits --model.solver=typo.Mine", "typo.py, line 2: "),
        ("fit --config knn-digits --config twice.yaml", "line 3, is not valid YAML: the key max_epochs is repeated"),
        ("fit --config label-ranking --model.loss=MaxMarginLoss", "would ignore the solver Perturbed"),
        ("fit --config shortest-path --model.solver=null --model.loss=SPOPlusLoss", "Set model.target"),
        ("fit --config shortest-path --model.target=costs", "is an answer to the problem, but ShortestPath gives it"),
        ("fit --config learning-to-rank --config fenchel-young", "model.graded"),
        ("compare quickstart --model.solver.epsilon=0,1", "model.solver.epsilon must be a number; got '0,1'"),
        ("compare label-ranking --datasets iris --data.dataset=wine", "give one of the two"),
        ("test --config knn-digits", "--ckpt_path"),
        ("test --ckpt_path missing.ckpt", "missing.ckpt"),
        ("test --ckpt_path broken.yaml", "not a checkpoint"),
        ("compare quickstrat", "Did you mean quickstart"),
        ("compare quickstart --methods Soft", "no method Soft"),
        ("compare quickstart --workers 0", "workers"),
        ("compare broken.yaml", "not valid YAML"),
        ("compare future.yaml", "upgrade diffopt"),
    ],
)
def test_a_mistake_gives_a_short_message(arguments, message, capsys):
    Path("broken.yaml").write_text("methods: [")
    Path("future.yaml").write_text("format: 99")
    Path("typo.py").write_text("import torch\nclass Mine(:\n")
    Path("twice.yaml").write_text("trainer:\n  max_epochs: 1\n  max_epochs: 2\n")
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 2


@pytest.mark.parametrize("name", config.bundled("tasks"))
def test_bundled_tasks_parse(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["fit", "--config", name, "--print_config"])
    assert stop.value.code == 0
    assert "class_path: diffopt.tasks." in capsys.readouterr().out


@pytest.mark.parametrize("name", [*config.bundled("studies"), *config.bundled("full-scale")])
def test_bundled_studies_assemble(name):
    cells = Study.load(name).cells(None, None, None)
    runs = {cell.run.method: cell.run.with_settings(corners(cell.search)[0]) for cell in cells}
    assert len({assemble_run(run)[0].headline for run in runs.values()}) == 1


def printed_config(capsys, *flags):
    with pytest.raises(SystemExit):
        main(["fit", *flags, "--print_config"])
    return config.parse(capsys.readouterr().out)


def test_lightning_clis_ways_of_writing_flags(capsys):
    Path("data.yaml").write_text("class_path: diffopt.tasks.ImageData\ninit_args: {shift: 1}")
    flags = "-c knn-digits --model.init_args.solver EntropicOT --data=data.yaml --data.target=no --model.k 3"
    callbacks = "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor=val/accuracy --trainer.callbacks+=Timer"
    shown = printed_config(capsys, *flags.split(), *callbacks.split())
    model, data = shown["model"]["init_args"], shown["data"]["init_args"]
    assert model["solver"]["class_path"] == "diffopt.solvers.EntropicOT"
    assert (model["solver"]["init_args"]["epsilon"], model["k"]) == (4, 3)
    assert (data["shift"], data["target"], data["batch_size"]) == (1, "no", 128)
    stopping = {"class_path": "EarlyStopping", "init_args": {"monitor": "val/accuracy"}}
    assert shown["trainer"]["callbacks"] == [stopping, "Timer"]
    fit(
        *flags.split(),
        *callbacks.split(),
        "--trainer.logger=CSVLogger",
        "--trainer.logger.save_dir=.",
        "--trainer.max_steps=2",
    )


@pytest.mark.parametrize(
    ("flags", "word"), [("--model.solver.help SoftTopK", "normalize"), ("-c knn --data.help", "warp")]
)
def test_help_describes_a_class(flags, word, capsys):
    with pytest.raises(SystemExit):
        main(["fit", *flags.split()])
    assert word in capsys.readouterr().out


def test_a_frozen_network_is_named_as_the_cause():
    task = LabelRanking(Projection(), network=torch.nn.Linear(16, 8).requires_grad_(False))
    with pytest.raises(ValueError, match="nothing to train"):
        Trainer(max_steps=1, logger=False, enable_progress_bar=False).fit(task, LabelRankingData())


def test_our_own_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(LabelRanking, "batch_loss", lambda self, batch: None + 1)
    with pytest.raises(TypeError, match="unsupported operand"):
        main(["fit", "--config=label-ranking"])


class Forgetful(LabelRanking):
    def __init__(self, depth: int = 0, head: torch.nn.Module | None = None, **others):
        super().__init__(hidden=[3] * depth, **others)


def test_no_constructor_argument_vanishes_from_a_checkpoint():
    trainer = Trainer(max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(Forgetful(2, torch.nn.Linear(1, 1), solver=Projection(0.5), dropout=0.25), LabelRankingData())
    with pytest.warns(UserWarning, match="cannot store model.head"):
        trainer.save_checkpoint("model.ckpt")
    with pytest.raises(ValueError, match=r"could not store model\.head"):
        Forgetful.load_from_checkpoint("model.ckpt")
    task = Forgetful.load_from_checkpoint("model.ckpt", head=None)
    assert (task.hidden, task.dropout, task.solver.epsilon) == ([3, 3], 0.25, 0.5)


def test_a_stored_solver_that_its_loss_ignored_still_opens():
    checkpoint = torch.load(path := fit("--config=label-ranking", "--trainer.max_steps=2"), weights_only=True)
    checkpoint["hyper_parameters"]["loss"] = "MaxMarginLoss"
    del checkpoint["state_dict"]["criterion.solver._extra_state"]
    torch.save(checkpoint, path)
    with pytest.warns(UserWarning, match="would ignore"):
        LabelRanking.load_from_checkpoint(path)
    with pytest.warns(UserWarning, match="would ignore"):
        assert main(["test", "--ckpt_path", path]) == 0


def test_a_task_without_its_methods_cannot_be_built():
    class Half(Task):
        def build_network(self, schema):
            return torch.nn.Identity()

    with pytest.raises(TypeError, match="batch_loss, evaluate, make_metrics"):
        Half(None, "SquaredLoss", {})
