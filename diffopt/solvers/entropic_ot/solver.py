"""The solver: its settings, and the measure that it makes of the scores."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from ...arguments import one_of, real_number, whole_number
from ...kernels.transport import Line
from ...problems import ORDER_PROBLEMS, Permutation, Problem, Ranks, Sort
from .._transport import Algorithm, TransportSolver
from ..base import Solution, Traits
from . import operators
from .operators import Items, Plan
from .squash import squashed

Weights = Sequence[float] | Tensor
_WHOLE_ORDERS = (Ranks, Sort, Permutation)


class EntropicOT(TransportSolver):
    """Move the squashed scores to an even grid on [0, 1], at cost |s - y|^power less epsilon times the entropy.

    Every order problem is read from that plan. Top-k needs two targets and a quantile three. The solve is Newton's
    method, and the gradient is implicit, so ranks, sorted values and quantiles keep no n x n array for it.

    Args:
        epsilon: Smoothing strength. With a squash it does not depend on the scale of the scores.
        squash: "logistic" and "arctan" are applied to scores that are standardised by mean and deviation, and warn
            if outliers flatten the rest. "robust" standardises by the median and the median deviation of the
            distinct scores, and keeps skewed tails apart. "none" transports the raw scores.
        power: Exponent of the cost, at least 1.
        weights: Positive mass of each of the n inputs. By default equal.
        targets: Number m of targets for `Ranks`, `Sort` and `Permutation`; by default one for each input. `Sort` then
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
        squash: Literal["logistic", "arctan", "robust", "none"] = "logistic",
        power: float = 2.0,
        weights: Weights | None = None,
        targets: int | None = None,
        target_weights: Weights | None = None,
        algorithm: Algorithm = "newton",
        tolerance: float | None = None,
        max_iterations: int | None = None,
    ) -> None:
        super().__init__(epsilon, algorithm, tolerance, max_iterations)
        self.squash = one_of("squash", squash, ("logistic", "arctan", "robust", "none"))
        self.power = real_number("power", power, 1)
        self.weights = _positive("weights", weights)
        self.target_weights = _positive("target_weights", target_weights)
        self.targets = None if targets is None else whole_number("targets", targets, 1)
        if self.target_weights is not None:
            if self.targets not in (None, len(self.target_weights)):
                raise ValueError(f"targets={targets}, but {len(self.target_weights)} target_weights are given")
            self.targets = len(self.target_weights)

    @property
    def is_scale_free(self) -> bool:  # type: ignore[override]
        return self.squash != "none"

    def traits(self, problem: Problem) -> Traits:
        standard = self.weights is None and not self._has_own_targets(problem)
        return Traits(
            feasible=standard or problem.answers_are_scores,
            tends_to_exact=standard and self.algorithm == "newton" and self.power > 1,
        )

    def largest_array(self, problem: Problem, scores: Tensor) -> int:
        if not isinstance(problem, _WHOLE_ORDERS):
            return 3 * len(getattr(problem, "levels", ())) * scores.numel()
        # The compiled solve holds one row's plan at a time.
        rows = 1 if scores.is_cpu and self.algorithm == "newton" else scores.shape[0]
        return rows * scores.shape[1] * (self.targets or scores.shape[1])

    def bytes_per_entry(self, problem: Problem) -> float:
        return 20 if self.algorithm == "newton" and isinstance(problem, Ranks | Sort) else 88

    def relax(self, problem: Problem, scores: Tensor, mask: Tensor) -> Solution:
        reports = []

        def solve(line: Line, offsets: Tensor, origin: Tensor) -> Plan:
            solved = self._transport(line, offsets, scores)
            sets_of_targets = len(getattr(problem, "levels", [None]))
            reports.extend(
                [r.view(scores.shape[0], sets_of_targets).amax(1) for r in (solved.residual, solved.iterations)]
            )
            return Plan(
                solved.ranks, solved.means + origin, lambda: line.shares(solved.cuts, solved.shifts), line.masses
            )

        value = operators.answer(problem, self._items(scores, mask, solve))
        return self._solution(value, reports[0], reports[1], scores)

    def solve_at_zero(self, problem: Problem, scores: Tensor, mask: Tensor) -> Tensor:
        if self.weights is None and not self._has_own_targets(problem):
            return problem.exact(scores, mask)
        return operators.answer(problem, self._items(scores, mask, _exact_plan)).to(scores.dtype)

    def _has_own_targets(self, problem: Problem) -> bool:
        return self.targets is not None and isinstance(problem, _WHOLE_ORDERS)

    def answer_mask(self, problem: Problem, mask: Tensor) -> Tensor:
        if not self._has_own_targets(problem) or isinstance(problem, Ranks):
            return problem.answer_mask(mask)
        real = mask.any(1) if problem.answers_are_scores else mask
        return real[..., None].expand(*real.shape, self.targets or 0)

    def _items(self, scores: Tensor, mask: Tensor, solve: Callable[[Line, Tensor, Tensor], Plan]) -> Items:
        """`solve` gets the transport problems, the scores measured from each row's largest, and that origin."""
        scores, count = scores.double(), mask.sum(1, keepdim=True)
        origin = scores.detach().masked_fill(~mask, -math.inf).amax(1, keepdim=True)
        offsets = (scores - origin) * mask
        points = scores if self.squash == "none" else squashed(self.squash, scores, offsets, mask)
        masses, own_demands = mask.double(), None
        if self.weights is not None:
            if len(self.weights) != scores.shape[1]:
                raise ValueError(f"{len(self.weights)} weights are given, but rows have {scores.shape[1]} scores")
            masses = _summing_to(count, masses * scores.new_tensor(self.weights))
        if self.targets is not None:
            own_demands = _summing_to(count, scores.new_tensor([self.target_weights or (1.0,) * self.targets]))

        def move(targets: Tensor, demands: Tensor) -> Plan:
            def for_each_set(tensor: Tensor) -> Tensor:
                sets = demands.shape[0] // max(tensor.shape[0], 1)
                return tensor if sets == 1 else tensor.repeat_interleave(sets, 0)

            epsilon = self.epsilon_tensor(demands.shape[:1], demands.device)
            line = Line(for_each_set(points), for_each_set(masses), targets, demands, epsilon, self.power)
            return solve(line, for_each_set(offsets), for_each_set(origin))

        return Items(mask, own_demands, move)


def _exact_plan(line: Line, offsets: Tensor, origin: Tensor) -> Plan:
    shares = line._replace(points=offsets.detach()).exact_shares()
    ranks, means = line.means(shares, offsets)
    return Plan(ranks, means + origin, lambda: shares, line.masses)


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
