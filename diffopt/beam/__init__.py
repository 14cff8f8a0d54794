"""Beam search through which gradients flow."""

from .search import Beams, beam_search
from .steps import Merge, StepModel

__all__ = ["Beams", "Merge", "StepModel", "beam_search"]
