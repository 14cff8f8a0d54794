"""Beam search through which gradients flow."""

from .search import Beams, beam_search
from .settings import Merge, Rules, StepModel
from .transformers import from_transformers

__all__ = ["Beams", "Merge", "Rules", "StepModel", "beam_search", "from_transformers"]
