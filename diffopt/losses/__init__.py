"""Losses that train through a solver, and baselines that need none."""

from .base import ListLoss, Loss, MetricLoss, StructuredLoss
from .beam import BeamCostLoss, BeamLikelihoodLoss, BeamLoss, BeamWeightLoss
from .binary_relevance import AUCLoss, AveragePrecisionLoss, ReciprocalRankLoss
from .cross_entropy import BinaryCrossEntropyLoss, CrossEntropyLoss
from .decisions import ContrastiveLoss, DecisionLoss, ListwiseLoss, PerturbationGradientLoss, RegretLoss, SPOPlusLoss
from .distances import HammingLoss, SquaredLoss
from .fenchel_young import FenchelYoungLoss
from .margins import MaxMarginLoss, PerceptronLoss
from .ordering import KendallLoss, PermutationCrossEntropyLoss, SpearmanLoss, TopKClassificationLoss
from .pairwise import AdjacentPairsLoss, LambdaRankLoss, RankNetLoss
from .partial import PartialAnswerLoss
from .retrieval import NDCGLoss, PrecisionLoss, RecallLoss
from .robust import CauchyLoss, HuberLoss, LeastQuantileLoss, LeastTrimmedSquaresLoss
from .soft_dtw import SoftDTWLoss

__all__ = [
    "AUCLoss",
    "AdjacentPairsLoss",
    "AveragePrecisionLoss",
    "BeamCostLoss",
    "BeamLikelihoodLoss",
    "BeamLoss",
    "BeamWeightLoss",
    "BinaryCrossEntropyLoss",
    "CauchyLoss",
    "ContrastiveLoss",
    "CrossEntropyLoss",
    "DecisionLoss",
    "FenchelYoungLoss",
    "HammingLoss",
    "HuberLoss",
    "KendallLoss",
    "LambdaRankLoss",
    "LeastQuantileLoss",
    "LeastTrimmedSquaresLoss",
    "ListLoss",
    "ListwiseLoss",
    "Loss",
    "MaxMarginLoss",
    "MetricLoss",
    "NDCGLoss",
    "PartialAnswerLoss",
    "PerceptronLoss",
    "PermutationCrossEntropyLoss",
    "PerturbationGradientLoss",
    "PrecisionLoss",
    "RankNetLoss",
    "RecallLoss",
    "ReciprocalRankLoss",
    "RegretLoss",
    "SPOPlusLoss",
    "SoftDTWLoss",
    "SpearmanLoss",
    "SquaredLoss",
    "StructuredLoss",
    "TopKClassificationLoss",
]
