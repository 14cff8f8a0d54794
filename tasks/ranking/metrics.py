"""How well two rankings agree."""

from torch import Tensor

from ..core.metrics import InstanceMeans


def _cosine(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1) / (first.square().sum(1) * second.square().sum(1)).sqrt().clamp(min=1e-12)


class RankingMetrics(InstanceMeans):
    """Spearman's rho, Kendall's tau-b, and the share of rankings with no pair reversed. Given two sets of ranks."""

    names = ("spearman", "kendall", "exact_match")

    def score(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        ranks = [each.double() for each in tensors]
        first, second = ((each[:, :, None] - each[:, None]).sign().flatten(1) for each in ranks)
        spearman = _cosine(*(each - each.mean(1, keepdim=True) for each in ranks))
        return spearman, _cosine(first, second), (first * second >= 0).all(1)
