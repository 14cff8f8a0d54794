"""The pairwise losses of learning to rank, which use no solver. The target is each item's relevance."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..arguments import boolean, one_of, whole_number
from ..kernels.runtime.limits import fits, refusal
from ..problems import Ranks
from ..problems.inputs.rows import Rows
from ..problems.inputs.ties import mean_over_ties, places_of_ties
from .base import ListLoss, Reduction, as_relevance


def _differences(by_item: Tensor) -> Tensor:
    """Return (rows, n, n), where [i, j] is item i's value minus item j's."""
    return by_item[:, :, None] - by_item[:, None]


def _pair_losses(loss: ListLoss, rows: Rows[Any], relevance: Tensor) -> Tensor:
    """Return (rows, n, n): the logistic loss of each pair whose first item is more relevant, and 0 for other pairs."""
    entries = rows.scores.numel() * rows.scores.shape[1]
    if not fits(entries, rows.scores.numel()):
        raise refusal(type(loss).__name__, entries, tuple(rows.scores.shape), "Use CrossEntropyLoss.")
    # Padding has the relevance 0, so it is never the first of a pair.
    is_ordered = (relevance[:, :, None] > relevance[:, None]) & rows.real()[:, None]
    return torch.where(is_ordered, softplus(-_differences(rows.scores)), 0)


class RankNetLoss(ListLoss):
    """The RankNet loss: the sum of `log(1 + exp(x_j - x_i))` over the pairs in which item i is more relevant than j.

    Only the order of the relevances counts, so they may be ranks. It takes O(n^2) time and memory.

    Args:
        reduction: "mean", "sum" or "none".
        damped: Whether to take `log(1 + l)` of each pair's loss l, so that a badly wrong pair pulls less.

    Example:
        >>> RankNetLoss()(torch.tensor([1.0, 1.0, 1.0]), torch.tensor([1, 0, 0]))
        tensor(1.3863)

    Reference:
        Burges 2010, From RankNet to LambdaRank to LambdaMART: an overview.
        <https://www.microsoft.com/en-us/research/publication/from-ranknet-to-lambdarank-to-lambdamart-an-overview/>
    """

    target_kinds = ("relevance", "order")

    def __init__(self, reduction: Reduction = "mean", *, damped: bool = False) -> None:
        super().__init__(reduction)
        self.damped = boolean("damped", damped)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        pairs = _pair_losses(self, rows, as_relevance(target, rows))
        return (pairs.log1p() if self.damped else pairs).sum((1, 2))


class AdjacentPairsLoss(ListLoss):
    """The sum of `log(1 + l)` over the pairs that are adjacent in the true order, where l is their logistic loss.

    An order is exactly right once its adjacent pairs are. The outer logarithm keeps a badly wrong pair from outweighing
    those that are nearly right. Only the order of the relevances counts. It takes O(n^2) time and memory.

    Example:
        >>> AdjacentPairsLoss()(torch.tensor([1.0, 1.0, 1.0]), torch.tensor([1, 2, 3]))
        tensor(1.0532)

    Reference:
        This variant of `RankNetLoss` is ours.
    """

    target_kinds = ("order", "relevance")

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        relevance = as_relevance(target, rows)
        pairs = _pair_losses(self, rows, relevance)
        below = torch.where((_differences(relevance) > 0) & rows.real()[:, None], relevance[:, None], -1)
        return torch.where(below == below.amax(2, keepdim=True), pairs.log1p(), 0).sum((1, 2))


class LambdaRankLoss(ListLoss):
    """The LambdaRank loss: RankNet's, with each pair weighted by how much swapping it would change NDCG at k.

    The weights pass no gradient. For tied scores they are the mean over all orders of the ties. It takes O(n^2) time
    and memory.

    Args:
        k: Number of places that count. By default all.
        gain: "linear" is the relevance, as in `NDCGLoss`; "exponential" is 2^relevance - 1, as in the paper.
        reduction: "mean", "sum" or "none".

    Example:
        >>> LambdaRankLoss(k=1)(torch.tensor([2.0, 2.0]), torch.tensor([1, 0]))
        tensor(0.6931)

    Reference:
        Burges 2010, From RankNet to LambdaRank to LambdaMART: an overview.
        <https://www.microsoft.com/en-us/research/publication/from-ranknet-to-lambdarank-to-lambdamart-an-overview/>
    """

    target_kinds = ("relevance",)

    def __init__(
        self, k: int | None = None, gain: Literal["linear", "exponential"] = "linear", reduction: Reduction = "mean"
    ) -> None:
        super().__init__(reduction)
        self.k = None if k is None else whole_number("k", k, 1)
        self.gain = one_of("gain", gain, ("linear", "exponential"))

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        relevance = as_relevance(target, rows)
        pairs = _pair_losses(self, rows, relevance)
        gains = relevance.exp2() - 1 if self.gain == "exponential" else relevance
        places = torch.arange(1, gains.shape[1] + 1, dtype=gains.dtype, device=gains.device)
        ideal = (gains.sort(descending=True).values * self._discounts(places)).sum(1)
        changes = _differences(gains) * self._discount_gaps(-rows.scores.detach(), rows.real())
        return (changes * pairs).sum((1, 2)) / torch.where(ideal > 0, ideal, 1)

    def _discounts(self, ranks: Tensor) -> Tensor:
        discounts = 1 / (ranks + 1).log2()
        return discounts if self.k is None else discounts * (ranks <= self.k)

    def _discount_gaps(self, costs: Tensor, mask: Tensor) -> Tensor:
        """Return (rows, n, n): the gap between two items' discounts, averaged over all orders of the ties."""
        ranks, (first, stop) = Ranks().exact(costs, mask).clamp(min=1), places_of_ties(costs, mask)
        discounts = self._discounts(ranks)
        between = _differences(mean_over_ties(discounts, costs, mask)).abs()
        # Over the pairs of one tie, a discount is added for each later place and subtracted for each earlier one.
        net = discounts * ((stop - ranks) - (ranks - 1 - first))
        within = 2 * mean_over_ties(net, costs, mask) / (stop - first - 1).clamp(min=1)
        return torch.where(_differences(first) == 0, within[:, :, None], between)
