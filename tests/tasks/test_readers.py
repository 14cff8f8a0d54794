"""Users' files: saved in many ways they read alike, and broken they are refused by line."""

import gzip
import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.quantile_regression import RegressionData
from diffopt.tasks.readers import read_aligned, read_image_folder, read_label_ranking, read_svmlight, read_table
from diffopt.tasks.readers.aligned import read_pairs
from diffopt.tasks.readers.columns import with_numbers
from diffopt.tasks.readers.images import read_idx
from diffopt.tasks.readers.maps import read_array
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

CLEAN = "size,city,rank_red,rank_green,rank_blue\n1.5,Köln,2,1,3\n,Zürich,1,2,3\n-1200.25,Köln,2,2,1\n"
RANKS = [[2, 1, 3], [1, 2, 3], [2.5, 2.5, 1]]
FEATURES = [[1.5, 1, 0], [-599.375, 0, 1], [-1200.25, 1, 0]]


def saved_by(method, **options):
    getattr(pd.read_csv(io.StringIO(CLEAN)), method)(stream := io.BytesIO(), **options)
    return stream.getvalue()


SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200").encode(),
    "grouped thousands": CLEAN.replace("-1200.25", '"-1,200.25"').encode(),
    "header case and spaces": CLEAN.replace("rank_", " Rank ").encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n").encode(),
    "a title": f"Colours we like,,,,\nExported in May\n\n{CLEAN}".encode(),
    "a trailing separator": CLEAN.replace("\n", ",\n").encode(),
    "a word for missing": CLEAN.replace("\n,", "\nN/A,").encode(),
    "an index column": saved_by("to_csv"),
    "xlsx": saved_by("to_excel", startrow=2, startcol=1),
    "Parquet": saved_by("to_parquet"),
    "gzip": gzip.compress(CLEAN.encode()),
}


def written(content):
    Path("data.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return Path("data.txt")


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_reads_alike(content):
    found = read_label_ranking(written(content))
    assert (found.ranks.tolist(), found.features.tolist(), found.labels) == (RANKS, FEATURES, ["red", "green", "blue"])
    assert found.table["city"].iloc[1] == "Zürich"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("2,1,3\n0.5,3,1,2\n1.5,1,2,3", {}),
        ("2,1,3\n0.5,2,3,1\n1.5,1,2,3", {"integers": "orderings"}),
        ("0.5,b>c>a\n1.5,a>b>c", {}),
        ("x;order\n0,5;L9 > L10 > L8\n1,5;L8 > L9 > L10", {}),
        ("A1\tO1\tO2\tO3\nDOUBLE\tNUMERIC\tNUMERIC\tNUMERIC\n\n0.5\t3\t1\t2\n1.5\t1\t2\t3", {}),
        (
            "% note\n@attribute 'an x' REAL\n@attribute L RANKING {z,y,x}\n@data\n0.5, y>x>z\n1.5, z>y>x",
            {},
        ),
        ("0.5 2 0 1\n1.5 0 1 2", {"labels": 3}),
        ("c,x,a,b\n2,0.5,3,1\n3,1.5,1,2", {"labels": ["A", "b", "c"]}),
    ],
)
def test_every_form_of_ranking(text, options):
    found = read_label_ranking(written(text), **options)
    assert (found.features.tolist(), found.ranks.tolist()) == ([[0.5], [1.5]], [[3, 1, 2], [1, 2, 3]])


@pytest.mark.parametrize("tie", ["b>ac", "b>a=c"])
def test_ties_are_averaged(tie):
    assert read_label_ranking(written(f"1,{tie}\n2,a>b>c")).ranks.tolist() == [[2.5, 1, 2.5], [1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,r\n1,a>b>c\n2,a>b>c\n3,a>b>a", "line 4: .* a is repeated"),
        ("x,r\n1,a>b>c\n\n2,a>b", "line 4: .*partly ranked"),
        ("x,rank a,rank b\n1,1,2\n2,,1", "line 3: .*partly ranked"),
        ("x,rank a,rank b\n1,1,2\n2,7,1", "line 3: .*from 1 to 2"),
        ("x,y,r\n1,2,a>b\n3,a>b\n4,5,b>a", "line 3: found 2 cells"),
        ("x,r\n1,a>b\n2,3,a>b", "line 3: found 3 cells"),
        ("x,r\n1,a>b\n2O,a>b\n3,a>b", "line 3: x must be a finite number"),
        ('x,r\n"1,234",a>b\n2,a>b', "line 2: the comma"),
        ("x;r\n1,5;a>b\n2.5;a>b\n3,5;a>b", "line 3: 2.5 has another decimal mark"),
        ("x,X,r\n1,2,a>b", "two columns are named"),
        ("3,2,2\n0,0,1,2\n1,1,2,1", "line 1: it promises 3 rows"),
        ("x,a,b\n0.5,1,2", "data.labels"),
        ("", "holds no table"),
    ],
)
def test_a_broken_file_is_refused_by_line(text, message):
    with pytest.raises(ValueError, match=f"data.txt.*{message}"):
        read_label_ranking(written(text))


def test_real_formats(real_data):
    csv, xarff, orderings = (
        read_label_ranking(real_data / name)
        for name in ("label-ranking/iris.csv.gz", "formats/iris_dense.xarff", "formats/iris_orderings.txt")
    )
    for other in (xarff, orderings):
        assert torch.equal(other.ranks, csv.ranks)
        torch.testing.assert_close(other.features, csv.features, atol=1e-5, rtol=0)
    cold = (
        read_label_ranking(real_data / name).ranks for name in ("formats/cold_kebi.txt", "label-ranking/cold.csv.gz")
    )
    assert torch.equal(*cold)
    assert read_label_ranking(real_data / "formats/algae_ties.txt").ranks[0].tolist() == [5, 5, 5, 5, 1, 2, 5]


def test_words_for_missing_stay_in_a_text_column():
    table = read_table(written("x,region\n1,NA\nNA,EU\n3,?"))
    assert table.fillna(-1).to_numpy().tolist() == [[1, "NA"], [-1, "EU"], [3, ""]]


def test_a_missing_target_is_refused():
    with pytest.raises(ValueError, match="line 3: the target, in y, is missing"):
        RegressionData(file=str(written("x,y\n1,2\n3,\n4,5"))).load()


def an_archive():
    Image.new("L", (4, 4)).save(picture := io.BytesIO(), "png")
    member = tarfile.TarInfo("cat/one.png")
    member.size = picture.tell()
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(picture.getvalue()))
    return stream.getvalue()


def an_array():
    np.save(stream := io.BytesIO(), np.ones((2, 3)))
    return stream.getvalue()


SOUND = {
    **{name: (read_label_ranking, SAVED[name]) for name in ("clean", "UTF-16 with tabs", "decimal commas", "gzip")},
    **{name: (read_table, SAVED[name]) for name in ("xlsx", "Parquet")},
    "counts": (read_label_ranking, b"2,1,3\n0.5,3,1,2\n1.5,1,2,3"),
    "orderings": (read_label_ranking, b"1,b>ac\n2,a>b>c\n3,c>b>a"),
    "xarff": (read_label_ranking, b"@attribute x REAL\n@attribute L RANKING {a,b}\n@data\n1,a>b\n2,b>a"),
    "svmlight": (read_svmlight, b"1 qid:1 1:0.5 3:2 # a\n0 qid:2 2:1"),
    "aligned": (lambda path: read_aligned(path, path), b"one\ntwo"),
    "idx": (read_idx, b"\0\0\x08\x02\0\0\0\x01\0\0\0\x02ab"),
    "npy": (read_array, an_array()),
    "images": (read_image_folder, an_archive()),
}


@pytest.mark.parametrize(("read", "content"), SOUND.values(), ids=SOUND)
@settings(max_examples=60)
@given(
    st.floats(0, 1),
    st.integers(0, 6),
    st.one_of(st.binary(max_size=3), st.text('\n,;"> 09e.-', max_size=3).map(str.encode)),
    st.booleans(),
)
def test_a_damaged_file_is_read_or_refused_by_name(read, content, where, length, filler, truncated):
    cut = int(where * len(content))
    try:
        read(written(content[:cut] + filler + (b"" if truncated else content[cut + length :])))
    except ValueError as error:
        if "data.txt" not in str(error):
            raise


def users_table(last_column):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"height": random.normal(size=120), "soil": random.choice(["clay", "sand"], 120)})
    table.assign(**last_column(table)).to_excel("plants.xlsx", index=False)
    table.iloc[:7, ::-1].assign(extra="x").to_csv("new.csv", index=False)
    return table[:7]


def test_tied_rankings_inspect_train_and_predict(capsys):
    table = users_table(lambda t: {"best": np.where(t["soil"] == "clay", "+oak>elm=ash", "ash>elm>+oak")})
    assert main(["inspect", "label-ranking", "plants.xlsx"]) == 0
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("120 rows", "best holds orderings", "soil: text", "Labels: +oak, ash, elm"))
    assert main(["fit", "--config=label-ranking", "--data.file=plants.xlsx", "--trainer.max_steps=40"]) == 0
    assert main(["predict", f"--ckpt_path={next(Path().rglob('last.ckpt'))}", "--data.file=new.csv"]) == 0
    assert pd.read_csv("predictions.csv")["'+oak"].tolist() == [1 if soil == "clay" else 3 for soil in table["soil"]]


def test_knn_on_a_table():
    table = users_table(lambda t: {"kind": np.where(t["soil"] == "clay", "@oak", "pine")})
    assert (
        main(
            [
                "compare",
                "quickstart",
                "--data=plants.xlsx",
                "--methods=SoftTopK",
                "--trainer.max_epochs=3",
                "--workers=1",
            ]
        )
        == 0
    )
    assert pd.read_csv("runs/quickstart/results.csv")["score"].min() > 0.9
    assert main(["fit", "--config=knn-digits", "--data.file=plants.xlsx", "--trainer.max_epochs=5"]) == 0
    assert main(["predict", f"--ckpt_path={next(Path().rglob('last.ckpt'))}", "--data.file=new.csv"]) == 0
    assert pd.read_csv("predictions.csv")["class"].tolist() == [
        "'@oak" if soil == "clay" else "pine" for soil in table["soil"]
    ]


def test_an_empty_column_does_not_rename_the_later_ones():
    Path("table.csv").write_text("1,,3,4\n5,,7,8\n")
    assert read_table("table.csv")["column_3"].tolist() == [3, 7]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(1.5)", "2", "(3)"], [-1.5, 2, -3]),
        (["1.5-", "2", "3-"], [-1.5, 2, -3]),
        (["1970/01/02", "1970/02/01"], [86_400, 31 * 86_400]),
        (["2 Jan 1970", "February 1, 1970", "3-Jan-1970"], [86_400, 31 * 86_400, 2 * 86_400]),
    ],
)
def test_accountants_negatives_and_dates_in_other_spellings_are_numbers(tmp_path, cells, expected):
    (tmp_path / "table.tsv").write_text("x\ty\n" + "".join(f"{cell}\t0.5\n" for cell in cells))
    assert with_numbers(read_table(tmp_path / "table.tsv"), "table")["x"].tolist() == expected


def test_pairs_with_every_cell_in_quotes(tmp_path):
    (tmp_path / "pairs.tsv").write_text('"ein Haus"\t"a house"\n"""Ja"""\t"yes"\n')
    assert read_pairs(tmp_path / "pairs.tsv", ("de", "en")) == [("ein Haus", "a house"), ('"Ja"', "yes")]
