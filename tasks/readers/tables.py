"""Tables as people save them: with a title, empty rows, an index column, decimal commas and the like."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from .cells import Cells, by_column, read_cells
from .numerals import MISSING, are_numerals, with_plain_numerals

_INDEX_NAMES = {"", "#", "id", "index", "no", "no.", "row", "unnamed: 0"}
_SAMPLED_ROWS = 200


def read_table(
    path: str | Path,
    header: bool | None = None,
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    expected: Collection[str] = (),
) -> pd.DataFrame:
    """A table of text, indexed by line number, with numbers in Python's spelling and "" for what is missing.

    Empty rows and columns, a title above the header and a leading column that numbers the rows are left out. Every
    guess is noted in `attrs["assumed"]`. Columns without a header are named `column_1` and so on. `attrs["types"]` has
    "text" or "number" for each column of a typed format.

    Args:
        path: CSV, TSV or the like (plain or gzipped), xlsx, Parquet or ARFF.
        header: Whether the first row holds names. By default it does unless it looks like the other rows.
        encoding: By default UTF-8, UTF-16 or Windows-1252, whichever fits.
        separator: By default a tab, semicolon, comma, bar or space, whichever fits.
        decimal: "." or ",". The other one may then group thousands.
        expected: Names that a model knows. Such a column is kept in any case, and a row that has one is the header.
    """
    return as_table(Path(path), read_cells(Path(path), encoding, separator), header, decimal, expected)


def filled_counts(grid: pd.DataFrame) -> pd.Series:
    return sum((column.fillna("").ne("").to_numpy(bool) for _, column in grid.items()), pd.Series(0, grid.index))


def as_table(
    path: Path, cells: Cells, header: bool | None, decimal: str | None = None, expected: Collection[str] = ()
) -> pd.DataFrame:
    grid, assumed, counts = cells.grid, list(cells.notes), filled_counts(cells.grid)
    if not counts.all():
        grid, counts = grid[counts > 0], counts[counts > 0]
    if grid.empty:
        raise ValueError(f"{path} holds no table")
    usual = counts.head(_SAMPLED_ROWS).mode().max()
    while cells.types is None and len(grid) > 1 and _is_title(grid.iloc[0], usual):
        assumed.append(f"line {grid.index[0]} is a title")
        grid = grid.iloc[1:]
    if cells.types is not None:
        header = True
    elif header is None:
        header = _is_header(grid.head(_SAMPLED_ROWS).fillna(""), expected)
        assumed.append(
            f"line {grid.index[0]} is the header (data.header)" if header else "there is no header (data.header)"
        )

    table = _rectangle(path, grid, header)
    table = table[[place for place, column in table.items() if column.ne("").any()]]
    # Numbered by place, so that a column that happens to be empty does not rename those after it.
    names = list(table.iloc[0]) if header else [f"column_{place + 1}" for place in table.columns]
    types = [None if cells.types is None else cells.types[place] for place in table.columns]
    first_line, table = table.index[0], table.iloc[int(header) :]
    if table.empty:
        raise ValueError(f"{path} has a header but no rows")
    is_wanted = names[0].lower() in {name.lower() for name in expected}
    if header and len(names) > 1 and not is_wanted and _counts_rows(table.iloc[:, 0], names[0]):
        assumed.append("the first column numbers the rows")
        table, names, types = table.iloc[:, 1:], names[1:], types[1:]

    table = table.set_axis([" ".join(name.split()) or f"column_{n}" for n, name in enumerate(names, 1)], axis=1)
    twice = table.columns[table.columns.str.lower().duplicated()]
    if len(twice):
        raise ValueError(f"{path}, line {first_line}: two columns are named {twice[0]}")
    repeats = table[table.iloc[:, 0] == names[0]]
    repeats = repeats.index[(repeats.astype(object) == names).all(axis=1)]
    if header and len(repeats) and not are_numerals(pd.Series(names, dtype=str)).any():
        raise ValueError(f"{path}, line {repeats[0]}: the header is repeated; remove that line")

    by_name = {name: kind for name, kind in zip(table.columns, types, strict=True) if kind}
    table = pd.DataFrame(by_column(lambda column: _without_missing_marks(column, by_name.get(column.name)), table))
    if cells.types is None:
        table = with_plain_numerals(path, table, cells.separator, decimal, assumed)
    table.attrs = {"assumed": assumed, "types": by_name, "decimal": decimal, "separator": cells.separator}
    return table


def _without_missing_marks(column: pd.Series, kind: str | None) -> pd.Series:
    """In a column of text, "NA" and "None" are values like any other."""
    marked = column.isin(MISSING[1:])
    if not marked.any():
        return column
    values = column[~marked & column.ne("")].head(_SAMPLED_ROWS)
    is_text = kind == "text" or (kind is None and 2 * are_numerals(values, with_units=True).sum() < len(values))
    return column.mask(column == "?" if is_text else marked, "")


def _is_title(row: pd.Series, usual: int) -> bool:
    filled = row[row.fillna("") != ""].astype(str)
    is_short = len(filled) <= min(usual // 2, 2) and not are_numerals(filled.head(1)).any()
    return bool(filled.iloc[0].startswith("# ") or is_short)


def _is_header(sample: pd.DataFrame, expected: Collection[str]) -> bool:
    first, rest = sample.iloc[0].astype(str), sample.iloc[1:]
    if set(first.str.lower()) & {name.lower() for name in expected}:
        return True
    numeric = [place for place, column in rest.items() if 2 * are_numerals(column, with_units=True).sum() > len(rest)]
    is_numeral = are_numerals(first, with_units=True)
    if not numeric:
        recurs = all(rest[place].eq(first[place]).any() for place in rest)
        return not (is_numeral.any() or first.str.contains(">").any() or recurs)
    if (~is_numeral & ~first.isin(MISSING))[numeric].any():
        return True
    # pandas numbers the columns of an array from 0. Such a row is a header if nothing else about it is like the rest.
    is_counted = len(numeric) > 1 and list(first[numeric]) in (
        [str(start + n) for n in range(len(numeric))] for start in (0, 1)
    )
    is_unlike = [not rest[place].eq(first[place]).any() for place in rest if place not in numeric and first[place]]
    has_fractions = rest[numeric].apply(lambda column: column.str.contains("[.,]").mean()).min() > 0.5
    return bool(is_counted and all(is_unlike) and (has_fractions or (is_unlike and len(rest) >= 10)))


def _rectangle(path: Path, grid: pd.DataFrame, header: bool) -> pd.DataFrame:
    """Rows may differ by empty cells at their ends, but must not lack cells that the others fill."""
    widths = grid.notna().sum(axis=1)
    width = np.flatnonzero(grid.iloc[0].fillna("").ne("").to_numpy(bool))[-1] + 1 if header else widths.mode().max()
    faulty = grid.index[(widths < width) | (filled_counts(grid.iloc[:, width:]) > 0)]
    if len(faulty):
        raise ValueError(
            f"{path}, line {faulty[0]}: found {widths[faulty[0]]} cells, but the table has {width} columns"
        )
    return grid.iloc[:, :width]


def _counts_rows(column: pd.Series, name: str) -> bool:
    """A named column must count 1, 2, 3. One without a name is what pandas and R write, in any order."""
    if name.lower() not in _INDEX_NAMES or not column.str.fullmatch("[0-9]+").all() or not column.is_unique:
        return False
    return name.lower() in ("", "unnamed: 0") or bool((column.astype(float).diff().dropna() == 1).all())
