"""From a table's columns to features, by an encoding that is fitted on training rows and stored in the schema."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .names import column_named
from .numerals import as_text, offset_of
from .values import is_numeric, matching, numbers, with_one_spelling

Encoding = list[dict[str, Any]]
"""For each column its `name`, and either its `categories` or the `fill` for missing numbers.

A numeric column may also have the `form` in which it was written, and an `offset` that is taken off it.
"""

_MOST_CATEGORIES = 100


def with_numbers(table: pd.DataFrame, origin: object, categories: Collection[str] = ()) -> pd.DataFrame:
    """The table with its numeric columns parsed, once for all folds. Its `attrs["forms"]` say how they were written."""
    columns = {
        name: numbers(column, origin)
        if name not in categories and is_numeric(column)
        else (with_one_spelling(column), "plain")
        for name, column in table.items()
    }
    parsed = pd.DataFrame({name: values for name, (values, _) in columns.items()}, table.index, copy=False)
    parsed.attrs = {"forms": {name: form for name, (_, form) in columns.items() if form != "plain"}}
    return parsed


def remarks_on(parsed: pd.DataFrame) -> list[str]:
    """What a user should know about how the columns from `with_numbers` will be used."""
    remarks = [
        f"{name} holds {form}, which count as numbers (data.categories)" for name, form in parsed.attrs["forms"].items()
    ]
    for name, column in parsed.items():
        looks_like_a_key = column.dtype != float or re.search(r"(?i)(\b|_)id$", name)
        if looks_like_a_key and len(column) > 10 and column.is_unique:
            remarks.append(f"{name} is a feature, though it never repeats and may be an identifier (data.ignore)")
        elif column.dtype != float and column.nunique() > _MOST_CATEGORIES:
            remarks.append(f"only the {_MOST_CATEGORIES} commonest values of {name} are told apart (data.ignore)")
    return remarks


def fit_encoding(table: pd.DataFrame, training_rows: Tensor, origin: object) -> Encoding:
    """For a table from `with_numbers`."""
    if table.shape[1] == 0:
        raise ValueError(f"{origin} has no columns left for features")
    encoding: Encoding = []
    for name, whole in table.items():
        if whole.dtype == float:
            values = whole.to_numpy()[training_rows.numpy()]
            entry = {"name": name, "fill": 0.0 if np.isnan(values).all() else float(np.nanmean(values))}
            extras = {"offset": offset_of(values), "form": table.attrs.get("forms", {}).get(name)}
            encoding.append(entry | {key: value for key, value in extras.items() if value})
        else:
            column = whole.iloc[training_rows.numpy()]
            counts = column[column != ""].sort_values().value_counts(sort=False)
            entry = {"name": name, "categories": sorted(counts.nlargest(_MOST_CATEGORIES).index.tolist())}
            encoding.append(entry | ({"has_others": True} if len(counts) > _MOST_CATEGORIES else {}))
    return encoding


def encode(table: pd.DataFrame, encoding: Encoding, origin: object, warn: bool = True) -> Tensor:
    """Columns are found by name. A missing number becomes the mean, and an unknown category all zeros."""
    widths = [len(each["categories"]) if "categories" in each else 1 for each in encoding]
    features = np.zeros((len(table), sum(widths)), np.float32)
    for each, first in zip(encoding, np.cumsum([0, *widths]), strict=False):
        column = table[column_named(table, each["name"], origin)]
        if "categories" not in each:
            values = numbers(column, origin, form=each.get("form", "plain")).values
            features[:, first] = np.nan_to_num(values, nan=each["fill"]) - each.get("offset", 0)
            continue
        codes, names = pd.factorize(as_text(column))
        places = np.array(matching([str(name) for name in names], [str(name) for name in each["categories"]]), int)
        rows = np.flatnonzero(places[codes] >= 0)
        features[rows, first + places[codes[rows]]] = 1
        unseen = [str(name) for name, place in zip(names, places, strict=True) if place < 0 and name != ""]
        if warn and unseen and not each.get("has_others"):
            listed = ", ".join(unseen[:5]) + " and more" * (len(unseen) > 5)
            warnings.warn(
                f"{origin}: {column.name} has {listed}, which training never saw. It counts as missing.", stacklevel=1
            )
    return torch.from_numpy(features)
