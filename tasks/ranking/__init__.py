"""Label ranking: predict an order of the same labels for every example."""

from .data import LabelRankingData
from .forest import Forest
from .metrics import RankingMetrics
from .module import LabelRanking

__all__ = ["Forest", "LabelRanking", "LabelRankingData", "RankingMetrics"]
