"""Problems say what the exact discrete answer is."""

from .base import LinearProblem, Problem
from .oracle import Oracle
from .order import Permutation, Quantiles, Ranks, Sort
from .selection import Argmax, SortedTopK, TopK

ORDER_PROBLEMS = (Argmax, TopK, SortedTopK, Ranks, Sort, Permutation, Quantiles)

__all__ = [
    "ORDER_PROBLEMS",
    "Argmax",
    "LinearProblem",
    "Oracle",
    "Permutation",
    "Problem",
    "Quantiles",
    "Ranks",
    "Sort",
    "SortedTopK",
    "TopK",
]
