"""Monotone paths between two corners of a matrix: dynamic time warping, and its soft form.

`ends` holds each row's first and last cell, counted row by row.
"""

from .best import cheapest_alignment
from .cell_by_cell import alignment_samples
from .marginals import alignment_marginals

__all__ = ["alignment_marginals", "alignment_samples", "cheapest_alignment"]
