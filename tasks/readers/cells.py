"""A file's cells as text, before anything is known about its header: delimited text, xlsx, Parquet and ARFF."""

import csv
import io
import os
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from .text import as_utf_8, read_bytes

Result = TypeVar("Result")

TEXT = pd.StringDtype("pyarrow")
_SEPARATORS = "\t;,|"
_SAMPLED_LINES = 60
_PREFLIB = "a PrefLib file, which has rankings but no features to predict them from"
_OTHER_FORMS = {
    rb"\xd0\xcf\x11\xe0": "an Excel 97 workbook (.xls); save it as xlsx or CSV",
    rb"PK.{28}mimetypeapplication/vnd\.oasis": "an OpenDocument file; save it as xlsx or CSV",
    rb"(\xef\xbb\xbf)?# (FILE NAME|DATA TYPE):": _PREFLIB,
    rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON; save it as CSV or Parquet",
}


class Cells(NamedTuple):
    """A grid of stripped text.

    Attributes:
        grid: Indexed by line number, with "" for an empty cell and NA where a row has ended.
        notes: The guesses that were made.
        separator: None unless the file is delimited text.
        types: For a typed format, "text" or "number" for each column. Its first row then holds the names.
        labels: The labels that an XARFF file declares.
    """

    grid: pd.DataFrame
    notes: list[str]
    separator: str | None = None
    types: list[str] | None = None
    labels: list[str] | None = None


def by_column(function: Callable[[pd.Series], Result], table: pd.DataFrame) -> dict[Any, Result]:
    """Side by side, as Arrow's work on text releases the GIL."""
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return dict(zip(table.columns, pool.map(function, [column for _, column in table.items()]), strict=True))


def read_cells(path: Path, encoding: str | None = None, separator: str | None = None) -> Cells:
    content = read_bytes(path)
    for start, form in _OTHER_FORMS.items():
        if re.match(start, content[:200], re.DOTALL):
            raise ValueError(f"{path} is {form}")
    if path.suffix.lower() in (".soc", ".soi", ".toc", ".toi"):
        raise ValueError(f"{path} is {_PREFLIB}")
    if content.startswith(b"PAR1"):
        return _parquet(path, content)
    if content.startswith(b"PK\x03\x04"):
        return _sheet(path, content)
    notes: list[str] = []
    content = as_utf_8(path, content, encoding, notes)
    if re.search(rb"(?im)^\s*@attribute\s", content[:50_000]):
        return _arff(path, content.decode(), notes)
    if declared := re.match(rb"(?i)sep=([ -~\t])\n", content):
        separator, content = separator or declared[1].decode(), content[5:]
    if separator is None:
        separator = _likely_separator(content)
        notes += [f"cells are separated by {separator!r} (data.separator)"] * (separator != ",")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if len(separator.encode()) != 1 or separator in '"\n':
        raise ValueError(f"data.separator must be one character, or tab or space; got {separator!r}")
    return Cells(_split(path, content, separator, notes), notes, separator)


def _sample(content: bytes) -> list[str]:
    lines = content[: 2**20].decode(errors="ignore").split("\n")
    return [line for line in lines[: -1 if len(content) > 2**20 and len(lines) > 1 else None] if line.strip()][
        :_SAMPLED_LINES
    ]


def _likely_separator(content: bytes) -> str:
    """Spaces occur inside cells all the time, so they separate only if nothing else is on most lines."""
    lines = _sample(content)
    candidates = [sign for sign in _SEPARATORS if 2 * sum(sign in line for line in lines) >= len(lines) > 0]
    if len(candidates) > 1:
        dialect = clevercsv.Detector().detect("\n".join(lines[:20]), delimiters=candidates)
        return dialect.delimiter if dialect and dialect.delimiter else candidates[0]
    return candidates[0] if candidates else " " if 2 * sum(" " in line.strip() for line in lines) > len(lines) else ","


def _split(path: Path, content: bytes, separator: str, notes: list[str]) -> pd.DataFrame:
    """Arrow parses the rows of the usual width. The few others, such as a title, go to Python's parser."""
    if separator == " ":
        content = re.sub(rb'(?m)("[^"\n]*")|^ +| +$|( ) +', rb"\1\2", content)
    elif b' "' in content:
        content = re.sub(b'(%s) +"' % re.escape(separator.encode()), rb'\1"', content)
    if not content.strip():
        raise ValueError(f"{path} holds no table")
    others: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        others[row.number] = row.text
        return "skip"

    try:
        width = Counter(
            len(next(csv.reader([line], delimiter=separator))) for line in _sample(content) or [""]
        ).most_common(1)[0][0]
        names = [str(place) for place in range(width)]
        usual = arrow_csv.read_csv(
            pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
            arrow_csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
        odd = {number: next(csv.reader([text], delimiter=separator), []) for number, text in others.items()}
    except (pa.ArrowInvalid, csv.Error) as error:
        raise ValueError(f"{path} cannot be cut into cells; a quote may be left open ({error})") from error

    numbers = np.setdiff1d(np.arange(1, len(usual) + len(odd) + 1), list(odd), assume_unique=True)
    grid = pd.DataFrame(
        {place: pd.arrays.ArrowStringArray(column) for place, column in enumerate(usual.columns)}, numbers
    )
    del usual
    if odd:
        ragged = pd.DataFrame([dict(enumerate(cells)) for cells in odd.values()], list(odd), dtype=TEXT)
        grid = pd.concat([grid, ragged]).sort_index().astype(TEXT)
    if b'"' in content:
        grid.index = _first_lines(path, grid, separator, width, notes)
    for place in grid:
        grid[place] = grid[place].str.strip()
    return grid


def _first_lines(path: Path, grid: pd.DataFrame, separator: str, width: int, notes: list[str]) -> pd.Index:
    """The line on which each row starts. A quoted cell may span lines, and a stray quote makes one swallow rows."""
    breaks = np.zeros(len(grid), int)
    counts = {
        place: column.str.count("\n").fillna(0).to_numpy(int)
        for place, column in grid.items()
        if column.str.contains("\n", regex=False).any()
    }
    breaks = sum(counts.values(), breaks)
    lines = grid.index + breaks.cumsum() - breaks
    for place, own in counts.items():
        separators = grid[place].str.count(re.escape(separator)).fillna(0).to_numpy(int)
        suspects = np.flatnonzero((own > 0) & (separators >= own * max(width - 1, 1) - (width - 1) * (own > 1)))
        if len(suspects):
            line, more = lines[suspects[0]], own[suspects[0]]
            notes.append(f"the quoted cell on line {line} runs on for {more} more lines, which look like rows")
            warnings.warn(f"{path}: {notes[-1]}. If that quote is a stray one, remove it.", stacklevel=1)
    return lines


def _parquet(path: Path, content: bytes) -> Cells:
    try:
        table = parquet.read_table(pa.BufferReader(content))
        table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
        columns = {}
        for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            text = compute.fill_null(column.cast(pa.large_string()), "")
            text = (
                compute.utf8_capitalize(text)
                if pa.types.is_boolean(column.type)
                else compute.utf8_trim_whitespace(text)
            )
            columns[place] = pd.arrays.ArrowStringArray(
                pa.chunked_array([pa.array([name], pa.large_string()), *text.chunks])
            )
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ValueError(f"{path} is not a sound Parquet file of plain columns: {error}") from error
    kinds = (pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary, pa.types.is_boolean)
    types = ["text" if any(is_kind(column.type) for is_kind in kinds) else "number" for column in table.columns]
    return Cells(pd.DataFrame(columns, range(1, len(table) + 2)), [], types=types)


def _sheet(path: Path, content: bytes) -> Cells:
    faults = (ValueError, OSError, KeyError, SyntaxError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except faults as error:
        raise ValueError(f"{path} is not a sound xlsx workbook: {error}") from error
    filled = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1} or {
        n: s for n, s in sheets.items() if s.size
    }
    if len(filled) != 1:
        raise ValueError(f"{path} must have one sheet with a table, but has {len(filled)}: {', '.join(filled)}")
    (sheet,) = filled.values()
    grid = sheet.map(lambda cell: "" if pd.isna(cell) else str(cell).strip()).astype(TEXT)
    return Cells(grid.set_axis(range(1, len(grid) + 1)), [])


def _arff(path: Path, text: str, notes: list[str]) -> Cells:
    """XARFF's rankings are not ARFF, and SciPy's reader takes neither them nor text, so the header is read here."""
    text = re.sub(r"(?m)^[ \t]*%.*$", "", text)
    attributes = re.findall(r"""(?im)^\s*@attribute\s+('[^']*'|"[^"]*"|\S+)[ \t]+(\w*)[ \t]*(?:\{(.*)\})?""", text)
    start = re.search(r"(?im)^[ \t]*@data[ \t]*$", text)
    if start is None or not attributes:
        raise ValueError(f"{path} lists attributes but has no @data line")
    rows = text[start.end() :].replace("'", '"').replace("\t", " ")
    if re.search(r"(?m)^\s*\{", rows):
        raise ValueError(f"{path} is sparse ARFF; save it as dense ARFF or as CSV")
    header = ",".join('"' + name.strip("'\"").replace('"', '""') + '"' for name, *_ in attributes)
    grid = _split(path, ("\n" * text.count("\n", 0, start.end()) + header + rows).encode(), ",", notes)
    types = [
        "number" if kind.lower() in ("numeric", "real", "integer", "date") else "text" for _, kind, _ in attributes
    ]
    listed = [values.split(",") for _, kind, values in attributes if kind.upper() == "RANKING"]
    return Cells(grid, notes, ",", types, [label.strip() for label in listed[0]] if listed else None)
