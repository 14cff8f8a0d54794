"""A tag for each word, by a chain over an encoder's scores or by a beam from left to right."""

from .beam import BeamTagging
from .data import TagData
from .module import Tagging

__all__ = ["BeamTagging", "TagData", "Tagging"]
