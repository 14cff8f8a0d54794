"""Softness that is measured in places, not in the units of the scores."""

import torch
from torch import Tensor

from ..arguments import real_number
from ..kernels.gap_links import WINDOW, soft_permutation, soft_ranks, soft_sorted
from ..kernels.runtime import widest
from ..kernels.selection import landmarks
from ..kernels.soft_topk import soft_topk
from ..problems import Argmax, Permutation, Problem, Quantiles, Ranks, Sort, TopK
from ..problems.order import interpolate
from .base import DifferentiableSolver
from .records import Solution, Traits

_LARGEST_LOGIT = 1e4


class LocalGaps(DifferentiableSolver):
    """Measure each gap between scores against the gaps near it. This is the default of `diffopt.rank` and its kin.

    Shift, scale, outliers, skew and clusters do not matter. For distinct scores and epsilon up to 1, a rank or sorted
    value strays by at most `window` times the row's length, or by half a place on short rows. A top-k mask is
    `SoftTopK`'s, at a scale that the scores around the k-th give. Ties share, and have a gradient, so a near
    tie for the only place splits it. Two scores alone have only their order, so their ranks and masks have no gradient.

    Args:
        epsilon: Smoothing strength, without a unit.
        window: The share of a row that a gap is measured against, on each side.

    Example:
        >>> LocalGaps()(Sort(), torch.tensor([1000.0, 1.0, 2.0, 3.0, 4.0])).round(decimals=1)
        tensor([   1.,    2.,    3.,    4., 1000.])
    """

    problems = (Argmax, TopK, Ranks, Sort, Permutation, Quantiles)

    def __init__(self, epsilon: float = 1.0, window: float = WINDOW) -> None:
        super().__init__(real_number("epsilon", epsilon, 0))
        self.window = real_number("window", window, 0, 0.5)

    def traits(self, problem: Problem) -> Traits:
        return Traits(scale_free=True, remedy="Raise epsilon.")

    def bytes_per_entry(self, problem: Problem) -> float:
        return 160

    def relax(self, problem: Problem, scores: Tensor, mask: Tensor) -> Solution:
        epsilon = self.epsilon_tensor(device=scores.device)
        if isinstance(problem, TopK):
            k = problem.row_k(mask)
            logits = _from_the_boundary(scores, mask, k, epsilon)
            return Solution(*soft_topk(logits, mask, k, 2.0, 1e-11 if scores.dtype == torch.float64 else 2e-6, 100))
        if isinstance(problem, Ranks | Permutation):
            solve = soft_ranks if isinstance(problem, Ranks) else soft_permutation
            return Solution(solve(scores, mask, epsilon, self.window))
        values = soft_sorted(scores, mask, epsilon, self.window)
        return Solution(interpolate(values, problem.positions(mask)) if isinstance(problem, Quantiles) else values)


def _from_the_boundary(scores: Tensor, mask: Tensor, k: Tensor, epsilon: Tensor) -> Tensor:
    """Logits: each score's distance from the k-th, measured by the stretches of scores that reach over the boundary.

    Two short stretches, of a third of k on either side, keep a cluster at the boundary apart. A long one keeps the many
    far scores from adding up to much. Where most scores are chosen, the same holds for those that are left out.
    """
    count, dtype = mask.sum(1), widest(scores.device)
    fewer = k.minimum(count - k).clamp(min=1)
    near, far = (fewer // 3).clamp(min=1), torch.where(2 * k <= count, k + 2 * fewer, k - 1 - 2 * fewer)
    places = torch.stack([k - 1, k, k - 1 - near, k + near, far], 1).clamp(min=0).minimum(count[:, None] - 1)
    indices, nearest_other = landmarks(scores, mask, places)
    last_in, first_out, high, low, distant = (scores.gather(1, indices).to(dtype) / 2).unbind(1)
    upper, lower = high - first_out, last_in - low
    stretches = [
        torch.where(k > near, upper, lower),
        torch.where(k + near < count, lower, upper),
        torch.maximum(last_in - distant, distant - first_out),
    ]
    # A stretch of ties has no length to measure by, so the distance to the nearest other score stands in.
    lengths = torch.stack(stretches, 1)
    lengths = torch.where(lengths > 0, lengths, nearest_other[:, None] / 2).clamp(min=torch.finfo(dtype).tiny ** 0.5)
    over_short, over_long = 2 + 2 / fewer.to(dtype), (count.to(dtype) / fewer).log()
    steepness = over_short / lengths[:, 0] + over_short / lengths[:, 1] + over_long / lengths[:, 2]
    steepness = (steepness / epsilon).clamp(max=torch.finfo(scores.dtype).max / 1e3).to(scores.dtype)
    distances = scores / 2 - last_in.detach().to(scores.dtype)[:, None]
    return (distances * steepness[:, None]).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
