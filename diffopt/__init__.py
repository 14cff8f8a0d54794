"""Differentiable sorting, ranking, top-k, shortest paths, and any solver that you bring."""

from . import losses, problems, solvers
from .attention import TopKAttention
from .beams import Beams, StepModel, beam_search
from .functional import (
    argmax,
    median,
    permutation,
    quantile,
    quantile_normalize,
    rank,
    shortest_path,
    sort,
    sort_by,
    topk,
    topk_mask,
)
from .kernels.dispatch import backend
from .kernels.guards import ConvergenceWarning

__version__ = "0.1.0"

__all__ = [
    "Beams",
    "ConvergenceWarning",
    "StepModel",
    "TopKAttention",
    "argmax",
    "backend",
    "beam_search",
    "losses",
    "median",
    "permutation",
    "problems",
    "quantile",
    "quantile_normalize",
    "rank",
    "shortest_path",
    "solvers",
    "sort",
    "sort_by",
    "topk",
    "topk_mask",
]
