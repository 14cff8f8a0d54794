"""`fit` and `test`, as a user runs them."""

import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import config_files as config
from diffopt.tasks.core.settings.building import build
from diffopt.tasks.knn import KNN
from diffopt.tasks.ranking import LabelRanking
from diffopt.tasks.topk_classification import TopKClassification
from task_commands import fit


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
    checkpoint = fit(
        "--config=topk-classification", "--data.dataset=digits", "--model.loss.k=2", "--trainer.max_steps=1"
    )
    assert TopKClassification.load_from_checkpoint(checkpoint).criterion.k == 2


def test_a_method_is_laid_over_a_task_and_the_saved_config_runs_again():
    fit("--config", "label-ranking", "--config", "no-solver", "--trainer.max_steps=5")
    assert LabelRanking.load_from_checkpoint(fit("--config", "lightning_logs/version_0/config.yaml")).solver is None


def test_a_run_that_logs_to_the_working_folder_keeps_the_users_config(capsys):
    own = "# My notes.\ntrainer: {logger: false}\n"
    Path("config.yaml").write_text(own)
    for steps in (1, 2):
        assert main(["fit", "--config=label-ranking", "--config=config.yaml", f"--trainer.max_steps={steps}"]) == 0
        assert f"config-v{steps}.yaml" in capsys.readouterr().out
        assert config.read(Path(f"config-v{steps}.yaml"))["trainer"]["max_steps"] == steps
    assert Path("config.yaml").read_text() == own
    assert len(list(Path.cwd().glob("config*.yaml"))) == 3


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
