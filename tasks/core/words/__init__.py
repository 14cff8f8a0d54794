"""What tagging and parsing share: their data, the encoder of words, and accuracy over words."""

from .data import WordData
from .encoder import WordEncoder, WordVectors
from .task import WordTask

__all__ = ["WordData", "WordEncoder", "WordTask", "WordVectors"]
