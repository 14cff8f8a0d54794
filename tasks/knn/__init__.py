"""Learn an embedding in which nearest neighbours share a class."""

from ..core.images import ImageData
from .module import KNN

__all__ = ["KNN", "ImageData"]
