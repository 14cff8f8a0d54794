"""Learning to rank: put each query's relevant documents first."""

from .data import QueryData
from .metrics import RetrievalMetrics
from .module import LearningToRank

__all__ = ["LearningToRank", "QueryData", "RetrievalMetrics"]
