"""Small made-up files, each standing for a kind of fault, through the command."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from diffopt.tasks.beam_search import TextData
from diffopt.tasks.cli import main
from diffopt.tasks.core import batches
from diffopt.tasks.knn import ImageData
from diffopt.tasks.learning_to_rank import QueryData
from diffopt.tasks.quantile_regression import RegressionData
from diffopt.tasks.readers import read_svmlight, read_table
from PIL import Image
from sklearn.datasets import load_svmlight_file

REGRESSION = ["--config=quantile-regression", "--model.hidden=[]", "--model.optimizer.lr=0.05"]
QUICK = ["--trainer.max_steps=2", "--trainer.val_check_interval=1"]


@pytest.fixture(autouse=True)
def cases(isolated):
    shutil.copytree(Path(__file__).parents[1] / "cases", ".", dirs_exist_ok=True)


def fit(file, *flags):
    shutil.rmtree("lightning_logs", ignore_errors=True)
    assert main(["fit", *flags, f"--data.file={file}"]) == 0
    return f"--ckpt_path={shutil.copy(next(Path().rglob('last.ckpt')), 'model.ckpt')}"


def predict(checkpoint, file, *flags):
    assert main(["predict", checkpoint, f"--data.file={file}", *flags]) == 0
    return pd.read_csv("predictions.csv")


def last_score(name):
    newest = max(Path().rglob("metrics.csv"), key=lambda path: path.stat().st_mtime_ns)
    return pd.read_csv(newest)[f"test/{name}"].iloc[-1]


def written(content, name="table.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def rows_in(data):
    return sum(len(split[0]) for split in data.splits[:3])


def test_predictions_from_flags_can_be_matched_with_their_lines(capsys):
    checkpoint = fit("flags.csv", *REGRESSION)
    assert "Assumed of flags.csv: the target is y" in capsys.readouterr().out
    assert predict(checkpoint, "flags-from-excel.csv")["y"].tolist() == pytest.approx([10, 0], abs=0.3)
    assert predict(checkpoint, "flags-with-empty-row.csv")["line"].tolist() == [2, 4]
    with pytest.warns(UserWarning, match="flag has maybe, which training never saw"):
        table = predict(checkpoint, written("id,x,flag\n1,0,maybe\n2,0,true"), "--data.carry=id,line")
    assert table[["id", "line"]].to_numpy().tolist() == [[1, 2], [2, 3]]

    before = Path("table.csv").read_bytes()
    assert main(["predict", checkpoint, "--data.file=table.csv", "--output=./table.csv"]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert Path("table.csv").read_bytes() == before


def test_outlying_targets_neither_harm_the_fit_nor_shrink_its_error():
    table = pd.read_csv("outlying-targets.csv")
    errors = (predict(fit("outlying-targets.csv", *REGRESSION), "outlying-targets.csv")["y"] - table["y"]).abs()
    is_clean = table["y"] > -9999
    assert errors[is_clean].median() < 0.09
    assert main(["test", "--ckpt_path=model.ckpt"]) == 0
    assert last_score("quantile_error") == pytest.approx(
        errors[is_clean].median() / table["y"][is_clean].std(), rel=0.5
    )


@pytest.mark.slow
def test_an_offset_changes_nothing():
    table, errors = pd.read_csv("timestamps.csv"), []
    for shifted in (table - [1.7e9, 0], table, table + [0, 1.7e9]):  # noqa: RUF005
        shifted.to_csv("table.csv", index=False)
        errors.append((predict(fit("table.csv", *REGRESSION), "table.csv")["y"] - shifted["y"]).abs().median())
    assert max(errors) < 0.01 * table["y"].std()


def test_missing_targets():
    with pytest.raises(ValueError, match=r"line \d+: .*data\.missing_target"):
        RegressionData(file="missing-target.csv").load()
    data, table = RegressionData(file="missing-target.csv", missing_target="drop"), pd.read_csv("missing-target.csv")
    assert rows_in(data) == table["price"].count()
    assert any(note.startswith(f"{table['price'].isna().sum()} rows without a target") for note in data.assumed)


def test_a_stray_quote_is_named_and_later_lines_keep_their_numbers():
    with pytest.raises(ValueError, match="line 12: a quoted cell runs on for 290"):
        read_table("stray-quotes.csv")
    assert read_table(written('x,note\n1,"two\nlines"\n2,one')).index.tolist() == [2, 4]


def test_percent_money_and_dates_are_numbers():
    data = RegressionData(file="percent-money-dates.csv", ignore="customer_id, const")
    columns = {each["name"]: each for each in data.splits.schema["columns"]}
    assert [name for name, each in columns.items() if "fill" in each] == ["date", "pct", "usd", "x"]
    assert any(note.startswith("uid is a feature, though it never repeats") for note in data.assumed)
    features, _ = RegressionData(
        file=written("a;b;c;y\n1,5 %;(€2,50);31.01.1970;1\n" * 1 + "-3%;1.000,25 €;1.1.1970;2\n" * 9),
        validation=0,
        folds=2,
    ).splits.train
    assert features[-1].tolist() in ([pytest.approx(-0.03), 1000.25, 0], [pytest.approx(0.015), -2.5, 30 * 86400])
    with pytest.raises(ValueError, match="day or its month first"):
        RegressionData(file=written("d,y\n" + "01/02/2024,1\n" * 9)).load()


def test_points_that_may_group_thousands():
    with pytest.raises(ValueError, match="data.decimal"):
        read_table("grouped-thousands.csv")
    assert read_table("grouped-thousands.csv", decimal=",").iloc[0].tolist() == [18246, 1824]


def test_mostly_numeric_categories():
    with pytest.raises(ValueError, match=r"'5\+'.*data\.categories"):
        RegressionData(file="mostly-numeric-categories.csv").load()
    (column,) = RegressionData(file="mostly-numeric-categories.csv", categories="size").splits.schema["columns"]
    assert "5+" in column["categories"]


@pytest.mark.parametrize(
    ("file", "settings", "rows", "classes"),
    [
        ("numbered-header.csv", {}, 50, 2),
        ("numeric-classes.csv", {}, None, 2),
        ("text-without-header.csv", {"header": False}, 40, 2),
        ("plain.arff", {}, 40, 2),
    ],
)
def test_tables_of_classes(file, settings, rows, classes):
    data = ImageData(file=file, **settings)
    assert len(data.splits.schema["classes"]) == classes
    assert rows in (None, rows_in(data))


def test_compare_shows_its_guesses(capsys):
    assert (
        main(
            [
                "compare",
                "quickstart",
                "--data=text-without-header.csv",
                "--methods=Hard",
                "--workers=1",
                "--data.seed=0",
                *QUICK,
            ]
        )
        == 0
    )
    assert "there is no header (data.header)" in capsys.readouterr().out


@pytest.mark.parametrize("classes", [np.linspace(0, 1, 40), np.ones(40)])
def test_what_is_no_class_is_refused(classes):
    pd.DataFrame({"x": range(40), "y": classes}).to_csv("table.csv", index=False)
    with pytest.raises(ValueError, match="holds no classes"):
        ImageData(file="table.csv").load()


def test_the_class_is_found_by_name_and_rows_are_recognised(capsys):
    table = pd.DataFrame({"x": np.arange(50) / 7, "z": np.arange(50) % 2, "class": np.arange(50) // 25})
    table.to_csv("train.csv", index=False)
    checkpoint = fit("train.csv", "--config=knn-digits", "--trainer.max_epochs=1")
    trained = last_score("accuracy")
    table.iloc[::-1, ::-1].to_csv("again.csv", index=False, sep=";", decimal=",", lineterminator="\r\n")
    capsys.readouterr()
    assert main(["test", checkpoint, "--data.file=again.csv"]) == 0
    assert ("Scored 10 rows" in capsys.readouterr().out, last_score("accuracy")) == (True, trained)
    pd.concat([table, table + [100, 0, 0]]).to_csv("more.csv", index=False)  # noqa: RUF005
    with pytest.warns(UserWarning, match="40 of the 100 rows in more.csv were used in training"):
        assert main(["test", checkpoint, "--data.file=more.csv"]) == 0


def test_typed_formats_keep_their_names_and_types():
    pd.DataFrame({"0": ["01", "1", "2"] * 5, "1": np.arange(15) / 3, "2": np.arange(15.0)}).to_parquet("table.parquet")
    columns = RegressionData(file="table.parquet").splits.schema["columns"]
    assert [(each["name"], "categories" in each) for each in columns] == [("0", True), ("1", False)]


def test_encodings():
    with pytest.raises(ValueError, match="line 3: a byte there is not utf-8"):
        read_table(written("x,city\n1,Köln\n".encode() + b"2,Caf\xe9"))
    assert read_table(written("x|city\n1|Łódź".encode("cp1250")), encoding="cp1250")["city"].tolist() == ["Łódź"]


@pytest.mark.parametrize(
    ("content", "form"), [(b"\xd0\xcf\x11\xe0\xa1", r"\.xls"), ("# FILE NAME: a.soc\n3: 1,2", "PrefLib")]
)
def test_other_forms_are_refused_as_what_they_are(content, form):
    with pytest.raises(ValueError, match=form):
        read_table(written(content))


@pytest.mark.parametrize("file", ["ranking.train", "queries.csv"])
def test_other_forms_of_queries(file):
    assert rows_in(QueryData(file=file)) == 20
    assert len(predict(fit(file, "--config=learning-to-rank", *QUICK), file)) == 60


@pytest.mark.parametrize("file", ["tied-relevant-first.svm", "tied-relevant-last.svm"])
def test_identical_documents_score_chance(file):
    fit(file, "--config=learning-to-rank", *QUICK)
    assert last_score("map") == pytest.approx(sum(1 / place for place in range(1, 11)) / 10)


def test_svmlight_against_scikit_learn(monkeypatch):
    monkeypatch.setattr("diffopt.tasks.readers.svmlight._LINES_AT_ONCE", 7)
    lines = [f"{n % 3} qid:{2**60 + n % 5} 1:{n / 3} {2 + n // 9}:-1e{n % 4} # 9:9" for n in range(40)]
    sparse, relevance, queries = load_svmlight_file(
        written("\n".join(lines)), dtype=np.float32, zero_based=True, query_id=True
    )
    for ours, theirs in zip(read_svmlight("table.csv"), (sparse.toarray(), relevance, queries), strict=True):
        assert np.array_equal(ours, theirs)


def test_sentence_pairs_in_one_file():
    assert rows_in(TextData(file="pairs.tsv", vocabulary=40)) == 40


@pytest.mark.parametrize("kind", [ImageData, QueryData])
def test_large_data_is_read_as_it_is_needed_and_gives_the_same_batches(kind, monkeypatch):
    for number in range(20):
        Path(f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 7), (number, 0, 3 * number)).save(f"pictures/{number % 2}/{number}.png")
    written("\n".join(f"{n % 2} qid:{int(n**0.5)} 1:{n}" for n in range(99)), "queries")
    held = kind(file="pictures" if kind is ImageData else "queries", batch_size=3)
    expected = list(held.train_dataloader()), list(held.test_dataloader())
    monkeypatch.setattr(batches, "_MOST_BYTES_HELD", 0)
    lazy = kind(file=held.file, batch_size=3)
    torch.testing.assert_close((list(lazy.train_dataloader()), list(lazy.test_dataloader())), expected)
    assert isinstance(lazy.splits.train[0], batches.LazyRows)
    assert lazy.splits.schema == held.splits.schema


def test_a_checkpoint_is_whole_or_absent(monkeypatch, capsys):
    checkpoint = fit("flags.csv", *REGRESSION, *QUICK)
    content = bytearray(Path("model.ckpt").read_bytes())
    weights = torch.load("model.ckpt", weights_only=True)["state_dict"]["network.0.1.0.weight"].numpy().tobytes()
    content[content.index(weights)] ^= 1
    for damaged in (content, content[:-100]):
        assert main(["test", f"--ckpt_path={written(bytes(damaged), 'damaged.ckpt')}"]) == 2
        assert "damaged.ckpt is not a checkpoint, or is damaged" in capsys.readouterr().err

    def fill_the_disk(content, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    before = {path: path.read_bytes() for path in Path().rglob("*.ckpt")}
    assert main(["fit", *REGRESSION, checkpoint, *QUICK, "--trainer.max_steps=4"]) == 2
    assert re.search("could not be written.*No space left", capsys.readouterr().err)
    assert {path: path.read_bytes() for path in Path().rglob("*.ckpt")} == before
    assert not list(Path().rglob("*.tmp"))
