"""Delimited text, cut into cells by pandas' parser, with each row under the number of its line."""

import io
import itertools
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import pandas as pd

from .numerals import MISSING, TEXT, are_blank

_SAMPLED_LINES = 200
_NO_MARK = "\x01"  # With this as its decimal mark, the parser types whole numbers only.


def likely_separator(content: bytes) -> str:
    """Spaces occur inside cells all the time, so they separate only if nothing else does."""
    lines = [line.strip(b" \n") for line in itertools.islice(filter(bytes.strip, io.BytesIO(content)), 20)]
    dialect = clevercsv.Detector().detect(b"\n".join(lines).decode(), delimiters=list("\t;,|"))
    return (dialect and dialect.delimiter) or (" " if all(b" " in line for line in lines) else ",")


@dataclass
class Delimited:
    """A table as text, before anything is known about its header.

    Attributes:
        path: For messages.
        content: In UTF-8, with lines that end in a line feed.
        separator: One character.
        notes: The guesses that were made.
        categories: If the format declares its columns, as ARFF does, the places of those that hold no numbers.
        labels: The labels that an XARFF file declares.
        head: The first rows as text, without the empty ones.
        widths: How many cells each of those has.
    """

    path: Path
    content: bytes
    separator: str
    notes: list[str]
    categories: list[int] | None = None
    labels: list[str] | None = None

    def __post_init__(self) -> None:
        if self.separator == " ":
            self.content = re.sub(rb'(?m)("[^"\n]*")|^ +| +$|( ) +', rb"\1\2", self.content)
        self._has_quotes = b'"' in self.content
        most = int(self._separators(_SAMPLED_LINES).max(initial=0)) + 2
        rows = self._parsed(1, most, nrows=_SAMPLED_LINES, dtype=TEXT)
        rows.index = self._first_lines(rows, 1)
        self.widths = self._cell_counts(rows)
        self._refuse_stray_quotes(rows[:1], self.widths.median())  # In a header, `body` would not see it.
        self.head = rows.iloc[:, : max(self.widths, default=0)].map(str.strip).astype(object)
        self.head = self.head[(self.head != "").any(axis=1)]

    def body(self, first_line: int, width: int, numeric: Collection[int], mark: str | None) -> pd.DataFrame:
        """The rows from this line on, without the empty ones.

        Args:
            first_line: Counted from 1.
            width: Each row must have this many cells, and any further ones must be empty.
            numeric: The places of the columns that the parser may type. It holds the others as text.
            mark: The decimal mark, if it is known.
        """
        most = self.head.shape[1] + 1
        typed = dict.fromkeys(numeric, MISSING) | {place: [""] for place in range(width, most)}
        decimal = _NO_MARK if mark in (None, self.separator) else mark
        while True:
            texts = [place for place in range(most) if place not in typed]
            rows = self._parsed(first_line, most, dtype=dict.fromkeys(texts, TEXT), na_values=typed, decimal=decimal)
            clean = {place: marks for place, marks in typed.items() if rows[place].dtype.kind in "iuf"}
            if clean == typed:
                break
            typed = clean  # The others hold more than numbers further down, so they are read again as text.
        rows.index = self._first_lines(rows, first_line)
        self._refuse_stray_quotes(rows, width)

        stripped = rows.copy(deep=False)
        for place in texts:
            stripped[place] = rows[place].str.strip()
        is_blank = np.array([are_blank(column) for _, column in stripped.items()])
        blank = rows.index[is_blank.all(0)]
        lines = self._lines(max(blank, default=0))  # A row of NA is blank too once it is typed, but is a row.
        is_empty = rows.index.isin([line for line in blank if not re.search(rb"[\w?-]", lines[line - 1])])
        # The parser fills a short row with empty cells, so only the text can tell that it is short.
        is_long = ~is_blank[width:].all(0)
        counts = self._cell_counts(rows[is_long | (is_blank[width - 1] & ~is_empty)])
        for line, count in counts[(counts < width) | counts.index.isin(rows.index[is_long])].items():
            raise ValueError(f"{self.path}, line {line}: found {count} cells, but the table has {width} columns")
        return stripped.iloc[:, :width][~is_empty] if is_empty.any() else stripped.iloc[:, :width]

    def _parsed(self, first_line: int, width: int, **options: Any) -> pd.DataFrame:
        stream = io.BytesIO(self.content)
        stream.seek(sum(map(len, self._lines(first_line - 1))))
        options |= {
            "sep": self.separator,
            "names": range(width),
            "index_col": False,
            "skipinitialspace": self._has_quotes,
        }
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # `body` sees to those.
                return pd.read_csv(stream, header=None, skip_blank_lines=False, keep_default_na=False, **options)
        except pd.errors.ParserError as error:
            if quote := re.search(r"starting at row (\d+)", str(error)):
                fault = f", line {first_line + int(quote[1])}: a quote is opened and never closed"
            elif wide := re.search(r"line (\d+), saw (\d+)", str(error)):
                fault = f", line {first_line + int(wide[1]) - 1}: found {wide[2]} cells, more than the table's columns"
            else:
                fault = f" cannot be cut into cells: {error}"
            raise ValueError(f"{self.path}{fault}") from error

    def _lines(self, count: int) -> list[bytes]:
        return list(itertools.islice(io.BytesIO(self.content), count))

    def _separators(self, last_line: int) -> np.ndarray:
        """How many are on each line up to this one, by its number. The text may end before it."""
        counts = [line.count(self.separator.encode()) for line in self._lines(last_line)]
        return np.pad(np.array(counts, int), (1, last_line - len(counts)))

    def _inside_cells(self, rows: pd.DataFrame, sign: str) -> np.ndarray:
        """How often each row's quoted cells hold a line feed or a separator."""
        texts = [column for _, column in rows.items() if column.dtype == TEXT] if self._has_quotes else []
        counts = (column.str.count(re.escape(sign)).to_numpy(int) for column in texts)
        return sum(counts, np.zeros(len(rows), int))

    def _first_lines(self, rows: pd.DataFrame, first_line: int) -> np.ndarray:
        spans = 1 + self._inside_cells(rows, "\n")
        return np.asarray(first_line + spans.cumsum() - spans)

    def _cell_counts(self, rows: pd.DataFrame) -> pd.Series:
        last_lines = rows.index + self._inside_cells(rows, "\n")
        before = self._separators(max(last_lines, default=0)).cumsum()
        counts = before[last_lines] - before[rows.index - 1] - self._inside_cells(rows, self.separator) + 1
        return pd.Series(counts, rows.index)

    def _refuse_stray_quotes(self, rows: pd.DataFrame, width: float) -> None:
        """A stray quote makes one cell of the lines up to the next quote. They are known by being as wide as rows."""
        breaks = pd.Series(self._inside_cells(rows, "\n"), rows.index).loc[lambda each: each > 0]
        separators = self._separators(max(breaks.index + breaks, default=0))
        counts = {line: separators[line : line + more + 1] for line, more in breaks.items()}
        like_rows = {line: np.sum(own == width - 1) for line, own in counts.items()}
        suspects = [line for line, own in counts.items() if like_rows[line] >= max(2, 0.8 * np.count_nonzero(own))]
        for line in suspects:
            # Where many cells hold a few lines of prose, some will have that width by chance.
            if like_rows[line] >= 5 or 2 * len(suspects) > len(breaks):
                raise ValueError(
                    f"{self.path}, line {line}: a quoted cell runs on for {breaks[line]} more lines, which look like "
                    "rows. Remove the stray quote or, if the cell is meant, save the table as Parquet or xlsx."
                )
