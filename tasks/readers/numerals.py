"""Numbers as spreadsheets spell them."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from diffopt.arguments import one_of

from .cells import TEXT, by_column

MISSING = ("", "?", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_GROUPED = r"[1-9][0-9]{{0,2}}(?:[{0} '][0-9]{{3}})+"
_WITH_POINT = rf"[-+]?(?:(?:[0-9]+|{_GROUPED.format(',')})(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
_WITH_COMMA = rf"[-+]?(?:(?:[0-9]+|{_GROUPED.format('.')})(?:,[0-9]*)?|,[0-9]+){_EXPONENT}"
_PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_UNITS = "[$€£¥₹%]"
_TYPOGRAPHY = {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "}


def _tidy(cells: pd.Series) -> pd.Series:
    for sign, usual in _TYPOGRAPHY.items():
        cells = cells.str.replace(sign, usual, regex=False)
    return cells


def without_units(cells: pd.Series) -> pd.Series:
    """Drop a currency or percent sign, and read an accountant's brackets or trailing minus as a minus."""
    bare = _tidy(cells).str.replace(r"^\((.*[0-9].*)\)$", r"-\1", regex=True)
    bare = bare.str.replace(r"^(.*[0-9])-$", r"-\1", regex=True)
    return bare.str.replace(rf"^([-+]?){_UNITS} ?| ?{_UNITS}$", r"\1", regex=True)


def are_numerals(cells: pd.Series, with_units: bool = False) -> pd.Series:
    cells = cells.astype(TEXT)
    return (
        (without_units(cells) if with_units else _tidy(cells))
        .str.fullmatch(f"(?:{_WITH_POINT}|{_WITH_COMMA})")
        .astype(bool)
    )


def plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """The cells in float64, with NaN for the empty ones, or None if one is not in Python's spelling."""
    text = pa.array(cells.astype(TEXT))
    if compute.any(is_empty := compute.equal(text, "")).as_py():
        text = compute.if_else(is_empty, None, text)
    try:
        return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def with_plain_numerals(
    path: object, table: pd.DataFrame, separator: str | None, decimal: str | None, assumed: list[str]
) -> pd.DataFrame:
    """Respell decimal commas and grouped thousands. One convention must hold in the whole table."""
    if decimal is None:
        decimal = _likely_decimal_mark(path, table, separator, assumed)
        if decimal is None:
            return table
    pattern, grouping = (
        (_WITH_COMMA, "[. ']") if one_of("data.decimal", decimal, (".", ",")) == "," else (_WITH_POINT, "[, ']")
    )

    def respelled(cells: pd.Series) -> pd.Series:
        tidy = _tidy(cells)
        fits = tidy.str.fullmatch(pattern)
        misfits = cells[~fits & are_numerals(cells)]
        if len(misfits):
            raise ValueError(
                f"{path}, line {misfits.index[0]}: {misfits.iloc[0]} does not have the decimal mark {decimal!r}"
            )
        return cells.mask(fits, tidy.str.replace(grouping, "", regex=True).str.replace(",", ".", regex=False))

    return pd.DataFrame({name: respelled(column) for name, column in table.items()})


def _likely_decimal_mark(path: object, table: pd.DataFrame, separator: str | None, assumed: list[str]) -> str | None:
    """None if every number is in Python's spelling already."""
    is_plain = by_column(lambda column: plain_numbers(column) is not None, table)
    others = [column for name, column in table.items() if not is_plain[name]]
    if not any(are_numerals(column[~column.str.fullmatch(_PLAIN)].drop_duplicates()).any() for column in others):
        pointed = [
            column[column.str.fullmatch(_PLAIN) & column.str.contains(".", regex=False)]
            for _, column in table.head(1000).items()
        ]
        if (
            separator == ";"
            and any(map(len, pointed))
            and all(cells.str.fullmatch(_WITH_COMMA).all() for cells in pointed)
        ):
            example = next(cells.iloc[0] for cells in pointed if len(cells))
            assumed.append(f"the point in {example} marks decimals, though it may group thousands (data.decimal)")
            warnings.warn(f"{path}: it is assumed that {assumed[-1]}", stacklevel=1)
        return None

    cells = pd.concat([column for _, column in table.items()])
    tidy = _tidy(cells)
    with_point, with_comma = tidy.str.fullmatch(_WITH_POINT), tidy.str.fullmatch(_WITH_COMMA)
    only_point, only_comma = cells[with_point & ~with_comma], cells[with_comma & ~with_point]
    if len(only_point) and len(only_comma):
        odd, usual = sorted((only_point, only_comma), key=len)
        raise ValueError(
            f"{path}, line {odd.index[0]}: {odd.iloc[0]} has another decimal mark than {usual.iloc[0]}; use one"
        )
    unclear = cells[with_point & with_comma & tidy.str.contains(",", regex=False)]
    if len(unclear) and not len(only_point) and not len(only_comma) and separator != ";":
        raise ValueError(
            f"{path}, line {unclear.index[0]}: the comma in {unclear.iloc[0]} may mark decimals or thousands; "
            "set data.decimal to the decimal mark"
        )
    decimal = "," if len(only_comma) or (len(unclear) and not len(only_point)) else "."
    assumed.append(f"the decimal mark is {decimal!r} (data.decimal)")
    return decimal
