"""The quality of ranked lists."""

from torch import Tensor

from diffopt.losses import NDCGLoss
from diffopt.problems import Ranks
from diffopt.solvers import Hard

from ..core.metrics import InstanceMeans


class RetrievalMetrics(InstanceMeans):
    """MAP, and NDCG with exponential gain. Updated with scores, relevance and a mask.

    As in LETOR, a query with no relevant document scores 0. Unlike LETOR's, NDCG at 10 is not 0 for shorter lists.
    """

    names = ("map", "ndcg_at_5", "ndcg_at_10")

    def score(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        scores, relevance, mask = tensors
        scores, relevant = scores.double(), (relevance > 0) & mask
        precisions = Ranks().solve(-scores, relevant) / Ranks().solve(-scores, mask).clamp(min=1)
        ndcg = (1 - NDCGLoss(Hard(), k, "exponential", "none")(scores, relevance, mask) for k in (5, 10))
        return precisions.sum(1) / relevant.sum(1).clamp(min=1), *ndcg
