"""The command, as a user runs it."""

import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks import config
from diffopt.tasks.cli import main
from diffopt.tasks.knn import KNN
from diffopt.tasks.ranking import LabelRanking
from diffopt.tasks.specs import build
from diffopt.tasks.study.plan import Study
from diffopt.tasks.study.run import assemble
from diffopt.tasks.study.tune import first_corner
from diffopt.tasks.topk_classification import TopKClassification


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
        ("fit --config quantile-regression --config perturbed-squared", "Use LeastQuantileLoss"),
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
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 6


@pytest.mark.parametrize("name", config.bundled("tasks"))
def test_bundled_tasks_parse(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["fit", "--config", name, "--print_config"])
    assert stop.value.code == 0
    assert "class_path: diffopt.tasks." in capsys.readouterr().out


@pytest.mark.parametrize("name", [*config.bundled("studies"), *config.bundled("full-scale")])
def test_bundled_studies_assemble(name):
    cells = Study.load(name).cells(None, None, None)
    runs = {cell.run.method: cell.run.with_settings(first_corner(cell)) for cell in cells}
    assert len({assemble(run)[0].headline for run in runs.values()}) == 1
