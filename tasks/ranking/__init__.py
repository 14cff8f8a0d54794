"""Label ranking: predict an order of the same labels for every example."""

from .data import LabelRankingData
from .metrics import RankingMetrics
from .module import LabelRanking

__all__ = ["LabelRanking", "LabelRankingData", "RankingMetrics"]
