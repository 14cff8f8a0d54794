"""How a setting names a table's columns."""

import unicodedata
from collections.abc import Sequence

import pandas as pd

from diffopt.arguments import suggestion

Name = str | int
Names = Sequence[Name] | Name | None


def key_of(name: object) -> str:
    """Spellings of one name share this, whatever their case, spaces and form of accents."""
    return "".join(unicodedata.normalize("NFC", str(name)).lower().split())


def find_column(table: pd.DataFrame, name: Name) -> str | None:
    """The column of this name or, failing that, of this number. Numbers count the file's own columns from 1."""
    if name in table.columns:
        return str(name)
    known = {key_of(each): each for each in table.columns}
    in_file = table.attrs["file_columns"].split("\n") if "file_columns" in table.attrs else table.columns
    numbered = {str(number): each for number, each in enumerate(in_file, 1) if each in table.columns}
    found: str | None = (numbered | known).get(key_of(name))
    return found


def column_named(table: pd.DataFrame, name: Name, origin: object) -> str:
    found = find_column(table, name)
    if found is None:
        raise ValueError(f"{origin} has no column {name}. {suggestion(str(name), list(table.columns))}")
    return found


def possible_names(names: Names) -> list[str]:
    """All that a setting may name. In a,b,c a comma may separate two names, or be part of one."""
    if not isinstance(names, str):
        return [] if names is None else [str(names)] if isinstance(names, int) else list(map(str, names))
    pieces = names.split(",")
    return [",".join(pieces[start:end]) for start in range(len(pieces)) for end in range(len(pieces), start, -1)]


def columns_named(table: pd.DataFrame, names: Names, origin: object) -> list[str]:
    """From a list, or from a,b,c, where the longest name that the table has is taken first."""
    if not isinstance(names, str):
        return [column_named(table, name, origin) for name in possible_names(names)]
    found, pieces = [], names.split(",")
    while pieces:
        end = next((end for end in range(len(pieces), 1, -1) if find_column(table, ",".join(pieces[:end]))), 1)
        found.append(column_named(table, ",".join(pieces[:end]).strip(), origin))
        pieces = pieces[end:]
    return found
