"""A head for each word, so that each sentence is a tree."""

from .data import TreeData
from .module import Parsing

__all__ = ["Parsing", "TreeData"]
