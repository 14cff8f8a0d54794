"""The settings and steps that all tasks on a user's table share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from diffopt.arguments import one_of, suggestion

from ...readers import columns
from ...readers.names import column_named, columns_named, find_column, possible_names
from ...readers.numerals import are_blank, as_text
from ...readers.tables import read_table
from ...readers.values import category_indices, numbers, with_one_spelling
from .constraints import SplitConstraints, merge_groups
from .copies import checksums_of_rows
from .grouping import STEMS, has_stems, identifies_rows, likely_person, likely_time, members_of, stems_of
from .leaks import refuse_leaks
from .reading import read_once
from .splitting import Split, split_with_copies
from .task_data import Schema, Splits, TaskData

Names = list[str | int] | str | int | None
_without_leaks: set[object] = set()  # The tables that were measured in this process. Other folds need not be.


@dataclass(eq=False, kw_only=True)
class TableData(TaskData):
    """Data that may come from a table. Each setting overrules a guess about it.

    A column is given by its name, or by its number in the file from 1.

    Args:
        encoding: The file's text encoding, such as "utf-8" or "cp1252".
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark, "." or ",". The other one may then group thousands.
        header: Whether the first row holds names.
        sheet: A workbook's sheet, if several hold a table.
        ignore: Columns to leave out, as a list or as a,b,c.
        categories: Columns that hold categories, even where they look like numbers.
        missing_target: Whether to "refuse" or to "drop" rows that have no target.
        carry: Columns that `predict` copies to its output, such as an identifier. "line" is the line number. They are
            not used as features.
        group: Columns whose rows stay on one side of the split, and which are no features. "auto" takes a column that
            numbers people, and asks if another repeating column leaks. None takes none, and asks nothing.
        time: The column whose latest rows are the test set. "auto" takes dates by which the rows are sorted, and asks
            if another sorted column leaks. None takes none, and asks nothing.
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
    group: Names = "auto"
    time: str | int | None = "auto"

    _unsplit = cast(tuple[pd.DataFrame, np.ndarray, bool] | None, None)  # What `features_in` leaves for `_examine`.

    def _table_options(self, verbatim: Sequence[str] = ()) -> dict[str, Any]:
        """Return the settings as keyword arguments for a reader of tables."""
        named = verbatim, self.ignore, self.carry, self.group, self.time
        options = {name: getattr(self, name) for name in ("header", "encoding", "separator", "decimal", "sheet")}
        expected = [each["name"] for each in (self.stored_schema or {}).get("columns", ())]
        as_written = [name for each in named if each != "auto" for name in possible_names(each)]
        return options | {"expected": expected, "verbatim": as_written}

    def read_table(self, path: str | Path, verbatim: Sequence[str] = ()) -> pd.DataFrame:
        """Read a table with this data's settings, and report what was guessed about it.

        The file is parsed only once in a process, unless it changes.

        Args:
            path: The file.
            verbatim: Columns to keep as text. Ignored and carried columns are always kept so.

        Returns:
            The table, indexed by line number.
        """
        table = read_once(read_table, Path(path), **self._table_options(verbatim)).copy()
        self.report.assumed = list(table.attrs["assumed"])
        return table

    def _column_for(self, table: pd.DataFrame, given: str | int | None, stored: str | None) -> str | None:
        """Return the column that a setting names, or else the one that the model was trained on.

        The model's column also wins over a number, since that counted the training file's columns.
        """
        if stored and (given is None or (str(given).isdecimal() and find_column(table, stored))):
            given = stored
        return None if given is None else column_named(table, given, self.origin)

    def _target_column(
        self, table: pd.DataFrame, given: str | int | None, stored: str | None, taken: Sequence[str] = ()
    ) -> str:
        """Return the target's column: by default the last that is not ignored, `taken` or a model's feature."""
        features = [find_column(table, each["name"]) for each in (self.stored_schema or {}).get("columns", ())]
        unused = {*taken, *features, *self._columns_named_by(table, self.ignore, self.carry, self.group)}
        others = [name for name in table if name not in unused]
        if not (found := self._column_for(table, given, stored) or (others and others[-1])):
            raise ValueError(f"{self.origin} has no column left for the target")
        return str(found)

    def _encode_classes(self, column: pd.Series) -> tuple[np.ndarray, pd.Index]:
        """Encode a column as integers, and return those with the sorted class names that they index."""
        places, values = pd.factorize(as_text(column) if self.stored_schema else with_one_spelling(column), sort=True)
        return places, values

    def _match_to_model(self, kind: str, found: list[str]) -> tuple[list[str], Tensor]:
        """Return the model's classes or labels, and the index among them of each one that was found."""
        known: list[str] = found if self.stored_schema is None else self.stored_schema[kind]
        positions = category_indices(found, known)
        if -1 in positions:
            unknown = found[positions.index(-1)]
            raise ValueError(
                f"{self.origin} has {unknown}, which is not among the model's {kind}. {suggestion(unknown, known)}"
            )
        return known, torch.tensor(positions)

    def _rows_with_targets(self, table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
        """Return the rows that have a value in these columns. The others are refused or dropped."""
        is_missing = np.all([are_blank(table[name]) for name in names], axis=0)
        if not is_missing.any():
            return table
        if one_of("missing_target", self.missing_target, ("refuse", "drop")) == "refuse" or is_missing.all():
            is_guessed = getattr(self, "target", "") is None
            raise ValueError(
                f"{self.origin}, line {table.index[is_missing][0]}: the target, in "
                f"{', '.join(names)}, is missing. {'If another column is the target, set data.target. ' * is_guessed}"
                "To leave such rows out, set data.missing_target to drop."
            )
        self.report.assumed.append(f"{is_missing.sum()} rows without a target are left out (data.missing_target)")
        return table[~is_missing]

    def features_in(self, table: pd.DataFrame, examples: pd.Series | None = None, classes: int = 0) -> pd.DataFrame:
        """Choose and parse a table's feature columns, and make the split respect its identifiers and dates.

        Args:
            table: The table from `read_table`, without the target.
            examples: If several rows make one example, the categorical column that names each row's example.
            classes: Number of classes, if the target holds their indices. The folds are then stratified.

        Returns:
            The features, for `split_table`.
        """
        whole = table if examples is None else _with_column(table, examples.astype(str))
        codes = np.arange(len(table)) if examples is None else examples.cat.codes.to_numpy(int)
        unused, groups = self._columns_named_by(whole, self.ignore, self.carry), self._constrain_split(whole, codes)
        if self.stored_schema is not None:  # A trained model's encoding finds its columns, and reads their text itself.
            return table
        categories = columns_named(table, self.categories, self.origin)
        parsed = columns.parse_columns(table.drop(columns=[*unused, *groups], errors="ignore"), self.origin, categories)
        for name in [name for name in parsed if self.file and name not in categories and identifies_rows(parsed[name])]:
            self.report.assumed.append(f"{name} only identifies its row, and is no feature (data.categories)")
            del parsed[name]
        self.report.assumed += columns.notes_on_columns(parsed)
        settled = likely_person(table, codes) if self.group is None else groups  # None answers for the people.
        self._unsplit = table.drop(columns=settled, errors="ignore"), codes, classes > 0
        return parsed

    def _constrain_split(self, table: pd.DataFrame, examples: np.ndarray) -> list[str]:
        """Find the groups and times that the split must respect, and return the columns of the groups.

        Public data keeps its published split, so nothing is guessed there. A trained model keeps its groups.
        """
        names = [name + STEMS * has_stems(table[name]) for name in self._columns_named_by(table, self.group)]
        names = likely_person(table, examples) if self.group == "auto" and self.file else names
        if self._stored_split and self._stored_split.groups and self.group is not None:
            names = list(self._stored_split.groups)
        groups, members, times = None, {}, None
        for name in names:
            if not (found := find_column(table, name.removesuffix(STEMS))):
                raise ValueError(f"{self.origin} lacks {name}, the model's groups. To do without, set data.group=null.")
            keys = members_of(stems_of(table[found]) if name.endswith(STEMS) else table[found]).set_axis(examples)
            groups = merge_groups(groups, examples, np.where(keys, pd.factorize(keys)[0], -1))
            members[name] = keys[keys != 0]
        notes = [
            f"the {self.examples} of one {name} stay together, and it is no feature (data.group)" for name in names
        ]
        time = likely_time(table, self.folds + 1) if self.time == "auto" and self.file else None
        for name in self._columns_named_by(table, self.time):
            time = name, numbers(table[name], self.origin, missing_allowed=False).values
        if time:  # An example has its earliest time. In sorted rows, a missing date takes its neighbour's.
            times = torch.tensor(pd.factorize(pd.Series(time[1]).ffill().bfill().groupby(examples).min(), sort=True)[0])
            notes.append(f"the latest {self.examples} by {time[0]} are held out (data.time)")
        self.report.constraints = SplitConstraints(groups, times, None, members)
        self.report.assumed += notes * (self._role == "train")
        return [name.removesuffix(STEMS) for name in names]

    def split_table(self, table: pd.DataFrame, targets: Tensor) -> Splits:
        self._examine(table, targets)
        return super().split_table(table, targets)

    def _examine(self, features: pd.DataFrame, targets: Tensor) -> None:
        """Stratify the split of a user's new table by its classes, and ask if one of its columns leaks."""
        unsplit, self._unsplit = self._unsplit, None
        if unsplit is None or self.file is None:
            return
        table, examples, has_classes = unsplit
        found = self.report.constraints = replace(self.report.constraints, classes=targets if has_classes else None)
        asked = ["group"] * (self.group == "auto") + ["time"] * (self.time == "auto" and found.times is None)
        key = self.fingerprint, repr((list(features), list(table), asked, self.time, has_classes))
        if self.looks_for_leaks and asked and key not in _without_leaks:
            whole = torch.arange(examples.max() + 1) if found.groups is None else found.groups
            refuse_leaks(self.origin, table, features, targets, replace(found, groups=whole).of_rows(examples), asked)
            _without_leaks.add(key)

    def _columns_named_by(self, table: pd.DataFrame, *settings: Names) -> list[str]:
        """Return the table's columns that these settings name."""
        settings = tuple(each for each in settings if each not in ("auto", None))
        if self.stored_schema is not None:  # A later file need not have them.
            found = (find_column(table, name) for each in settings for name in possible_names(each))
            return [name for name in found if name]
        named = (name for each in settings for name in columns_named(_with_lines(table), each, self.origin))
        return [name for name in named if name in table]

    def _split_lists(
        self, features: pd.DataFrame, targets: np.ndarray, examples: np.ndarray
    ) -> tuple[Split, columns.Encoding, Tensor]:
        """Split examples that span several rows, such as queries.

        Returns:
            The split, an encoding that is fitted on the training rows, and the (rows, features) encoded table.
        """
        self._examine(features, torch.tensor(targets))
        stored = (self.stored_schema or {}).get("columns")
        keys = np.zeros(examples.max() + 1, np.int64)
        rows = checksums_of_rows(
            [*columns.columns_for_deduplication(features, stored, self.origin), pd.Series(targets)]
        )
        np.add.at(keys, examples, rows)
        found = split_with_copies(self._plan, keys)
        training = torch.from_numpy(np.flatnonzero(np.isin(examples, found.rows[0])))
        encoding = stored or columns.fit_encoding(features, training, self.origin)
        return found, encoding, columns.encode(features, encoding, self.origin, warn=self._role != "train")

    def _refuse_group_and_time(self) -> None:
        """Refuse `group` and `time` for data that is not a table, where they would have no effect."""
        if self.group not in ("auto", None) or self.time not in ("auto", None):
            raise ValueError(f"data.group and data.time name columns of a table, but {self.origin} is not one")

    def _encoded_inputs(self, table: pd.DataFrame, schema: Schema, origin: Path) -> Tensor:
        """Encode the rows to predict. If empty rows lie between them, their line numbers are carried."""
        names = self.carry or ("line" if (np.diff(table.index) > 1).any() else None)
        lines = _with_lines(table)
        self.report.carried = lines[columns_named(lines, names, origin)].apply(as_text) if names else None
        columns.refuse_unusable(table, schema["columns"], origin)
        return columns.encode(table, schema["columns"], origin)


def _with_column(table: pd.DataFrame, column: pd.Series) -> pd.DataFrame:
    wider = pd.concat([table, column], axis=1)
    wider.attrs = table.attrs
    return wider


def _with_lines(table: pd.DataFrame) -> pd.DataFrame:
    return table if "line" in table else _with_column(table, table.index.to_series(name="line"))
