"""Layers that select."""

from ..attention import TopKAttention
from .select_items import SelectItems

__all__ = ["SelectItems", "TopKAttention"]
