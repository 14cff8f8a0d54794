"""Format a study's summary as a LaTeX table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ..analysis.summary import ranks_by_dataset
from .bibliography import Citations

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_LEGEND = """\
% Needs booktabs. Each cell is the mean test score and its 95% interval; these hold for all methods at once.
% The best mean is bold, and methods that are not shown to be worse are underlined.
% An italic score is not like for like, since some of its runs failed or its method was given more."""


def _escaped(text: object) -> str:
    return " ".join(str(text).split()).translate(_ESCAPES)


def _cell(row: Any, digits: int) -> str:
    if row.verdict == "failed":
        return "--"
    mean = f"{row.mean:.{digits}f}"
    mean = {"best": rf"\mathbf{{{mean}}}", "worse": mean}.get(row.verdict, rf"\underline{{{mean}}}")
    mean = rf"\mathit{{{row.mean:.{digits}f}}}" if row.verdict in ("unreliable", "privileged") else mean
    interval = (
        "" if math.isnan(row.low) else rf"_{{-{row.mean - row.low:.{digits}f}}}^{{+{row.high - row.mean:.{digits}f}}}"
    )
    return f"${mean}{interval}$"


def _cited(name: str, keys: Mapping[str, Sequence[str]]) -> str:
    return _escaped(name) + (rf"~\cite{{{','.join(keys[name])}}}" if keys.get(name) else "")


def as_latex(summary: pd.DataFrame, citations: Citations | None = None, ranks: pd.Series | None = None) -> str:
    """Return a table with a row for each method and a column for each data set.

    Args:
        summary: The verdicts.
        citations: The keys to cite beside each name. By default nothing is cited.
        ranks: Each method's average rank, in the rows' order. By default over the data sets that all methods share.
    """
    citations, largest = citations or Citations({}, {}, ""), summary["mean"].abs().max()
    digits = max(0, 3 - math.ceil(math.log10(largest))) if largest > 0 else 3
    cells = summary.assign(cell=[_cell(row, digits) for row in summary.itertuples()])
    table = cells.pivot(index="method", columns="dataset", values="cell").fillna("--")
    table = table.loc[summary["method"].unique(), summary["dataset"].unique()]
    legend = [_LEGEND, *["% The citations are in references.bib."] * bool(citations.bibtex)]
    shown = None
    if ranks is not None:
        shown = ranks.map("{:.2f}".format)
        is_partial = summary["method"].value_counts().reindex(ranks.index) < summary["dataset"].nunique()
        if is_partial.any():
            shown = shown.mask(is_partial, "(" + shown + ")")
            legend.append("% A rank in brackets is over only some of the data sets.")
    elif len(shared := ranks_by_dataset(summary)) > 1:
        average = shared.mean().reindex(table.index).sort_values()  # A privileged method has no rank, and comes last.
        shown = average.map("{:.2f}".format, na_action="ignore").fillna("--")
    if shown is not None:
        table = table.loc[shown.index]
        table.insert(table.shape[1], "Average rank", shown, allow_duplicates=True)
    header = " & ".join(["Method", *(_cited(name, citations.datasets) for name in table.columns)])
    rows = [" & ".join([_cited(method, citations.methods), *row]) + r" \\[2pt]" for method, row in table.iterrows()]
    lines = [rf"\begin{{tabular}}{{l{'c' * table.shape[1]}}}", r"\toprule", header + r" \\", r"\midrule", *rows]
    return "\n".join([*legend, *lines, r"\bottomrule", r"\end{tabular}", ""])
