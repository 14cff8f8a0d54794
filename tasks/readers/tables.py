"""Tables as people save them: delimited text, xlsx and Parquet."""

import csv
import io
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import pandas as pd

from .numerals import MISSING, is_numeral, with_plain_numerals
from .text import decode, read_bytes

Row = tuple[int, list[str]]

_SEPARATORS = ("\t", ";", ",", "|", " ")
_INDEX_NAMES = {"", "#", "id", "index", "no", "no.", "row", "unnamed: 0"}
_SAMPLED_LINES = 200


def read_table(path: str | Path, header: bool | None = None) -> pd.DataFrame:
    """A table of text, indexed by line number, with numbers in Python's spelling and "" for what is missing.

    Empty rows and columns, a title above the header and a leading column that numbers the rows are left out, and
    noted in `attrs["assumed"]`. Columns without a header are named `column_1` and so on.

    Args:
        path: CSV, TSV or the like (plain or gzipped), xlsx or Parquet.
        header: Whether the first row holds names. By default it does unless it is numeric where the others are.
    """
    return as_table(Path(path), *read_rows(Path(path)), header)


def read_rows(path: Path) -> tuple[list[Row], str | None]:
    """Numbered rows of cells, and the separator if the file is text."""
    content = read_bytes(path)
    if content.startswith(b"PAR1"):
        return _parquet_rows(path, content), None
    if content.startswith(b"PK\x03\x04"):
        return _sheet_rows(path, content), None
    return split_text(path, decode(path, content))


def _as_text(table: pd.DataFrame) -> list[list[str]]:
    return [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in table.to_numpy(object)]


def _parquet_rows(path: Path, content: bytes) -> list[Row]:
    try:
        table = pd.read_parquet(io.BytesIO(content))
        return list(enumerate([[str(name) for name in table.columns], *_as_text(table)], 1))
    except (ValueError, OSError, KeyError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{path} is not a sound Parquet file of plain columns: {error}") from error


def _sheet_rows(path: Path, content: bytes) -> list[Row]:
    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except (
        ValueError,
        OSError,
        KeyError,
        SyntaxError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} is not a sound xlsx workbook: {error}") from error
    filled = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1}
    if len(filled) != 1:
        raise ValueError(f"{path} must have one sheet with a table, but has {len(filled)}: {', '.join(filled)}")
    return list(enumerate(_as_text(*filled.values()), 1))


def split_text(path: Path, text: str) -> tuple[list[Row], str]:
    """Rows of cells, by the separator that cuts the most lines into equally many."""
    lines = text.split("\n")
    if lines[0].lower().startswith("sep=") and len(lines[0]) == 5:
        return _split(path, ["", *lines[1:]], lines[0][4]), lines[0][4]
    sample = [line for line in lines if line.strip()][:_SAMPLED_LINES]

    def regularity(separator: str) -> float:
        widths = Counter(len(cells) for _, cells in _split(path, sample, separator, strict=False))
        share = max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)
        # Spaces occur inside cells all the time, and commas inside numbers, so those come last.
        return min(share, 0.01 if separator == " " else 0.5)

    separator = max(_SEPARATORS, key=regularity)
    return _split(path, lines, separator), separator


def _split(path: Path, lines: list[str], separator: str, strict: bool = True) -> list[Row]:
    stripped = (f"{line.strip() if separator == ' ' else line}\n" for line in lines)
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True)
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append((start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"{path}, line {start}: {error}; a quote may be left open") from error
    return rows


def as_table(path: Path, rows: list[Row], separator: str | None, header: bool | None) -> pd.DataFrame:
    rows, assumed = [(number, cells) for number, cells in rows if any(cells)], []
    usual = max(Counter(sum(map(bool, cells)) for _, cells in rows).most_common(1), default=(0, 0))[0]
    while len(rows) > 1 and _is_title(rows[0][1], usual):
        assumed.append(f"line {rows.pop(0)[0]} is a title")
    if not rows:
        raise ValueError(f"{path} holds no table")
    header = _is_header(rows) if header is None else header
    table = _rectangle(path, rows, header)
    table = table.loc[:, (table != "").any()]
    # Numbered by place, so that a column that happens to be empty does not rename those after it.
    names = list(table.iloc[0]) if header else [f"column_{place + 1}" for place in table.columns]
    table = table.iloc[int(header) :]
    if table.empty:
        raise ValueError(f"{path} has a header but no rows")
    assumed.append(f"line {rows[0][0]} is the header" if header else "there is no header")
    if header and len(names) > 1 and names[0].lower() in _INDEX_NAMES and _counts_rows(table.iloc[:, 0], names[0]):
        assumed.append("the first column numbers the rows")
        table, names = table.iloc[:, 1:], names[1:]
    table = table.set_axis([" ".join(name.split()) or f"column_{n}" for n, name in enumerate(names, 1)], axis=1)
    for name in table.columns[table.columns.str.lower().duplicated()]:
        raise ValueError(f"{path}, line {rows[0][0]}: two columns are named {name}")
    for number in table.index[(table == names).all(axis=1)] if header else ():
        raise ValueError(f"{path}, line {number}: the header is repeated; remove that line")
    table = with_plain_numerals(path, table.apply(_without_missing_marks), separator)
    table.attrs["assumed"] = assumed
    return table


def _without_missing_marks(column: pd.Series) -> pd.Series:
    """In a column of text, "NA" and "None" are values like any other."""
    marked = column.isin(MISSING)
    values = column[~marked].head(_SAMPLED_LINES)
    is_text = 2 * sum(map(is_numeral, values)) < len(values)
    return column.mask(column == "?" if is_text else marked, "")


def _is_title(cells: list[str], usual: int) -> bool:
    filled = [cell for cell in cells if cell]
    return filled[0].startswith("# ") or (len(filled) <= usual // 2 and len(filled) <= 2 and not is_numeral(filled[0]))


def _is_header(rows: list[Row]) -> bool:
    first, rest = rows[0][1], [cells for _, cells in rows[1:_SAMPLED_LINES]]
    numeric = [n for n in range(len(first)) if 2 * sum(n < len(row) and is_numeral(row[n]) for row in rest) > len(rest)]
    if not numeric:
        return not any(map(is_numeral, first)) and not any(">" in cell for cell in first)
    return any(not is_numeral(first[n]) and first[n] not in MISSING for n in numeric)


def _rectangle(path: Path, rows: list[Row], header: bool) -> pd.DataFrame:
    """Rows may differ by empty cells at their ends, but must not lack cells that the others fill."""
    used = Counter(max(n for n, cell in enumerate(cells, 1) if cell) for _, cells in rows[: 1 if header else None])
    width = used.most_common(1)[0][0] if header else Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for number, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise ValueError(f"{path}, line {number}: found {len(cells)} cells, but the table has {width} columns")
    return pd.DataFrame([cells[:width] for _, cells in rows], [number for number, _ in rows], dtype=str)


def _counts_rows(column: pd.Series, name: str) -> bool:
    """A named column must count 1, 2, 3. One without a name is what pandas and R write, in any order."""
    if not column.str.isdecimal().all() or not column.is_unique:
        return False
    return name.lower() in ("", "unnamed: 0") or bool((column.astype(float).diff().dropna() == 1).all())
