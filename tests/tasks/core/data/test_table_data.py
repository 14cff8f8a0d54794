"""Users' tables, from their settings to predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.decisions import DecisionData
from diffopt.tasks.knn import ImageData
from diffopt.tasks.learning_to_rank import QueryData
from diffopt.tasks.quantile_regression import RegressionData
from diffopt.tasks.ranking import LabelRankingData

pytestmark = pytest.mark.usefixtures("cases")


REGRESSION = ["--config=quantile-regression", "--model.hidden=[]", "--model.optimizer.lr=0.05"]
QUICK = ["--trainer.max_steps=2", "--trainer.val_check_interval=1"]


def rows_in(data):
    return sum(len(split[0]) for split in data.splits[:3])


def test_predictions_from_flags_can_be_matched_with_their_lines(capsys, written, fit_on, predicted):
    checkpoint = fit_on("flags.csv", *REGRESSION)
    assert "Assumed of flags.csv: the target is y" in capsys.readouterr().out
    assert predicted(checkpoint, "flags-from-excel.csv")["y"].tolist() == pytest.approx([10, 0], abs=0.3)
    assert predicted(checkpoint, "flags-with-empty-row.csv")["line"].tolist() == [2, 4]
    with pytest.warns(UserWarning, match="flag has maybe, which training never saw"):
        table = predicted(checkpoint, written("id,x,flag\n1,0,maybe\n2,0,true"), "--data.carry=id,line")
    assert table[["id", "line"]].to_numpy().tolist() == [[1, 2], [2, 3]]

    before = Path("table.csv").read_bytes()
    assert main(["predict", checkpoint, "--data.file=table.csv", "--output=./table.csv"]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert Path("table.csv").read_bytes() == before


def test_outlying_targets_neither_harm_the_fit_nor_shrink_its_error(fit_on, predicted, last_score):
    table = pd.read_csv("outlying-targets.csv")
    errors = (predicted(fit_on("outlying-targets.csv", *REGRESSION), "outlying-targets.csv")["y"] - table["y"]).abs()
    is_clean = table["y"] > -9999
    assert errors[is_clean].median() < 0.09
    assert main(["test", "--ckpt_path=model.ckpt"]) == 0
    assert last_score("quantile_error") == pytest.approx(
        errors[is_clean].median() / table["y"][is_clean].std(), rel=0.5
    )


@pytest.mark.slow
def test_an_offset_changes_nothing(fit_on, predicted):
    table, errors = pd.read_csv("timestamps.csv"), []
    for shifted in (table - [1.7e9, 0], table, table + [0, 1.7e9]):  # noqa: RUF005
        shifted.to_csv("table.csv", index=False)
        errors.append((predicted(fit_on("table.csv", *REGRESSION), "table.csv")["y"] - shifted["y"]).abs().median())
    assert max(errors) < 0.01 * table["y"].std()


def test_missing_targets():
    with pytest.raises(ValueError, match=r"line \d+: .*data\.missing_target"):
        RegressionData(file="missing-target.csv").load()
    data, table = RegressionData(file="missing-target.csv", missing_target="drop"), pd.read_csv("missing-target.csv")
    assert rows_in(data) == table["price"].count()
    assert any(note.startswith(f"{table['price'].isna().sum()} rows without a target") for note in data.report.assumed)


def test_percent_money_and_dates_are_numbers(written):
    data = RegressionData(file="percent-money-dates.csv", ignore="customer_id, const")
    columns = {each["name"]: each for each in data.splits.schema["columns"]}
    assert [name for name, each in columns.items() if "fill" in each] == ["date", "pct", "usd", "x"]
    assert any(note.startswith("uid only identifies its row, and is no feature") for note in data.report.assumed)
    features, _ = RegressionData(
        file=written("a;b;c;y\n1,5 %;(€2,50);31.01.1970;1\n" * 1 + "-3%;1.000,25 €;1.1.1970;2\n" * 9),
        validation=0,
        folds=2,
    ).splits.train
    assert features[-1].tolist() in ([pytest.approx(-0.03), 1000.25, 0], [pytest.approx(0.015), -2.5, 30 * 86400])
    with pytest.raises(ValueError, match="day or its month first"):
        RegressionData(file=written("d,y\n" + "01/02/2024,1\n" * 9)).load()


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
                "--data.fold=0",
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


@pytest.mark.parametrize("file", ["ranking.train", "queries.csv"])
def test_other_forms_of_queries(file, fit_on, predicted):
    assert rows_in(QueryData(file=file)) == 20
    assert len(predicted(fit_on(file, "--config=learning-to-rank", *QUICK), file)) == 60


@pytest.mark.parametrize("file", ["tied-relevant-first.svm", "tied-relevant-last.svm"])
def test_identical_documents_score_chance(file, fit_on, last_score):
    fit_on(file, "--config=learning-to-rank", *QUICK)
    assert last_score("map") == pytest.approx(sum(1 / place for place in range(1, 11)) / 10)


def test_a_missing_target_is_refused(written):
    with pytest.raises(ValueError, match="line 3: the target, in y, is missing"):
        RegressionData(file=str(written("x,y\n1,2\n3,\n4,5"))).load()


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
                "--data.seed=0",
                "--data.fold=0",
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


def test_case_tells_only_short_codes_apart(written):
    assert RegressionData(file="letter-case.csv").splits.schema["columns"][0]["categories"] == [
        "Berlin",
        "Paris",
        "Rome",
    ]
    file = written("code,class\n" + "a,Yes\nA,yes\na,No\nA,Yes\nA,NO\na,No\n" * 9)
    schema = ImageData(file=file).splits.schema
    assert (schema["columns"][0]["categories"], schema["classes"]) == (["A", "a"], ["No", "Yes"])


@pytest.fixture
def awkward():
    """A table with pandas' index in its first column, a comma in each name, and categories of integers in Parquet."""
    numbers = np.arange(72)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(72, 2)).round(3), columns=["x, m", "other, m"])
    table = table.assign(**{"value, net": numbers % 3, "list, no": numbers // 3, "item, no": (numbers + 1) % 3})
    table = table.assign(
        **{
            "shop, no": numbers // 6,
            "day, no": numbers[::-1] // 6,
            "rank, a": 1 + numbers % 2,
            "rank, b": 2 - numbers % 2,
        }
    )
    table.to_csv("table.csv")
    return table


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (RegressionData, {"target": "value, net", "ignore": ["other, m", "rank, a"], "categories": ["item, no"]}),
        (ImageData, {"target": "value, net", "carry": ["other, m"], "group": ["shop, no"]}),
        (QueryData, {"target": "value, net", "query": "list, no", "time": "day, no"}),
        (DecisionData, {"target": "value, net", "instance": "list, no", "item": "item, no", "given": {"k": "rank, a"}}),
        (LabelRankingData, {"labels": ["rank, a", "rank, b"]}),
    ],
)
def test_every_setting_takes_a_number_or_a_name_with_a_comma(kind, settings, awkward):
    def spelled(value, spell, join):
        if isinstance(value, dict):
            return {key: spelled(each, spell, join) for key, each in value.items()}
        return join(map(spell, value)) if isinstance(value, list) else spell(value)

    def number(name):
        return list(awkward).index(name) + 2

    expected = kind(file="table.csv", **settings).splits
    for way in ((str, ",".join), (number, list), (number, lambda numbers: ",".join(map(str, numbers)))):
        splits = kind(file="table.csv", **spelled(settings, *way)).splits
        assert splits.schema == expected.schema
        torch.testing.assert_close(splits[:3], expected[:3])


@pytest.mark.parametrize(
    "flags",
    [
        ["--config=learning-to-rank", "--data.query=5", "--data.carry=list, no,item, no"],
        ["--config=predict-then-optimize", "--model.problem=Argmax", "--data.instance=5", "--data.item=item, no"],
    ],
)
def test_lists_are_predicted_from_any_form_of_table(flags, awkward, fit_on, predicted):
    checkpoint = fit_on("table.csv", *flags, "--data.target=4", *QUICK)
    expected = predicted(checkpoint, "table.csv")
    assert expected.iloc[:, :2].equals(awkward[["list, no", "item, no"]])
    awkward.astype({"list, no": "category"}).set_index("item, no").to_parquet("table.parquet")
    awkward.iloc[:, ::-1].to_excel("table.xlsx")
    for file in ("table.parquet", "table.xlsx"):
        pd.testing.assert_frame_equal(predicted(checkpoint, file), expected)


def test_carried_columns_come_back_as_they_were_written(written):
    data = RegressionData(file="flags.csv")
    schema, data.carry = data.splits.schema, "code,x"
    (features,) = data.load_inputs(Path(written("code;x;flag\n7;1,50;True\n007;NA;False\n1.10;1.000;True")), schema)
    assert data.report.carried.to_numpy().tolist() == [["7", "1,50"], ["007", "NA"], ["1.10", "1.000"]]
    assert features[:, -1].tolist() == pytest.approx([1.5, schema["columns"][1]["fill"], 1000])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("True,\nFalse,", "the feature x is blank in every row"),
        ("True,NA\nFalse,?", "the feature x is blank in every row"),
        (",1\n,2", "the feature flag is blank in every row"),
        ("ja,1\nnein,2\n,3", "training saw none of the values of flag, such as ja"),
    ],
)
def test_a_feature_that_is_wholly_blank_or_unseen_is_refused(rows, message, written):
    data = RegressionData(file="flags.csv")
    with pytest.raises(ValueError, match=message):
        data.load_inputs(Path(written(f"flag,x\n{rows}")), data.splits.schema)


def test_a_feature_may_be_blank_in_as_many_rows_as_training_makes_likely(written):
    data = RegressionData(
        file=written("x,z,y\n" + "".join(f"{n if n % 5 else ''},{n * n},{n % 7}\n" for n in range(60)))
    )
    schema = data.splits.schema
    (features,) = data.load_inputs(Path(written("x,z\n,3", "one.csv")), schema)
    assert features[0, 0] == pytest.approx(schema["columns"][0]["fill"])
    with pytest.raises(ValueError, match="the feature x is blank in every row, unlike in training"):
        data.load_inputs(Path(written("x,z" + "\n,3" * 20, "many.csv")), schema)


def test_a_feature_that_was_blank_or_always_new_in_training_may_be_so_again(written):
    data = RegressionData(file=written("name,note,x,y\n" + "".join(f"n{n},,{n},{n % 7}\n" for n in range(30))))
    (features,) = data.load_inputs(Path(written("name,note,x\nnew,,3", "new.csv")), data.splits.schema)
    assert (features.sum(), features[0, -1]) == (3, 3)
