"""Write tables so that users' text stays text."""

from pathlib import Path

import pandas as pd

from .files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. The apostrophe tells it not to."""
    if not (isinstance(value, str) and value.startswith(_FORMULA_STARTS)):
        return value
    return value if value[1:].replace(".", "", 1).isdecimal() else f"'{value}"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, table.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\n"))
