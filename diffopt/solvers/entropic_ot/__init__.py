"""Sorting and ranking as entropic optimal transport: the solver, its operators and its squash."""

from .solver import EntropicOT

__all__ = ["EntropicOT"]
