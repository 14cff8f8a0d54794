"""Comparison studies: plan, run, tune, summarise, report."""

from .compare import compare
from .summary import summarise

__all__ = ["compare", "summarise"]
