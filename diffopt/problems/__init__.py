"""Problems say what the exact discrete answer is."""

from .assignment import Assignment
from .base import LinearProblem, Problem
from .oracle import Oracle
from .order import Permutation, Quantiles, Ranks, Sort
from .paths import GraphPath, GridPath
from .rows import Rows
from .selection import Argmax, SortedTopK, TopK

ORDER_PROBLEMS = (Argmax, TopK, SortedTopK, Ranks, Sort, Permutation, Quantiles)

__all__ = [
    "ORDER_PROBLEMS",
    "Argmax",
    "Assignment",
    "GraphPath",
    "GridPath",
    "LinearProblem",
    "Oracle",
    "Permutation",
    "Problem",
    "Quantiles",
    "Ranks",
    "Rows",
    "Sort",
    "SortedTopK",
    "TopK",
]
