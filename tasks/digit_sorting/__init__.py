"""Learn to order images of numbers from their order alone."""

from .data import NumberData
from .module import DigitSorting, SortingAccuracy

__all__ = ["DigitSorting", "NumberData", "SortingAccuracy"]
