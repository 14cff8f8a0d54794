"""Dependency trees. Entry [h, d] is for word d's head being h, and the diagonal for the root.

A word that may have no head at all is padding, and heads no other.
"""

from .best import best_tree
from .marginals import tree_marginals

__all__ = ["best_tree", "tree_marginals"]
