"""Labelled images: their data module, the public sets, augmentation, and a pretrained backbone's vectors."""

from .backbone import BackboneImageData
from .data import ImageData

__all__ = ["BackboneImageData", "ImageData"]
