"""Workbooks, Parquet and ARFF."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from diffopt.tasks.knn import ImageData
from diffopt.tasks.quantile_regression import RegressionData
from diffopt.tasks.readers import read_table

pytestmark = pytest.mark.usefixtures("cases")


@pytest.mark.parametrize(
    ("content", "form"), [(b"\xd0\xcf\x11\xe0\xa1", r"\.xls"), ("# FILE NAME: a.soc\n3: 1,2", "PrefLib")]
)
def test_other_forms_are_refused_as_what_they_are(content, form, written):
    with pytest.raises(ValueError, match=form):
        read_table(written(content))


def test_typed_formats_keep_their_names_and_types():
    pd.DataFrame({"0": ["01", "1", "2"] * 5, "1": np.arange(15) / 3, "2": np.arange(15.0)}).to_parquet("table.parquet")
    columns = RegressionData(file="table.parquet").splits.schema["columns"]
    assert [(each["name"], "categories" in each) for each in columns] == [("0", True), ("1", False)]


def test_parquet_keeps_its_categories_and_puts_a_named_index_first():
    assert RegressionData(file="named-index.parquet").splits.schema["target"]["name"] == "price"
    table = pd.DataFrame({"zone": pd.Categorical([3, 10, None] * 5), "y": np.arange(15.0)})
    table.set_axis(pd.Index(np.arange(15) / 2, name="x")).to_parquet("table.parquet")
    x, zone = RegressionData(file="table.parquet").splits.schema["columns"]
    assert (x["name"], zone) == ("x", {"name": "zone", "categories": ["10", "3"], "blanks": 0.3})


def test_arff_with_both_quotes_escapes_and_comments():
    table = read_table("quoting.arff")
    assert (len(table), set(table["name"]), set(table["c"])) == (30, {"O'Brien", "it's, ok", "Lee"}, {"p", "q"})
    assert table["x"][6] == 1.37
    assert ImageData(file="quoting.arff").splits.schema["classes"] == ["p", "q"]


def test_a_sheet_is_chosen_by_name_or_number():
    with pytest.raises(ValueError, match=r"data\.sheet"):
        RegressionData(file="two-sheets.xlsx").load()
    for number, (name, expected) in enumerate(pd.read_excel("two-sheets.xlsx", None).items(), 1):
        for sheet in (name.upper(), number):
            assert (
                RegressionData(sheet=sheet).read_table("two-sheets.xlsx").to_numpy().tolist()
                == expected.to_numpy().tolist()
            )


def test_hidden_and_empty_sheets_do_not_count_and_a_formula_without_a_value_is_named():
    book = openpyxl.Workbook()
    for name in ("old", "new"):
        sheet = book.create_sheet(name)
        for row in (["x", "y"], [len(book.sheetnames), None], [0.5, 2]):
            sheet.append(row)
    book["old"].sheet_state = "hidden"
    book.save("book.xlsx")
    assert read_table("book.xlsx")["x"].tolist() == [3, 0.5]
    book["new"]["B3"] = "=A3*4"
    book.save("book.xlsx")
    with pytest.raises(ValueError, match=r"cell B3: the formula =A3\*4 has no stored value"):
        read_table("book.xlsx")
