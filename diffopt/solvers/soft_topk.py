"""SOFT top-k."""

import math

import torch
from torch import Tensor

from ..arguments import boolean
from ..kernels.runtime import is_readable, uses_numba
from ..kernels.selection import largest
from ..kernels.soft_topk import soft_topk
from ..kernels.soft_topk_shortcut import try_soft_topk
from ..kernels.transport import Line
from ..limits import require_memory
from ..problems import Argmax, Problem, SortedTopK, TopK
from ..problems.rows import total
from ._transport import Algorithm, TransportSolver, sorted_top_demands, top_demands
from .base import Relax, Solution, Traits

_WORTH_PRUNING = 512


class SoftTopK(TransportSolver):
    """Top-k as entropic transport from the scores to the anchors 0 (left out) and 1 (chosen).

    The mask is `sigmoid((2 x - t) / epsilon)`, with the one t that makes it sum to k, in O(n) time and memory.
    `SortedTopK` has the anchors 0, 1, ..., k, and takes O(nk).

    Args:
        epsilon: Smoothing strength, in the units of the scores.
        normalize: Multiply epsilon by each row's largest cost, held constant in the backward pass. The authors'
            epsilons assume this, but they take the largest cost of the whole batch, so that their rows are not
            independent; the two agree on a batch of one.
        algorithm: "sinkhorn" is the authors' iteration, in the log domain. It is far slower.
        tolerance: Relative error allowed in the marginals. By default 2e-6, and 1e-11 in float64.
        max_iterations: By default 100, and 2,000 for Sinkhorn.

    Example:
        >>> SoftTopK(epsilon=1.0)(TopK(2), torch.tensor([1.0, 2.0, 3.0, 4.0]))
        tensor([0.0474, 0.2689, 0.7311, 0.9526])

    Reference:
        Xie et al. 2020, Differentiable top-k with optimal transport.
    """

    problems = (Argmax, TopK, SortedTopK)

    def __init__(
        self,
        epsilon: float = 0.1,
        *,
        normalize: bool = False,
        algorithm: Algorithm = "newton",
        tolerance: float | None = None,
        max_iterations: int | None = None,
    ) -> None:
        super().__init__(epsilon, algorithm, tolerance, max_iterations)
        self.normalize = boolean("normalize", normalize)

    def traits(self, problem: Problem) -> Traits:
        return Traits(true_gradient=not self.normalize, tends_to_exact=self.algorithm == "newton")

    def forward(
        self, problem: Problem, scores: Tensor, mask: Tensor | None = None, *, relax: Relax | None = None
    ) -> Tensor:
        if mask is None and isinstance(problem, TopK) and isinstance(problem.k, int) and self._is_ordinary(scores):
            weights = (
                None
                if problem.k > scores.shape[1]
                else try_soft_topk(scores, problem.k, self.epsilon, *self._stopping(scores))
            )
            if weights is not None:
                return weights
        return super().forward(problem, scores, mask, relax=relax)

    def _is_ordinary(self, scores: Tensor) -> bool:
        """Whether nothing about the solver or the scores needs the base class's care."""
        return (
            is_readable(scores)
            and type(self) is SoftTopK
            and not (self.is_exact or self.normalize or self.algorithm != "newton" or self._input_hooks)
            and isinstance(scores, Tensor)
            and scores.dtype in (torch.float32, torch.float64)
            and scores.ndim == 2
            and scores.numel() > 0
            and uses_numba(scores)
        )

    def takes_raw_scores(self, problem: Problem) -> bool:
        is_closed_form = self.algorithm == "newton" and not self.normalize and type(self).relax is SoftTopK.relax
        return is_closed_form and type(problem) in (TopK, Argmax)

    def bytes_per_entry(self, problem: Problem) -> float:
        return 8  # For the answer. The rest depends on how many scores contend, and is checked once that is known.

    def relax(self, problem: TopK | SortedTopK, scores: Tensor, mask: Tensor) -> Solution:
        if isinstance(problem, SortedTopK):
            return self._sorted(problem.k, scores, mask)
        epsilon, k = self._row_epsilon(scores, mask, 1), problem.row_k(mask)
        if self.algorithm == "sinkhorn":
            shares, *reports = self._to_anchors(scores, mask, top_demands(mask.sum(1), k), epsilon)
            return Solution(shares[:, :, 1], *reports)
        weights, residual, iterations = soft_topk(scores, mask, k, epsilon, *self._stopping(scores))
        return self._solution(weights, residual, iterations, scores)

    def regulariser(self, problem: TopK, scores: Tensor, answer: Tensor, mask: Tensor) -> Tensor:
        chosen = answer.clamp(0, 1)
        return self._row_epsilon(scores, mask, 1) / 2 * total(chosen.xlogy(chosen) + (1 - chosen).xlogy(1 - chosen))

    def _row_epsilon(self, scores: Tensor, mask: Tensor, last_anchor: int) -> Tensor:
        epsilon = self.epsilon_tensor(scores.shape[:1], scores.device)
        if not self.normalize:
            return epsilon
        farthest = (scores.detach().double() - last_anchor / 2).abs().masked_fill(~mask, 0).amax(1) + last_anchor / 2
        return epsilon * farthest.clamp(min=0.5) ** 2

    def _sorted(self, k: int, scores: Tensor, mask: Tensor) -> Solution:
        epsilon, kept = self._row_epsilon(scores, mask, k), None
        if self.algorithm == "newton" and scores.shape[1] > max(_WORTH_PRUNING, k) and is_readable(scores, mask):
            kept = self._contenders(k, scores.detach(), mask, epsilon)
        if kept is not None:
            everything, scores, mask = scores, scores.gather(1, kept), mask.gather(1, kept)
        shares, *reports = self._to_anchors(scores, mask, sorted_top_demands(mask, k), epsilon)
        weights = shares[:, :, 1:].flip(2)
        if kept is not None:
            weights = weights.new_zeros((*everything.shape, k)).scatter_(
                1, kept[:, :, None].expand_as(weights), weights
            )
        return Solution(weights, *reports)

    def _contenders(self, k: int, scores: Tensor, mask: Tensor, epsilon: Tensor) -> Tensor | None:
        """Indices that cover every score whose weight could count, or None if that is most of them."""
        n = scores.shape[1]
        if not scores.is_cpu or len(scores) == 0:
            return None
        if not mask.all():
            scores = scores.masked_fill(~mask, -math.inf)
        # A score this far below the (k + 1)-th has less than tolerance / n of a place.
        depth = epsilon / 2 * math.log(n * (k + 1) / self._stopping(scores)[0])
        kept = largest(scores, min(2 * k + 8, n))
        values = scores.gather(1, kept)
        bar = (values[:, k] - depth).to(scores.dtype).clamp(min=torch.finfo(scores.dtype).min)
        if (values[:, -1] < bar).all():
            return kept
        length = int((scores >= bar[:, None]).sum(1).max())
        return scores.topk(length, sorted=False).indices if length < n // 2 else None

    def relax_in_logs(self, problem: SortedTopK, scores: Tensor, mask: Tensor) -> Tensor:
        demands, epsilon = sorted_top_demands(mask, problem.k), self._row_epsilon(scores, mask, problem.k)
        return (
            self.warn_if_unconverged(self._to_anchors(scores, mask, demands, epsilon, log=True)).value[:, :, 1:].flip(2)
        )

    def _to_anchors(
        self, scores: Tensor, mask: Tensor, demands: Tensor, epsilon: Tensor, log: bool = False
    ) -> Solution:
        require_memory("SoftTopK", 64 * scores.numel() * demands.shape[1], scores, "Use a smaller epsilon or k.")
        anchors = torch.arange(demands.shape[1], dtype=torch.float64, device=scores.device).expand_as(demands)
        line = Line(scores.double(), mask.double(), anchors, demands, epsilon, 2.0)
        solved = self._transport(line, line.masses, scores)
        logits = line.logits(solved.cuts, solved.shifts)
        return self._solution(
            logits.log_softmax(2) if log else logits.softmax(2), solved.residual, solved.iterations, scores
        )
