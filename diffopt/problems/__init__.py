"""Problems say what the exact discrete answer is."""

from .assignment import Assignment
from .base import LinearProblem, Problem
from .knapsack import Knapsack
from .linear_program import LinearProgram
from .oracle import Oracle
from .order import Permutation, Quantiles, Ranks, Sort
from .paths import GraphPath, GridPath
from .pool import AnswerPool
from .rows import Rows
from .selection import Argmax, SortedTopK, TopK

ORDER_PROBLEMS = (Argmax, TopK, SortedTopK, Ranks, Sort, Permutation, Quantiles)

__all__ = [
    "ORDER_PROBLEMS",
    "AnswerPool",
    "Argmax",
    "Assignment",
    "GraphPath",
    "GridPath",
    "Knapsack",
    "LinearProblem",
    "LinearProgram",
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
