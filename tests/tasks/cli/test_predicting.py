"""`predict` overwrites nothing that it, or the training, read."""

import os
import shutil
from pathlib import Path

import pytest
from diffopt.tasks.cli import main

STORED = Path(__file__).parents[2] / "fixtures" / "last-of-format-1"


def assert_refused(checkpoint, output, role, capsys, *flags):
    before = Path(output).read_bytes()
    assert main(["predict", str(checkpoint), f"--output={output}", *flags]) == 2
    assert f"would overwrite {output}, which {role}" in capsys.readouterr().err
    assert Path(output).read_bytes() == before


def test_the_input_and_the_training_file_are_known_by_any_name(capsys, monkeypatch):
    for name in ("train.csv", "new.csv"):
        shutil.copy(STORED / "rankings.csv", name)
    Path("new.csv").write_text("\n".join(Path("new.csv").read_text().splitlines()[:9]))
    assert main(["fit", "--config=label-ranking", "--data.file=train.csv", "--trainer.max_steps=1"]) == 0
    checkpoint, new = next(Path.cwd().rglob("last.ckpt")), f"--data.file={Path.cwd() / 'new.csv'}"
    os.link("new.csv", "linked.csv")
    for output in ("new.csv", "linked.csv", checkpoint):
        assert_refused(checkpoint, output, "is their input", capsys, new)

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.copy("../train.csv", "moved.csv")
    with Path("../train.csv").open("a") as stream:
        stream.write("0.1,red,1,a>b>c>d\n")
    for output in ("../train.csv", "moved.csv"):
        assert_refused(checkpoint, output, "the model was trained on", capsys, new)
    for _ in range(2):  # Earlier predictions may be replaced.
        assert main(["predict", str(checkpoint), new]) == 0


def test_the_predictions_are_the_only_file_that_is_written():
    assert main(["predict", str(STORED / "label-ranking.ckpt"), f"--data.file={STORED / 'rankings.csv'}"]) == 0
    assert [path.name for path in Path.cwd().iterdir()] == ["predictions.csv"]


def test_an_older_checkpoint_knows_its_training_file_by_its_settings(capsys):
    for name in ("rankings.csv", "new.csv"):
        shutil.copy(STORED / "rankings.csv", name)
    assert_refused(
        STORED / "label-ranking.ckpt", "rankings.csv", "the model was trained on", capsys, "--data.file=new.csv"
    )


@pytest.mark.parametrize("output", ["corpus.de", "corpus.en"])
def test_both_sides_of_a_corpus_are_kept(output, capsys):
    for language, word in (("de", "Haus"), ("en", "house")):
        Path(f"corpus.{language}").write_text("\n".join(f"{word} {number}" for number in range(20)))
    short = ["--model.width=2", "--model.beam=1", "--trainer.max_steps=1", "--trainer.limit_val_batches=0"]
    assert main(["fit", "--config=beam-search", "--data.file=corpus.de", *short]) == 0
    Path("new.txt").write_text("Haus 1")
    assert_refused(next(Path().rglob("last.ckpt")), output, "the model was trained on", capsys, "--data.file=new.txt")


def test_a_file_within_an_input_folder_is_kept(capsys):
    shutil.unpack_archive(STORED / "digits.tar.gz", "digits", filter="data")
    assert_refused(STORED / "digit-sorting.ckpt", "digits/0/00.png", "is their input", capsys, "--data.file=digits")
