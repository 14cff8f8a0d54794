"""The README's headline figures, read from the published studies and from the measurements of speed."""

from . import contests, performance
from .pages import DOCS, replace_section
from .stored import mean

_TEMPLATE = """\
- **Fast and exact operators.** Sorting, top-k, paths and trees are tested against brute force and other libraries. On
  two CPU cores, `EntropicOT` ranks {ott} times faster than the library OTT (forward only), and the CRF loss is {crf}
  times faster than pytorch-crf's.
- **Learning from example answers.** This is where a solver helps most. From generated maps and their paths alone, it
  learns costs whose path is optimal on {paths:.0%} of new maps. A network that classifies each cell as on or off the
  path gets {cells:.0%}. A plain method that we built for this one problem is not shown to be worse.
- **A comparison that you can trust.** Every method gets the same tuning budget, beside the strongest plain methods
  that we could write. In {not_won} contests in our results no solver is shown to beat those, as in pruning, kNN,
  ranking and decisions. So one study on your data can save you from building on a solver that you do not need."""


def _times_faster(operator: str, peer: str) -> str:
    rows = performance.measured("peers")
    ratios = rows["Times faster"][rows["Operator"].str.startswith(operator) & rows["Against"].str.startswith(peer)]
    return " to ".join(dict.fromkeys(f"{ratio:.0f}" for ratio in (min(ratios), max(ratios))))


def text() -> str:
    outcomes = contests.table().index
    figures = {
        "ott": _times_faster("`EntropicOT`", "OTT"),
        "crf": _times_faster("CRF loss", "pytorch-crf"),
        "paths": mean("shortest-path", "max-margin", "generated"),
        "cells": mean("shortest-path", "cell-classifier", "generated"),
        "not_won": f"{(outcomes != 'wins').sum()} of the {len(outcomes)}",
    }
    return _TEMPLATE.format_map(figures)


def write() -> None:
    replace_section(DOCS.parent / "README.md", "headlines", text())
