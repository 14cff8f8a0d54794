"""Labelled images: their data module, the public sets, and augmentation."""

from .data import ImageData, image_schema

__all__ = ["ImageData", "image_schema"]
