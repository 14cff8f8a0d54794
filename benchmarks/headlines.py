"""The README's headline figures, read from the published studies and from the measurements of speed."""

from . import contests, performance
from .pages import DOCS, replace_section
from .stored import mean

_TEMPLATE = """\
- **Fast and exact operators.** Sorting, top-k, paths and trees are tested against brute force and other libraries. On
  two CPU cores, `EntropicOT` ranks {ott} times faster than OTT (forward only), and the CRF loss is {crf} times faster
  than pytorch-crf's.
- **Learning from example answers.** Given only generated maps and their paths, a loss through the solver learns costs
  whose path is optimal on {paths:.0%} of new maps. A classifier of cells gets {cells:.0%}. What pays is a loss on
  whole answers: one that has a fixed list of paths in the solver's place comes close.
- **A comparison that you can trust.** Every method gets the same budget and is tuned on validation data, beside the
  strongest plain methods that we could write. Those tie or win in {not_won} contests in our results, as in pruning,
  kNN, ranking and decisions. So one study on your data can save you from building on a solver that you do not need."""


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
