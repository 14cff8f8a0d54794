"""Losses that train through a solver."""

from .base import Loss, MetricLoss, StructuredLoss
from .cross_entropy import BinaryCrossEntropyLoss, CrossEntropyLoss
from .distances import HammingLoss, SquaredLoss
from .fenchel_young import FenchelYoungLoss
from .margins import MaxMarginLoss, PerceptronLoss, SPOPlusLoss
from .ordering import KendallLoss, PermutationCrossEntropyLoss, SpearmanLoss, TopKClassificationLoss
from .retrieval import NDCGLoss, PrecisionLoss, RecallLoss
from .robust import LeastQuantileLoss, LeastTrimmedSquaresLoss

__all__ = [
    "BinaryCrossEntropyLoss",
    "CrossEntropyLoss",
    "FenchelYoungLoss",
    "HammingLoss",
    "KendallLoss",
    "LeastQuantileLoss",
    "LeastTrimmedSquaresLoss",
    "Loss",
    "MaxMarginLoss",
    "MetricLoss",
    "NDCGLoss",
    "PerceptronLoss",
    "PermutationCrossEntropyLoss",
    "PrecisionLoss",
    "RecallLoss",
    "SPOPlusLoss",
    "SpearmanLoss",
    "SquaredLoss",
    "StructuredLoss",
    "TopKClassificationLoss",
]
