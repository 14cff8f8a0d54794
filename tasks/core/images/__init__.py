"""Labelled images: their data module, the public sets, and augmentation."""

from .data import ImageData

__all__ = ["ImageData"]
