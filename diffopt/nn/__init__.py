"""Layers that select and prune."""

from ..attention import TopKAttention
from .pruner import Pruner
from .select_features import SelectFeatures
from .select_items import SelectItems

__all__ = ["Pruner", "SelectFeatures", "SelectItems", "TopKAttention"]
