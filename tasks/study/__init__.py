"""Comparison studies: plan, run, tune, summarise, report."""

from .compare import compare
from .probe import probe
from .summary import summarise

__all__ = ["compare", "probe", "summarise"]
