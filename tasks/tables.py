"""Write tables so that users' text stays text."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from .files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula. The apostrophe tells it not to."""
    if not (isinstance(value, str) and value.startswith(_FORMULA_STARTS)):
        return value
    return value if value[1:].replace(".", "", 1).isdecimal() else f"'{value}"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, table.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\n"))


def _cells(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    def shown(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.4g}" if isinstance(value, float) else escape(" ".join(str(value).split()))

    return [[shown(value) for value in row] for row in [table.columns, *table.itertuples(index=False)]]


def as_markdown(table: pd.DataFrame) -> str:
    header, *rows = _cells(table, lambda text: re.sub(r"([\\`*_\[\]<>|&$~!])", r"\\\1", text))
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def as_latex(table: pd.DataFrame) -> str:
    """For the booktabs package."""
    header, *rows = (" & ".join(row) + r" \\" for row in _cells(table, lambda text: text.translate(_LATEX_ESCAPES)))
    columns = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )
