"""Comparison studies: plan, run, tune, store, summarise, report."""

from .compare import compare
from .models import load_best
from .probe import probe
from .summary import summarise

__all__ = ["compare", "load_best", "probe", "summarise"]
