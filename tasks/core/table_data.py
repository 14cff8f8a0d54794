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

from ..readers.columns import column_named, encode, remarks_on, with_numbers
from ..readers.tables import read_table
from ..readers.values import matching
from .data import Schema, TaskData

Names = list[str | int] | str | None


@dataclass(eq=False, kw_only=True)
class TableData(TaskData):
    """Data that may come from a table. Each of these settings overrules a guess about it.

    Args:
        encoding: Such as "utf-8" or "cp1252".
        separator: One character, or "tab" or "space".
        decimal: "." or ",". The other one may then group thousands.
        header: Whether the first row holds names.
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
    ignore: Names = None
    categories: Names = None
    missing_target: Literal["refuse", "drop"] = "refuse"
    carry: Names = None

    def table_options(self) -> dict[str, Any]:
        """For `read_table`."""
        known = [each["name"] for each in (self.stored_schema or {}).get("columns", ())]
        expected = [*known, *_listed(self.ignore), *_listed(self.carry)]
        return {
            "header": self.header,
            "encoding": self.encoding,
            "separator": self.separator,
            "decimal": self.decimal,
            "expected": expected,
        }

    def read_table(self, path: str | Path) -> pd.DataFrame:
        table = read_table(path, **self.table_options())
        self.assumed = list(table.attrs["assumed"])
        return table

    def target_column(self, table: pd.DataFrame, given: str | None, stored: str | None) -> str:
        """By name once a model is trained. Before that, it is by default the last column that is not left out."""
        origin = self.file or self.dataset
        if given or stored:
            return column_named(table, str(given or stored), origin)
        others = self._without_unused(table).columns
        if self.stored_schema is not None:  # Release 0.1.0 stored no name for a class column.
            others = others.drop([column_named(table, each["name"], origin) for each in self.stored_schema["columns"]])
            if len(others) != 1:
                raise ValueError(
                    f"{origin} has {len(others)} columns beside the model's features; name one in data.target"
                )
        if others.empty:
            raise ValueError(f"{origin} has no column left for the target")
        return str(others[-1])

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
        is_missing = (
            (table[list(columns)].astype(object) == "").all(axis=1) if len(columns) > 1 else table[columns[0]] == ""
        )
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
        categories = [column_named(table, name, origin) for name in _listed(self.categories)]
        parsed = with_numbers(self._without_unused(table), origin, categories)
        self.assumed += remarks_on(parsed)
        return parsed

    def _without_unused(self, table: pd.DataFrame) -> pd.DataFrame:
        names = [*_listed(self.ignore), *(name for name in _listed(self.carry) if name != "line" or name in table)]
        if self.stored_schema is not None:  # A later file need not have them.
            return table.drop(columns=names, errors="ignore")
        return table.drop(columns=[column_named(table, name, self.file or self.dataset) for name in names])

    def encoded_inputs(self, table: pd.DataFrame, schema: Schema, origin: Path) -> Tensor:
        """The features of rows to predict. If empty rows lay between them, their line numbers are carried."""
        names = _listed(self.carry)
        if not names and (np.diff(table.index) > 1).any():
            names = ["line"]
        lines = table if "line" in table else table.assign(line=table.index)
        self.carried = lines[[column_named(lines, name, origin) for name in names]] if names else None
        return encode(table, schema["columns"], origin)

    def corrections(self) -> list[str]:
        schema = self.splits.schema if self.file is not None and self.may_be_a_table() else {}
        entries = [*schema.get("columns", ()), schema.get("target", {}), schema]
        return sorted({key for entry in entries for key in entry if key in ("offset", "form", "robust")})

    def may_be_a_table(self) -> bool:
        """False if the user's file is known to be something else, without reading it."""
        return True


def _listed(names: Names) -> list[str]:
    return (
        [] if names is None else [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]
    )
