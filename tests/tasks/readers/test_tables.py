"""Headers, indices, totals and numerals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from diffopt.tasks.readers import read_table
from diffopt.tasks.readers.columns import with_numbers

pytestmark = pytest.mark.usefixtures("cases")


def test_words_for_missing_stay_in_a_text_column(written):
    table = read_table(written("x,region\n1,NA\nNA,EU\n3,?"))
    assert table.fillna(-1).to_numpy().tolist() == [[1, "NA"], [-1, "EU"], [3, ""]]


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


def test_points_that_may_group_thousands():
    with pytest.raises(ValueError, match=r"data\.decimal"):
        read_table("grouped-thousands.csv")
    assert read_table("grouped-thousands.csv", decimal=",").iloc[0].tolist() == [18246, 1824]


@pytest.mark.parametrize("separator", [";", "\t", ","])
@pytest.mark.parametrize("before", [0, 300])
def test_points_among_whole_numbers_are_refused_until_a_setting_decides(separator, before, written):
    header, *rows = Path("thousands.csv").read_text().replace(";", separator).splitlines()
    file = written("\n".join([header, *[rows[0]] * before, *rows]))
    with pytest.raises(ValueError, match=rf"line {10 + before}: the point in 1\.000 .*data\.decimal"):
        read_table(file)
    assert read_table(file, decimal=",")["y"].tolist()[before:] == list(range(800, 1300, 25))
    assert read_table(file, decimal=".")["y"].iloc[-1] == 1.275


@pytest.mark.parametrize("before", [0, 300])
def test_a_decimal_comma_in_one_column_decides_the_points_in_another(before, written):
    table = read_table(written("a;y\n" + "1;975\n" * before + "2;1.000\n0,5;1.025"))
    assert table.iloc[-2:].to_numpy().tolist() == [[2, 1000], [0.5, 1025]]


@pytest.mark.parametrize("label", ["Total", "SUM", "", "Alle"])
def test_a_row_of_sums_is_left_out(label, written):
    table = read_table(written(Path("total-row.csv").read_text().replace("Total", label)))
    assert len(table) == 20
    assert "line 22 holds the sums of the others, and is left out" in table.attrs["assumed"]


@pytest.mark.parametrize("end", ["Total,,1,2,3\n", "Total,,2371.9,64,42312.20\nMean,,118.6,3.2,2115.61\n"])
def test_any_other_total_is_refused(end, written):
    with pytest.raises(ValueError, match="line 22: this row is called a total"):
        read_table(written(Path("total-row.csv").read_text().partition("Total")[0] + end))


def test_the_numbered_header_and_the_index_of_pandas():
    pd.DataFrame(np.arange(12).reshape(4, 3) % 3).to_csv("whole-numbers.csv")
    for file in ("unnamed-frame.csv", "whole-numbers.csv"):
        expected, table = pd.read_csv(file, index_col=0), read_table(file)
        assert (list(table), table.to_numpy().tolist()) == (list(expected), expected.to_numpy().tolist())
