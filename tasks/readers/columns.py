"""Encode a table's columns as features. The encoding is fitted on the training rows and stored in the schema."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .names import column_named
from .numerals import MISSING, are_blank, as_text, offset_of
from .values import category_indices, is_numeric, normalised_category, numbers, with_one_spelling

Encoding = list[dict[str, Any]]
"""One dictionary for each column, with its `name` and the following keys.

A numeric column has `fill`, the value for missing numbers. It may have `form` (see `Numbers`), an `offset` to subtract,
and `was_blank` if the training rows had no value in it.

A categorical column has `categories`. It has `has_others` if unseen categories are expected. It then has `in_keys` too,
which adds its text to `row_keys`, because rows that differ in this column can have the same features.

A column of either kind has `blanks`, their share of the training rows, if there were any.
"""

_LEAST_CHANCE_OF_BLANKS = 1e-4  # Rows that are all blank by chance, at the training rows' rate, are no fault.
_MAX_CATEGORIES = 100


def parse_columns(table: pd.DataFrame, origin: object, categories: Collection[str] = ()) -> pd.DataFrame:
    """Parse the numeric columns and unify the spelling of the others. `attrs["forms"]` records amounts and dates."""
    columns = {
        name: numbers(column, origin)
        if name not in categories and is_numeric(column)
        else (with_one_spelling(column), "plain")
        for name, column in table.items()
    }
    parsed = pd.DataFrame({name: values for name, (values, _) in columns.items()}, table.index, copy=False)
    parsed.attrs = {"forms": {name: form for name, (_, form) in columns.items() if form != "plain"}}
    return parsed


def _is_identifier(column: pd.Series) -> bool:
    """Return whether a column looks like an identifier: it never repeats, and is text or has a name ending in "id"."""
    looks_like_a_key = column.dtype != float or re.search(r"(?i)(\b|_)id$", column.name)
    return bool(looks_like_a_key and len(column) > 10 and column.is_unique)


def columns_for_deduplication(table: pd.DataFrame, encoding: Encoding | None, origin: object) -> list[pd.Series]:
    """Return the feature columns to compare to find duplicate rows. Identifiers are left out, as copies may differ."""
    names = table.columns if encoding is None else [column_named(table, each["name"], origin) for each in encoding]
    columns = [table[name].astype(float) if table[name].dtype.kind in "iuf" else table[name] for name in names]
    return [column for column in columns if not _is_identifier(column)] or columns


def notes_on_columns(parsed: pd.DataFrame) -> list[str]:
    """Return notes for the user on columns from `parse_columns` that may not be used as they expect."""
    remarks = [
        f"{name} holds {form}, which count as numbers (data.categories)" for name, form in parsed.attrs["forms"].items()
    ]
    for name, column in parsed.items():
        if _is_identifier(column):
            remarks.append(f"{name} is a feature, though it never repeats and may be an identifier (data.ignore)")
        elif column.dtype != float and column.nunique() > _MAX_CATEGORIES:
            remarks.append(f"only the {_MAX_CATEGORIES} commonest values of {name} are told apart (data.ignore)")
    return remarks


def fit_encoding(table: pd.DataFrame, training_rows: Tensor, origin: object) -> Encoding:
    """Fit each column's mean or categories on the training rows of a table from `parse_columns`."""
    if table.shape[1] == 0:
        raise ValueError(f"{origin} has no columns left for features")
    encoding: Encoding = []
    is_training = np.zeros(len(table), bool)
    is_training[training_rows.numpy()] = True
    for name, whole in table.items():
        if whole.dtype == float:
            values = whole.to_numpy()[is_training & ~are_blank(whole)]
            entry = {"name": name, "fill": float(values.mean()) if len(values) else 0.0}
            extras = {
                "offset": offset_of(values),
                "form": table.attrs.get("forms", {}).get(name),
                "was_blank": len(values) == 0,
            }
            encoding.append(entry | {key: value for key, value in extras.items() if value})
        else:
            column = whole[is_training]
            counts = column[column != ""].sort_values().value_counts(sort=False)
            entry = {"name": name, "categories": sorted(counts.nlargest(_MAX_CATEGORIES).index.tolist())}
            has_others = len(counts) > _MAX_CATEGORIES or len(counts) == counts.sum() > 10
            encoding.append(entry | ({"has_others": True, "in_keys": True} if has_others else {}))
        if blanks := float(np.mean(are_blank(whole)[is_training])):
            encoding[-1]["blanks"] = blanks
    return encoding


def encode(table: pd.DataFrame, encoding: Encoding, origin: object, warn: bool = True) -> Tensor:
    """Return (rows, features) in float32, with the columns found by name and the categories one-hot.

    A missing number becomes the training mean, and an unknown category becomes all zeros.
    """
    widths = [len(each["categories"]) if "categories" in each else 1 for each in encoding]
    features = np.zeros((len(table), sum(widths)), np.float32)
    for each, first in zip(encoding, np.cumsum([0, *widths]), strict=False):
        column = table[column_named(table, each["name"], origin)]
        if "categories" not in each:
            values = numbers(column, origin, form=each.get("form", "plain")).values
            features[:, first] = np.where(np.isnan(values), each["fill"], values) - each.get("offset", 0)
            continue
        codes, names = pd.factorize(as_text(column))
        places = np.array(category_indices(list(map(str, names)), list(map(str, each["categories"]))), int)
        rows = np.flatnonzero(places[codes] >= 0)
        features[rows, first + places[codes[rows]]] = 1
        unseen = [str(name) for name, place in zip(names, places, strict=True) if place < 0 and name != ""]
        if warn and unseen and not each.get("has_others"):
            listed = ", ".join(unseen[:5]) + " and more" * (len(unseen) > 5)
            warnings.warn(
                f"{origin}: {column.name} has {listed}, which training never saw. It counts as missing.", stacklevel=1
            )
    return torch.from_numpy(features)


def refuse_unusable(table: pd.DataFrame, encoding: Encoding, origin: object) -> None:
    """Raise if a feature has no value that the model can use, since `encode` would silently replace all of them."""
    for each in encoding:
        column, known = table[column_named(table, each["name"], origin)], each.get("categories")
        if each.get("was_blank") or known == []:
            continue
        if are_blank(column).all() or (known is None and column.isin(MISSING).all()):
            if each.get("blanks", 0) ** len(column) > _LEAST_CHANCE_OF_BLANKS:
                continue
            raise ValueError(
                f"{origin}: the feature {column.name} is blank in every row, unlike in training. Fill it in, or train "
                "without it (data.ignore)."
            )
        if not known or each.get("has_others"):
            continue
        if max(category_indices(values := as_text(column).unique(), known)) < 0:
            raise ValueError(
                f"{origin}: training saw none of the values of {column.name}, such as {next(filter(None, values))}. It "
                f"saw {', '.join(known[:5])}{' and more' * (len(known) > 5)}."
            )


def row_keys(table: pd.DataFrame, encoding: Encoding, features: Tensor, targets: Tensor) -> np.ndarray:
    """Return a checksum of each encoded row. Checkpoints store these, so the formula must not change."""
    columns = [*features.T.numpy(), *targets.reshape(len(targets), -1).float().T.numpy()]
    for name in (column_named(table, each["name"], "") for each in encoding if each.get("in_keys")):
        codes, values = pd.factorize(as_text(table[name]))
        categories = np.array([normalised_category(value).casefold() for value in values], object)
        columns.append(pd.util.hash_array(categories)[codes])
    keys = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns)), copy=False), index=False)
    return np.asarray(keys).view(np.int64)
