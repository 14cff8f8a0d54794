"""What every task that reads a user's table has in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from diffopt.arguments import one_of, suggestion

from ..readers.columns import encode, remarks_on, with_numbers
from ..readers.names import column_named, columns_named, find_column, possible_names
from ..readers.numerals import are_blank, as_text
from ..readers.tables import read_table
from ..readers.values import matching
from .data import Schema, TaskData

Names = list[str | int] | str | int | None


@dataclass(eq=False, kw_only=True)
class TableData(TaskData):
    """Data that may come from a table. Each of these settings overrules a guess about it.

    A column is given by its name, or by its number in the file from 1.

    Args:
        encoding: Such as "utf-8" or "cp1252".
        separator: One character, or "tab" or "space".
        decimal: "." or ",". The other one may then group thousands.
        header: Whether the first row holds names.
        sheet: A workbook's sheet, if several hold a table.
        ignore: Columns to leave out, as a list or as a,b,c.
        categories: Columns that hold categories, even where they look like numbers.
        missing_target: Whether to "refuse" or to "drop" rows that have no target.
        carry: Columns that `predict` copies to its output, such as an identifier. "line" is the line number. They are
            not used as features.
    """

    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    sheet: str | int | None = None
    ignore: Names = None
    categories: Names = None
    missing_target: Literal["refuse", "drop"] = "refuse"
    carry: Names = None

    def table_options(self, verbatim: Sequence[str] = ()) -> dict[str, Any]:
        """For `read_table`."""
        return {
            "header": self.header,
            "encoding": self.encoding,
            "separator": self.separator,
            "decimal": self.decimal,
            "sheet": self.sheet,
            "expected": [each["name"] for each in (self.stored_schema or {}).get("columns", ())],
            "verbatim": [*verbatim, *possible_names(self.ignore), *possible_names(self.carry)],
        }

    def read_table(self, path: str | Path, verbatim: Sequence[str] = ()) -> pd.DataFrame:
        """The columns in `verbatim` stay text, as those do that are ignored or carried."""
        table = read_table(path, **self.table_options(verbatim))
        self.assumed = list(table.attrs["assumed"])
        return table

    def column_for(self, table: pd.DataFrame, given: str | int | None, stored: str | None) -> str | None:
        """The column that a setting names, or else the model's. A number stood for the training file's columns."""
        if stored and (given is None or (str(given).isdecimal() and find_column(table, stored))):
            given = stored
        return None if given is None else column_named(table, given, self.file or self.dataset)

    def target_column(self, table: pd.DataFrame, given: str | int | None, stored: str | None) -> str:
        """By default it is the last column that is not left out, and that the model does not take as a feature."""
        features = [find_column(table, each["name"]) for each in (self.stored_schema or {}).get("columns", ())]
        others = [name for name in self._without_unused(table) if name not in features]
        if not (found := self.column_for(table, given, stored) or (others and others[-1])):
            raise ValueError(f"{self.file or self.dataset} has no column left for the target")
        return str(found)

    def known_names(self, kind: str, found: list[str]) -> tuple[list[str], Tensor]:
        """The model's classes or labels, and the position among them of each one found in the data."""
        known: list[str] = found if self.stored_schema is None else self.stored_schema[kind]
        positions = matching(found, known)
        if -1 in positions:
            unknown = found[positions.index(-1)]
            raise ValueError(
                f"{self.file or self.dataset} has {unknown}, which is not among the model's {kind}. "
                f"{suggestion(unknown, known)}"
            )
        return known, torch.tensor(positions)

    def with_targets(self, table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """The rows that have something in these columns."""
        is_missing = np.all([are_blank(table[name]) for name in columns], axis=0)
        if not is_missing.any():
            return table
        if one_of("missing_target", self.missing_target, ("refuse", "drop")) == "refuse" or is_missing.all():
            raise ValueError(
                f"{self.file or self.dataset}, line {table.index[is_missing][0]}: the target, in "
                f"{', '.join(columns)}, is missing. To leave such rows out, set data.missing_target to drop."
            )
        self.assumed.append(f"{is_missing.sum()} rows without a target are left out (data.missing_target)")
        return table[~is_missing]

    def features_in(self, table: pd.DataFrame) -> pd.DataFrame:
        """The feature columns for `split_table`. A trained model's encoding reads the text itself."""
        if self.stored_schema is not None:
            return table
        origin = self.file or self.dataset
        categories = columns_named(table, self.categories, origin)
        parsed = with_numbers(self._without_unused(table), origin, categories)
        self.assumed += remarks_on(parsed)
        return parsed

    def _without_unused(self, table: pd.DataFrame) -> pd.DataFrame:
        origin, lines = self.file or self.dataset, _with_lines(table)
        if self.stored_schema is None:
            names = [*columns_named(lines, self.ignore, origin), *columns_named(lines, self.carry, origin)]
        else:  # A later file need not have them.
            names = [*possible_names(self.ignore), *possible_names(self.carry)]
        return table.drop(columns=names, errors="ignore")

    def encoded_inputs(self, table: pd.DataFrame, schema: Schema, origin: Path) -> Tensor:
        """The features of rows to predict. If empty rows lay between them, their line numbers are carried."""
        names = self.carry or ("line" if (np.diff(table.index) > 1).any() else None)
        lines = _with_lines(table)
        self.carried = lines[columns_named(lines, names, origin)].apply(as_text) if names else None
        return encode(table, schema["columns"], origin)

    def corrections(self) -> list[str]:
        schema = self.splits.schema if self.file is not None and self.may_be_a_table() else {}
        entries = [*schema.get("columns", ()), schema.get("target", {}), schema]
        return sorted({key for entry in entries for key in entry if key in ("offset", "form", "robust")})

    def may_be_a_table(self) -> bool:
        """False if the user's file is known to be something else, without reading it."""
        return True


def _with_lines(table: pd.DataFrame) -> pd.DataFrame:
    lines = table if "line" in table else pd.concat([table, table.index.to_series(name="line")], axis=1)
    lines.attrs = table.attrs
    return lines
