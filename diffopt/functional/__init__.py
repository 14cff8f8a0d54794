"""Differentiable counterparts of torch's sorting functions.

Each sorting function takes `dim`, a `mask` that broadcasts to the input and is True for real entries, and a `solver`.
Without a solver it uses `LocalGaps()`, whose softness is measured in places.
"""

from .orders import argsort, median, permutation, quantile, quantile_normalize, rank, sort, sort_by
from .selections import argmax, topk, topk_mask
from .structures import alignment, best_sequence, dependency_tree, shortest_path

__all__ = [
    "alignment",
    "argmax",
    "argsort",
    "best_sequence",
    "dependency_tree",
    "median",
    "permutation",
    "quantile",
    "quantile_normalize",
    "rank",
    "shortest_path",
    "sort",
    "sort_by",
    "topk",
    "topk_mask",
]
