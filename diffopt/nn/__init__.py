"""Layers that select."""

from ..attention import TopKAttention

__all__ = ["TopKAttention"]
