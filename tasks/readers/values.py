"""What a column of text holds: numbers, amounts with a unit, dates, or the names of categories."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from .numerals import MISSING, TEXT, are_blank, are_numerals, as_floats, as_text, proved_mark, without_units

_ISO_DATE = r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}.*)?"
_OTHER_DATE = r"[0-9]{1,2}[./-][0-9]{1,2}[./-][0-9]{4}(?: [0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)?"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_WORDED_DATE = f"(?:[0-9]{{1,2}}[ -]{_MONTH}[ -]|{_MONTH} [0-9]{{1,2}}, )[0-9]{{4}}"
_DATE = f"(?:{_ISO_DATE}|{_OTHER_DATE}|{_WORDED_DATE})"
_SAMPLED = 2000
_AS_CATEGORY = "If it holds categories, list it in data.categories; to leave it out, in data.ignore."


class Numbers(NamedTuple):
    """A column in float64, with NaN where it is empty.

    `form` is "plain", "amounts" (money, or percent as shares), or for dates, which become seconds since 1970, "dates",
    "day-first dates" or "month-first dates".
    """

    values: np.ndarray
    form: str


def _sample(column: pd.Series) -> pd.Series:
    given = column[~column.isin(MISSING)].astype(TEXT)
    return given.iloc[:: max(1, len(given) // _SAMPLED)]


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "biuf":
        return False
    given = _sample(column)
    return bool(2 * given.str.fullmatch(_DATE).sum() > len(given)) or _are_months(given)


def _are_months(cells: pd.Series) -> bool:
    """All must be, since seasons such as 2011-12 look the same."""
    return len(cells) > 0 and bool(cells.str.fullmatch("(19|20)[0-9]{2}-(0[1-9]|1[0-2])").all())


def is_numeric(column: pd.Series) -> bool:
    """Whether most of its values are numbers. `numbers` then refuses the rest, rather than one typo making it text."""
    if column.dtype.kind in "biuf" or column.dtype == "category":
        return bool(column.dtype != "category")
    given = _sample(column)
    return bool(
        2 * (are_numerals(given, with_units=True) | given.str.fullmatch(_DATE)).sum() >= len(given)
    ) or _are_months(given)


def numbers(column: pd.Series, origin: object, missing_allowed: bool = True, form: str = "plain") -> Numbers:
    """`form` is what the training file had, which decides dates that could be read both ways."""
    if column.dtype.kind in "biuf":
        found, is_empty = Numbers(column.to_numpy(float), "plain"), are_blank(column)
    else:
        cells = as_text(column)
        is_empty = cells.isin(MISSING).to_numpy(bool)
        found = _parsed(cells.mask(is_empty, ""), column.attrs, origin, form)
    wrong = np.flatnonzero(~(np.abs(found.values) < np.finfo(np.float32).max) & ~(is_empty & missing_allowed))
    if len(wrong):
        cell = "missing" if is_empty[wrong[0]] else f"'{column.iloc[wrong[0]]}'. {_AS_CATEGORY * missing_allowed}"
        raise ValueError(
            f"{origin}, line {column.index[wrong[0]]}: {column.name} must be a finite number, but is {cell}"
        )
    return found


def _parsed(cells: pd.Series, about: dict[str, str | None], origin: object, form: str) -> Numbers:
    given = _sample(cells)
    if 2 * given.str.fullmatch(_ISO_DATE).sum() > len(given) or _are_months(given):
        return Numbers(_seconds(cells, "ISO8601"), "dates")
    if 2 * given.str.fullmatch(_WORDED_DATE).sum() > len(given):
        return Numbers(_seconds(cells, "mixed"), "dates")
    if 2 * given.str.fullmatch(_OTHER_DATE).sum() > len(given):
        return _local_dates(cells, origin, form)
    bare = without_units(cells)
    values = as_floats(bare, origin, proved_mark(bare) or about.get("decimal"), about.get("separator"))
    shares = np.where(cells.str.endswith("%").to_numpy(bool), 100, 1)
    return Numbers(values / shares, "plain" if bare.equals(cells) else "amounts")


def _seconds(cells: pd.Series, pattern: str) -> np.ndarray:
    times = pd.to_datetime(cells.astype(object), format=pattern, errors="coerce", utc=True)
    return np.asarray((times - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)


def _local_dates(cells: pd.Series, origin: object, form: str) -> Numbers:
    readings = [
        Numbers(
            _seconds(cells.str.replace(r"^([0-9]+)[./-]([0-9]+)[./-]([0-9]{4})", order, regex=True), "ISO8601"), name
        )
        for name, order in (("day-first dates", r"\3-\2-\1"), ("month-first dates", r"\3-\1-\2"))
    ]
    fewest = min(np.isnan(each.values).sum() for each in readings)
    readings = [each for each in readings if np.isnan(each.values).sum() == fewest]
    if cells.str.contains(".", regex=False).any():  # Dates with points have the day first wherever they are written.
        return readings[0]
    readings = [each for each in readings if each.form == form] or readings
    if len(readings) > 1 and not np.array_equal(readings[0].values, readings[1].values, equal_nan=True):
        line = cells.index[(readings[0].values != readings[1].values) & ~np.isnan(readings[0].values)][0]
        raise ValueError(
            f"{origin}, line {line}: the date {cells[line]} may have its day or its month first. Write {cells.name} as "
            f"2024-12-31. {_AS_CATEGORY}"
        )
    return readings[0]


def meaning_of(name: str) -> str:
    """Spellings of one category share this: 1, 1.0 and 01 do, True and TRUE, and any kinds of space."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    if name.lower() in ("true", "false"):
        return name.lower()
    try:
        return repr(float(name)) if len(name) < 16 and "e" not in name.lower() and "_" not in name else name
    except ValueError:
        return name


def with_one_spelling(column: pd.Series) -> pd.Series:
    """As text, with each category in its commonest spelling. Case counts only in a column of codes such as a and A."""
    column, usual = as_text(column), dict[str, str]()
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    fold = str.casefold if counts.index.str.len().max() > 2 else str
    spellings = [usual.setdefault(fold(meaning_of(name)), name) for name in counts.index]
    return column if len(usual) == len(counts) else column.map(pd.Series(spellings, counts.index)).astype(TEXT)


def matching(names: Collection[str], known: list[str]) -> list[int]:
    """Each name's position among the known ones, or -1. Failing its own spelling, one of the same meaning will do."""
    exact = {name: place for place, name in enumerate(known)}
    loose = {meaning_of(name).casefold(): place for place, name in enumerate(known)}
    return [exact.get(name, loose.get(meaning_of(name).casefold(), -1)) for name in names]
