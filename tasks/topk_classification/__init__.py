"""Classify images, training on the true class's rank."""

from ..core.images import ImageData
from .module import TopKAccuracy, TopKClassification

__all__ = ["ImageData", "TopKAccuracy", "TopKClassification"]
