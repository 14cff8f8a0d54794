"""Sorting and ranking as entropic optimal transport."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ..arguments import one_of, real_number, whole_number
from ..kernels.transport import Line
from ..problems import ORDER_PROBLEMS, Permutation, Problem, Quantiles, Ranks, Sort, SortedTopK, TopK
from ..problems.order import filled_places
from ._transport import Algorithm, TransportSolver, sorted_top_demands, top_demands
from .base import Solution, Traits

Weights = Sequence[float] | Tensor


class EntropicOT(TransportSolver):
    """Move the squashed scores to an even grid on [0, 1], at cost |s - y|^power less epsilon times the entropy.

    Every order problem is read from that plan. Top-k needs two targets and a quantile three. The solve is Newton's
    method, and the gradient is implicit, so ranks, sorted values and quantiles keep no n x n array for it.

    Args:
        epsilon: Smoothing strength. With a squash it does not depend on the scale of the scores.
        squash: Applied to the standardised scores. "none" transports the raw scores.
        power: Exponent of the cost, at least 1.
        weights: Positive mass of each of the n inputs. By default equal.
        targets: Number m of targets for `Ranks`, `Sort` and `Permutation`; by default one an input. `Sort` then
            gives m values and `Permutation` m places, and ranks count the mass up to a target's far end.
        target_weights: Positive mass of each of those targets.
        algorithm: "sinkhorn" is the paper's iteration, in the log domain. At small epsilon it needs thousands
            of steps.
        tolerance: Relative error allowed in the marginals. By default 2e-6, and 1e-11 in float64.
        max_iterations: By default 100, and 2,000 for Sinkhorn.

    Example:
        >>> EntropicOT(epsilon=0.1)(Ranks(), torch.tensor([0.3, -1.0, 2.0]))
        tensor([1.9369, 1.2246, 2.8385])

    Reference:
        Cuturi, Teboul and Vert 2019, Differentiable ranks and sorting using optimal transport.
    """

    problems = ORDER_PROBLEMS

    def __init__(
        self,
        epsilon: float = 0.01,
        *,
        squash: Literal["logistic", "arctan", "none"] = "logistic",
        power: float = 2.0,
        weights: Weights | None = None,
        targets: int | None = None,
        target_weights: Weights | None = None,
        algorithm: Algorithm = "newton",
        tolerance: float | None = None,
        max_iterations: int | None = None,
    ) -> None:
        super().__init__(epsilon, algorithm, tolerance, max_iterations)
        self.squash = one_of("squash", squash, ("logistic", "arctan", "none"))
        self.power = real_number("power", power, 1)
        self.weights = _positive("weights", weights)
        self.target_weights = _positive("target_weights", target_weights)
        self.targets = None if targets is None else whole_number("targets", targets, 1)
        if self.target_weights is not None:
            if self.targets not in (None, len(self.target_weights)):
                raise ValueError(f"targets={targets}, but {len(self.target_weights)} target_weights are given")
            self.targets = len(self.target_weights)

    def traits(self, problem: Problem) -> Traits:
        standard = self.weights is None and not self._has_own_targets(problem)
        return Traits(
            feasible=standard or isinstance(problem, Sort | Quantiles),
            tends_to_exact=standard and self.algorithm == "newton" and self.power > 1,
        )

    def _largest_array(self, problem: Problem, scores: Tensor) -> int:
        if not isinstance(problem, Ranks | Sort | Permutation):
            return 3 * len(problem.levels) * scores.numel() if isinstance(problem, Quantiles) else 0
        # The compiled solve holds one row's plan at a time.
        rows = 1 if scores.is_cpu and self.algorithm == "newton" else scores.shape[0]
        return rows * scores.shape[1] * (self.targets or scores.shape[1])

    def relax(self, problem: Problem, scores: Tensor, mask: Tensor) -> Solution:
        line, payload, origin = self._line(problem, scores, mask)
        solved = self._transport(line, payload, scores)
        if isinstance(problem, Ranks | Sort | Quantiles):
            value = _from_means(problem, solved.ranks, solved.means + origin)
        else:
            value = _from_shares(problem, line, line.shares(solved.cuts, solved.shifts))
        per_row = (scores.shape[0], len(problem.levels) if isinstance(problem, Quantiles) else 1)
        residual, iterations = solved.residual.view(per_row).amax(1), solved.iterations.view(per_row).amax(1)
        return self._solution(value, residual, iterations, scores)

    def _limit(self, problem: Problem, scores: Tensor, mask: Tensor) -> Tensor:
        if self.weights is None and not self._has_own_targets(problem):
            return problem.exact(scores, mask)
        line, payload, origin = self._line(problem, scores, mask)
        shares = line._replace(points=payload.detach()).exact_shares()
        if isinstance(problem, Ranks | Sort | Quantiles):
            ranks, means = line.means(shares, payload)
            return _from_means(problem, ranks, means + origin).to(scores.dtype)
        return _from_shares(problem, line, shares).to(scores.dtype)

    def _has_own_targets(self, problem: Problem) -> bool:
        return self.targets is not None and isinstance(problem, Ranks | Sort | Permutation)

    def _answer_mask(self, problem: Problem, mask: Tensor) -> Tensor:
        if not self._has_own_targets(problem) or isinstance(problem, Ranks):
            return problem.answer_mask(mask)
        real = mask if isinstance(problem, Permutation) else mask.any(1)
        return real[..., None].expand(*real.shape, self.targets or 0)

    def _line(self, problem: Problem, scores: Tensor, mask: Tensor) -> tuple[Line, Tensor, Tensor]:
        """The transport problems, the scores measured from each row's largest, and that origin."""
        scores, count = scores.double(), mask.sum(1, keepdim=True)
        origin = scores.detach().masked_fill(~mask, -math.inf).amax(1, keepdim=True)
        payload = (scores - origin) * mask
        points = scores if self.squash == "none" else _squash(self.squash, payload, mask, count)
        masses = mask.double()
        if self.weights is not None:
            if len(self.weights) != scores.shape[1]:
                raise ValueError(f"{len(self.weights)} weights are given, but rows have {scores.shape[1]} scores")
            masses = _summing_to(count, masses * scores.new_tensor(self.weights))

        demands = self._demands(problem, mask, count)
        steps = torch.arange(demands.shape[1], dtype=torch.float64, device=scores.device).expand_as(demands)
        one_an_input = self.targets is None and isinstance(problem, Ranks | Sort | Permutation)
        targets = steps / ((count - 1).clamp(min=1) if one_an_input else max(demands.shape[1] - 1, 1))
        if isinstance(problem, Quantiles):
            points, masses, payload, origin = (
                tensor.repeat_interleave(len(problem.levels), 0) for tensor in (points, masses, payload, origin)
            )
        epsilon = self._epsilon_tensor(points.shape[:1], points.device)
        return Line(points, masses, targets, demands, epsilon, self.power), payload, origin

    def _demands(self, problem: Problem, mask: Tensor, count: Tensor) -> Tensor:
        if isinstance(problem, TopK):
            return top_demands(count[:, 0], problem.row_k(mask))
        if isinstance(problem, SortedTopK):
            return sorted_top_demands(mask, problem.k)
        if isinstance(problem, Quantiles):
            below = problem.positions(mask)
            return torch.stack([below, torch.ones_like(below), count - 1 - below], 2).flatten(0, 1)
        if self.targets is None:
            return filled_places(mask).double()
        weights = self.target_weights or (1.0,) * self.targets
        return _summing_to(count, torch.tensor([weights], dtype=torch.float64, device=mask.device))


def _positive(name: str, weights: Weights | None) -> tuple[float, ...] | None:
    if weights is None:
        return None
    tensor = torch.as_tensor(weights, dtype=torch.float64)
    if tensor.requires_grad:
        raise ValueError(f"{name} are constants and get no gradient; detach them")
    if tensor.ndim != 1 or len(tensor) == 0 or not ((tensor > 0) & tensor.isfinite()).all():
        raise ValueError(
            f"{name} must be a flat list of positive numbers, got {weights!r}; leave entries out by a mask"
        )
    return tuple(tensor.tolist())


def _summing_to(count: Tensor, weights: Tensor) -> Tensor:
    return weights * (count / weights.sum(1, keepdim=True))


def _squash(kind: str, offsets: Tensor, mask: Tensor, count: Tensor) -> Tensor:
    """Standardise scores that are measured from their largest, and map them into (0, 1)."""
    span = -offsets.detach().amin(1, keepdim=True)
    varies = span > 0
    scaled = offsets / torch.where(varies, span, 1)
    centred = (scaled - scaled.sum(1, keepdim=True) / count) * mask
    standard = centred * torch.where(varies, centred.square().sum(1, keepdim=True) / count, 1).rsqrt()
    return standard.sigmoid() if kind == "logistic" else standard.atan() / math.pi + 0.5


def _from_means(problem: Problem, ranks: Tensor, means: Tensor) -> Tensor:
    if isinstance(problem, Quantiles):
        return means[:, 1].reshape(means.shape[0] // len(problem.levels), len(problem.levels))
    return ranks if isinstance(problem, Ranks) else means


def _from_shares(problem: Problem, line: Line, shares: Tensor) -> Tensor:
    if isinstance(problem, TopK):
        return shares[:, :, 1]
    return shares[:, :, 1:].flip(2) if isinstance(problem, SortedTopK) else shares * line.masses[:, :, None]
