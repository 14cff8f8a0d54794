"""The forms in which tables come. A workbook or ARFF becomes delimited text, and Parquet has types of its own."""

import csv
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from .delimited import Delimited, likely_separator
from .numerals import TEXT
from .text import as_utf_8, read_bytes

_PREFLIB = "a PrefLib file, which has rankings but no features to predict them from"
_OTHER_FORMS = {
    rb"\xd0\xcf\x11\xe0": "an Excel 97 workbook (.xls); save it as xlsx or CSV",
    rb"PK.{28}mimetypeapplication/vnd\.oasis": "an OpenDocument file; save it as xlsx or CSV",
    rb"(\xef\xbb\xbf)?# (FILE NAME|DATA TYPE):": _PREFLIB,
    rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON; save it as CSV or Parquet",
}
_ARFF_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""


def read_cells(
    path: Path, encoding: str | None = None, separator: str | None = None, sheet: str | int | None = None
) -> Delimited | pd.DataFrame:
    content = read_bytes(path)
    for start, form in _OTHER_FORMS.items():
        if re.match(start, content[:200], re.DOTALL):
            raise ValueError(f"{path} is {form}")
    if path.suffix.lower() in (".soc", ".soi", ".toc", ".toi"):
        raise ValueError(f"{path} is {_PREFLIB}")
    if content.startswith(b"PAR1"):
        return _parquet(path, content)
    if content.startswith(b"PK\x03\x04"):
        return _workbook(path, content, sheet)
    notes: list[str] = []
    content = as_utf_8(path, content, encoding, notes)
    if re.search(rb"(?im)^[ \t]*@attribute\s", content[:50_000]):
        return _arff(path, content.decode(), notes)
    if declared := re.match(rb"(?i)sep=([ -~\t])\n", content):
        separator, content = separator or declared[1].decode(), content[5:]
    if separator is None:
        separator = likely_separator(content)
        notes += [f"cells are separated by {separator!r} (data.separator)"] * (separator != ",")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if len(separator.encode()) != 1 or separator in '"\n':
        raise ValueError(f"data.separator must be one character, or tab or space; got {separator!r}")
    return Delimited(path, content, separator, notes)


def _parquet(path: Path, content: bytes) -> pd.DataFrame:
    """A named index comes first, as pandas writes it to CSV. Rows count from 2, as they would under a header."""
    from pyarrow import parquet

    columns = {}
    try:
        table = parquet.read_table(pa.BufferReader(content))
        about = table.schema.pandas_metadata or {"columns": [], "index_columns": []}
        categories = {each["field_name"] for each in about["columns"] if each["pandas_type"] == "categorical"}
        for name in sorted(table.column_names, key=lambda name: name not in about["index_columns"]):
            column, kind = table[name], str(table[name].type)
            if name not in categories and re.match("u?int|double", kind):
                columns[name] = column.to_pandas()
            else:
                text = column.cast(pa.string()).fill_null("").to_pandas().astype(TEXT).str.strip()
                is_category = name in categories or re.search("string|dictionary|bool", kind)
                text = text.str.capitalize() if kind == "bool" else text
                columns[name] = text.astype("category") if is_category else text
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not a sound Parquet file of plain columns: {error}") from error
    return pd.DataFrame(columns).filter(regex="^(?!__index_level_)").set_axis(range(2, len(table) + 2))


def _sheets(path: Path, content: bytes, with_formulas: bool) -> dict[str, tuple[bool, list[Any]]]:
    """For each sheet, whether it is visible, and its rows of cells."""
    import openpyxl

    faults = (ValueError, OSError, LookupError, SyntaxError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=not with_formulas)
        for each in book.worksheets:
            each.reset_dimensions()  # Some programs store a wrong size.
        return {each.title: (each.sheet_state == "visible", list(each.rows)) for each in book.worksheets}
    except faults as error:
        raise ValueError(f"{path} is not a sound xlsx workbook: {error}") from error


def _workbook(path: Path, content: bytes, wanted: str | int | None) -> Delimited:
    sheets = _sheets(path, content, with_formulas=False)
    counts = {
        name: [count for row in rows if (count := sum(cell.value is not None for cell in row))]
        for name, (is_visible, rows) in sheets.items()
        if is_visible
    }
    filled = [name for name in counts if counts[name]]
    tables = [name for name in filled if len(counts[name]) > 1 and max(counts[name]) > 1] or filled
    known = dict(zip(map(str, range(1, len(counts) + 1)), counts, strict=True)) | {n.lower(): n for n in sheets}
    name, notes = None if wanted is None else known.get(str(wanted).lower()), []
    if name is None:
        if len(tables) != 1:
            raise ValueError(f"{path} has {len(tables)} sheets with a table. Set data.sheet to one of {tables}.")
        name = tables[0]
        notes += [f"the table is on the sheet {name} (data.sheet)"] * (len(filled) > 1 or wanted is not None)

    rows = sheets[name][1]
    if unset := {cell.coordinate for row in rows for cell in row if _is_stored_without_value(cell)}:
        for row in _sheets(path, content, with_formulas=True)[name][1]:
            for cell in (cell for cell in row if cell.data_type == "f" and cell.coordinate in unset):
                raise ValueError(
                    f"{path}, cell {cell.coordinate}: the formula {cell.value} has no stored value. Open the workbook "
                    "in a spreadsheet program and save it."
                )
    width = max(map(len, rows), default=0)
    csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(
        [*map(_shown, row), *[""] * (width - len(row))] for row in rows
    )
    return Delimited(path, text.getvalue().encode(), "\t", notes)


def _is_stored_without_value(cell: Any) -> bool:
    """A formula whose value is empty text has another type, and a cell that the file lacks has no coordinate."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _shown(cell: Any) -> str:
    return "" if cell.value is None or cell.data_type == "e" else " ".join(str(cell.value).splitlines())


def _arff(path: Path, text: str, notes: list[str]) -> Delimited:
    """Neither SciPy's reader nor liac-arff takes XARFF's rankings, or all that Weka writes, so this is our own."""

    def as_in_csv(match: re.Match[str]) -> str:
        """A quoted value with CSV's quoting, or nothing for a comment."""
        return '"' + re.sub(r"\\([^nrt])", r"\1", match[1][1:-1]).replace('"', '""') + '"' if match[1] else ""

    start = re.search(r"(?im)^[ \t]*@data[ \t]*(%.*)?$", text)
    attributes = re.findall(
        rf"(?im)^[ \t]*@attribute\s+({_ARFF_QUOTED}|[^\s{{]+)[ \t]*(\w*)[ \t]*(?:\{{(.*)\}})?", text
    )
    if start is None or not attributes:
        raise ValueError(f"{path} lists attributes but has no @data line")
    if re.search(r"(?m)^[ \t]*\{", text[start.end() :]):
        raise ValueError(f"{path} is sparse ARFF; save it as dense ARFF or as CSV")
    rows = ",".join(name for name, *_ in attributes) + text[start.end() :].replace("\t", " ")
    rows = "\n" * text.count("\n", 0, start.end()) + re.sub(rf"(?<![^\s,])({_ARFF_QUOTED})|%.*", as_in_csv, rows)
    kinds = [kind.lower() for _, kind, _ in attributes]
    categories = [place for place, kind in enumerate(kinds) if kind not in ("numeric", "real", "integer", "date")]
    labels = (
        [label.strip() for label in attributes[kinds.index("ranking")][2].split(",")] if "ranking" in kinds else None
    )
    return Delimited(path, rows.encode(), ",", notes, categories, labels)
