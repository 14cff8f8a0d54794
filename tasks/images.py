"""The path under which stored configs and checkpoints name `ImageData`."""

from .core.images import ImageData

__all__ = ["ImageData"]
