"""Numbers as spreadsheets spell them."""

import re
from pathlib import Path

import pandas as pd

MISSING = ("", "?", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_GROUPED = r"[1-9][0-9]{{0,2}}(?:[{0} '][0-9]{{3}})+"
_WITH_POINT = rf"[-+]?(?:(?:[0-9]+|{_GROUPED.format(',')})(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}"
_WITH_COMMA = rf"[-+]?(?:(?:[0-9]+|{_GROUPED.format('.')})(?:,[0-9]*)?|,[0-9]+){_EXPONENT}"
_PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_NUMERAL = re.compile(f"{_WITH_POINT}|{_WITH_COMMA}")
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "})


def is_numeral(cell: str) -> bool:
    return _NUMERAL.fullmatch(cell.translate(_TYPOGRAPHY)) is not None


def with_plain_numerals(path: Path, table: pd.DataFrame, separator: str | None) -> pd.DataFrame:
    """Respell decimal commas and grouped thousands. One convention must hold in the whole table."""
    cells = table.stack()
    plain = cells.str.fullmatch(_PLAIN)
    if not any(map(is_numeral, cells[~plain].unique())):
        return table
    tidy = cells.map(lambda cell: cell.translate(_TYPOGRAPHY))
    with_point, with_comma = tidy.str.fullmatch(_WITH_POINT), tidy.str.fullmatch(_WITH_COMMA)
    only_point, only_comma = cells[with_point & ~with_comma], cells[with_comma & ~with_point]
    if len(only_point) and len(only_comma):
        odd, usual = sorted((only_point, only_comma), key=len)
        raise ValueError(
            f"{path}, line {odd.index[0][0]}: {odd.iloc[0]} has another decimal mark than {usual.iloc[0]}; use one"
        )
    unclear = cells[with_point & with_comma & tidy.str.contains(",")]
    if len(unclear) and not len(only_point) and not len(only_comma) and separator != ";":
        raise ValueError(
            f"{path}, line {unclear.index[0][0]}: the comma in {unclear.iloc[0]} may mark decimals or thousands; "
            "save the numbers with a decimal point and without grouping"
        )
    if len(only_comma) or (len(unclear) and not len(only_point)):
        respelled = cells.mask(with_comma, tidy.str.replace("[. ']", "", regex=True).str.replace(",", "."))
    else:
        respelled = cells.mask(with_point, tidy.str.replace("[, ']", "", regex=True))
    return respelled.unstack()[table.columns]
