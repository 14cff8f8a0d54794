"""Learn an embedding in which nearest neighbours share a class."""

from ..core.images import BackboneImageData, ImageData
from .module import KNN

__all__ = ["KNN", "BackboneImageData", "ImageData"]
