"""Label-ranking files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor

from diffopt.arguments import one_of

from .columns import column_named, encode, fit_encoding, numbers, with_numbers
from .orderings import ranks_of_orderings
from .tables import Row, as_table, read_rows, split_text
from .text import read_text

Integers = Literal["ranks", "orderings"]
Labels = int | Sequence[str] | None

_KEBI_TYPES = {"DOUBLE", "NUMERIC", "NOMINAL", "STRING", "INTEGER"}
_RANK_COLUMN = re.compile(r"rank[\W_]+(?:of[\W_]+)?(.+)|rank(\d+)|(.+?)[\W_]+rank|([OL]\d+)", re.IGNORECASE)


class LabelRankings(NamedTuple):
    """Examples, each with a ranking of the same labels.

    Attributes:
        ranks: (rows, labels), 1 for the best, with ties averaged.
        labels: Their names.
        table: The feature columns, indexed by line number.
        assumed: How the file was read, in words.
    """

    ranks: Tensor
    labels: list[str]
    table: pd.DataFrame
    assumed: list[str]

    @property
    def features(self) -> Tensor:
        """(rows, features), with text columns one-hot and missing numbers at their column's mean."""
        return encode(self.table, fit_encoding(self.table, torch.arange(len(self.table)), "the file"), "the file")


def read_label_ranking(path: str | Path, integers: Integers = "ranks", labels: Labels = None) -> LabelRankings:
    """Read features and rankings from any table that `read_table` takes, or from XARFF.

    The rankings are a column of orderings such as `b>c>a`, with ties as `b>a=c` or `b>ac`, or else a column of
    integers for each label. Those columns are known from a first line `rows,features,labels`, or from names such as
    `rank_red`, `red rank` or KEBI's `O1`. A row that ranks only some labels is refused.

    Args:
        path: The file.
        integers: "ranks" if column j is the rank of label j; "orderings" if it is the label in place j.
        labels: The label columns' names, or how many of the last columns they are, where the file does not say.
    """
    path = Path(path)
    one_of("integers", integers, ("ranks", "orderings"))
    table, counted, declared = read_ranking_table(path)
    assumed, labels = list(table.attrs["assumed"]), counted if labels is None else labels
    orderings = [
        name for name, column in table.head(50).items() if column.str.contains(r"[^\s<>=-]\s*>\s*[^=]").mean() > 0.5
    ]
    if labels is None and len(orderings) == 1:
        columns = orderings
        ranks, names = ranks_of_orderings(table[columns[0]], declared, path)
        assumed.append(f"{columns[0]} holds orderings, best first")
    else:
        columns = _label_columns(table, labels, path)
        ranks = _ranks_of_integers(table[columns], integers, path)
        matches = [_RANK_COLUMN.fullmatch(name) for name in columns]
        names = [match[match.lastindex or 0] if match else name for match, name in zip(matches, columns, strict=True)]
        if all(name.startswith("column_") for name in names) or integers == "orderings":
            names = [f"label_{number}" for number in range(1, len(columns) + 1)]
        meaning = "each label's rank, 1 being best" if integers == "ranks" else "the label in each place, best first"
        assumed.append(f"{', '.join(columns)} hold {meaning} (data.integers={integers})")
    if len(columns) == table.shape[1]:
        raise ValueError(f"{path} has rankings but no features")
    return LabelRankings(
        torch.tensor(ranks, dtype=torch.float32), names, with_numbers(table.drop(columns=columns), path), assumed
    )


def read_ranking_table(path: Path) -> tuple[pd.DataFrame, int | None, list[str] | None]:
    """The whole table, with the number of labels if a first line counts them, and their names if XARFF lists them."""
    rows, separator = read_rows(path)
    rows = [(number, cells) for number, cells in rows if any(cells)]
    if any(cells[0].lower().startswith("@attribute") for _, cells in rows[:100]):
        return _read_xarff(path)
    for position, (number, cells) in enumerate(rows[:10]):
        filled, following = [cell for cell in cells if cell], rows[position + 1 :]
        if set(filled) <= _KEBI_TYPES and position > 0:
            return as_table(path, rows[:position] + following, separator, True), None, None
        if (
            len(filled) == 3
            and all(map(str.isdecimal, filled))
            and all(sum(map(bool, c)) < 3 for _, c in rows[:position])
        ):
            count, features, labels = map(int, filled)
            width = sum(map(bool, following[0][1])) if following else 0
            if width > 3 or (width == features + labels and count == len(following)):
                table = as_table(path, following, separator, False)
                if table.shape != (count, features + labels):
                    found = f"{len(table)} rows of {table.shape[1]} follow"
                    raise ValueError(
                        f"{path}, line {number}: it promises {count} rows of {features + labels} values, but {found}"
                    )
                return table, labels, None
    return as_table(path, rows, separator, None), None, None


def _read_xarff(path: Path) -> tuple[pd.DataFrame, None, list[str] | None]:
    text = re.sub(r"(?m)^\s*?%.*$", "", read_text(path))
    attributes = re.findall(r"""(?im)^\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(\w*)\s*(?:\{(.*)\})?""", text)
    start = re.search(r"(?im)^\s*@data\s*?$", text)
    if start is None:
        raise ValueError(f"{path} lists attributes but has no @data line")
    skipped = text.count("\n", 0, start.end())
    rows: list[Row] = split_text(path, "\n" * skipped + text[start.end() :].replace("'", '"').replace("\t", " "))[0]
    listed = [values for _, kind, values in attributes if kind.upper() == "RANKING"]
    header = (skipped + 1, [name.strip("'\"") for name, *_ in attributes])
    return (
        as_table(path, [header, *rows], ",", True),
        None,
        [each.strip() for each in listed[0].split(",")] if listed else None,
    )


def _label_columns(table: pd.DataFrame, labels: Labels, path: Path) -> list[str]:
    if isinstance(labels, int):
        if not 2 <= labels < table.shape[1]:
            raise ValueError(f"{path} has {table.shape[1]} columns, so labels must be from 2 to {table.shape[1] - 1}")
        return list(table.columns[-labels:])
    if isinstance(labels, str):
        labels = labels.split(",")
    named = [name for name in table.columns if _RANK_COLUMN.fullmatch(name)]
    columns = named if labels is None else [column_named(table, name, path) for name in labels]
    if len(set(columns)) < 2:
        raise ValueError(
            f"{path} does not say which columns are the labels. Set data.labels to their names, as in a,b,c, or "
            "to their number if they come last."
        )
    return columns


def _ranks_of_integers(table: pd.DataFrame, integers: Integers, path: Path) -> np.ndarray[Any, Any]:
    values, count = np.stack([numbers(column, path) for _, column in table.items()], 1), table.shape[1]
    for line in table.index[np.isnan(values).any(1)]:
        raise ValueError(f"{path}, line {line}: a rank is missing, and partly ranked rows are not supported")
    least = 0 if values.min() == 0 and values.max() < count else 1
    for line in table.index[((values < least) | (values >= least + count) | (2 * values % 1 != 0)).any(1)]:
        raise ValueError(
            f"{path}, line {line}: the {integers} of {count} labels must be whole numbers from 1 to {count}"
        )
    if integers == "ranks":
        ranks: np.ndarray[Any, Any] = rankdata(values, axis=1)
        return ranks
    for line in table.index[(np.sort(values) != least + np.arange(count)).any(1)]:
        raise ValueError(f"{path}, line {line}: an ordering must name each label once, but one is repeated")
    return values.argsort(1) + 1
