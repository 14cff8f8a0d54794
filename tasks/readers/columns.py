"""From a table's columns to features, by an encoding that is fitted on training rows and stored in the schema."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from diffopt.arguments import suggestion

# For each column: {"name": ..., "fill": the mean} if it is numeric, or {"name": ..., "categories": [...]}.
Encoding = list[dict[str, Any]]

_MOST_CATEGORIES = 100


def column_named(table: pd.DataFrame, name: str, origin: object) -> str:
    """The table's own spelling of a name, which may differ in case and spaces."""
    known: dict[str, str] = {"".join(each.lower().split()): each for each in table.columns}
    found = known.get("".join(str(name).lower().split()))
    if found is None:
        raise ValueError(f"{origin} has no column {name}. {suggestion(str(name), list(table.columns))}")
    return found


def is_numeric(column: pd.Series) -> bool:
    """Whether most of its values are numbers. `numbers` then refuses the rest, rather than one typo making it text."""
    if column.dtype == float:
        return True
    given = column[column != ""]
    return bool(2 * pd.to_numeric(given, errors="coerce").notna().sum() >= len(given))


def numbers(column: pd.Series, origin: object, missing_allowed: bool = True) -> np.ndarray[Any, Any]:
    """The column in float64, with NaN where it is empty."""
    if column.dtype == float and missing_allowed:
        return np.array(column)
    values = pd.to_numeric(column, errors="coerce").astype(float)
    wrong = ~(values.abs() < np.finfo(np.float32).max) & ((column != "") | (not missing_allowed))
    for line, cell in column[wrong].items():
        raise ValueError(
            f"{origin}, line {line}: {column.name} must be a finite number, but is {repr(cell) if cell else 'missing'}"
        )
    return np.array(values)


def with_numbers(table: pd.DataFrame, origin: object) -> pd.DataFrame:
    """The table with its numeric columns parsed, once for all folds."""
    return pd.DataFrame({name: numbers(c, origin) if is_numeric(c) else c for name, c in table.items()}, table.index)


def fit_encoding(table: pd.DataFrame, training_rows: Tensor, origin: object) -> Encoding:
    """For a table from `with_numbers`."""
    if table.shape[1] == 0:
        raise ValueError(f"{origin} has no columns left for features")
    encoding: Encoding = []
    for name, column in table.iloc[training_rows.numpy()].items():
        if column.dtype == float:
            values = numbers(column, origin)
            encoding.append({"name": name, "fill": 0.0 if np.isnan(values).all() else float(np.nanmean(values))})
        else:
            commonest = column[column != ""].sort_values().value_counts(sort=False).nlargest(_MOST_CATEGORIES)
            encoding.append({"name": name, "categories": sorted(commonest.index)})
    return encoding


def encode(table: pd.DataFrame, encoding: Encoding, origin: object) -> Tensor:
    """Columns are found by name. A missing number becomes the mean, and an unknown category all zeros."""
    blocks = []
    for each in encoding:
        column = table[column_named(table, each["name"], origin)]
        if "categories" in each:
            blocks.append(column.to_numpy(object)[:, None] == np.array(each["categories"], object))
        else:
            blocks.append(np.nan_to_num(numbers(column, origin), nan=each["fill"])[:, None])
    return torch.from_numpy(np.concatenate(blocks, 1, dtype=np.float32))
