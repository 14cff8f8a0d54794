"""The words of a sentence in their order, from their bag."""

from .data import BagData
from .module import WordOrdering

__all__ = ["BagData", "WordOrdering"]
