"""Losses that train through a solver."""

from .base import Loss, MetricLoss, StructuredLoss
from .distances import SquaredLoss
from .fenchel_young import FenchelYoungLoss
from .retrieval import NDCGLoss, PrecisionLoss, RecallLoss

__all__ = [
    "FenchelYoungLoss",
    "Loss",
    "MetricLoss",
    "NDCGLoss",
    "PrecisionLoss",
    "RecallLoss",
    "SquaredLoss",
    "StructuredLoss",
]
