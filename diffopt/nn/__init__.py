"""Layers that select and prune."""

from ..attention import TopKAttention
from .pruner import Pruner
from .select_items import SelectItems

__all__ = ["Pruner", "SelectItems", "TopKAttention"]
