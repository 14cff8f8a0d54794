"""Train a classifier while most of its weights are pruned."""

from ..core.images import ImageData
from .module import Pruning

__all__ = ["ImageData", "Pruning"]
