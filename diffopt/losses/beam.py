"""Losses that train a decoder through its beam search."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..arguments import ArgumentTypeError
from ..beam import beam_search
from ..beam.steps import Search, StepModel
from ..solvers import DifferentiableSolver, Hard, SoftTopK
from ..solvers.base import checked_solver
from .base import Loss, Reduction

Cost = Callable[[Tensor, Tensor, int], Tensor]


class BeamLoss(Loss, ABC):
    """A loss called as `loss(model, state, target, mask=None, **search)`, with one value for each input.

    `model`, `state` and `search` are as for `beam_search`, whose `max_length` is by default the target's. `target` is
    (batch, steps) tokens, and `mask` is True for its real ones, the end token included. They come first in each row.
    Without an end token, each input takes as many steps as its target has.

    Args:
        solver: One that supports `SortedTopK`. None is the ordinary, hard beam.
        reduction: "mean", "sum" or "none".
    """

    target_kinds = ("tokens",)
    _default_solver: Callable[[], DifferentiableSolver] = Hard

    def __init__(self, solver: DifferentiableSolver | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.solver = None if solver is None else checked_solver(solver)

    def forward(
        self, model: StepModel, state: Any, target: Tensor, mask: Tensor | None = None, **search: Any
    ) -> Tensor:
        if target.ndim != 2 or target.is_floating_point():
            raise ArgumentTypeError(
                f"target must be (batch, steps) token indices, got {target.dtype} {tuple(target.shape)}"
            )
        end = search.get("end")
        if mask is None:
            is_end = torch.zeros_like(target) if end is None else (target == end).long()
            mask = is_end.cumsum(1) == is_end
        if mask.shape != target.shape or (mask[:, 1:] & ~mask[:, :-1]).any():
            raise ValueError("mask must have the target's shape, with each row's real tokens first")
        defaults: dict[str, Any] = {"max_length": target.shape[1], "lengths": mask.sum(1) if end is None else None}
        settings = Search(solver=self.solver or self._default_solver(), **defaults | search)
        losses = self.input_losses(model, state, target.masked_fill(~mask, settings.padding), mask, settings)
        return self._reduced(torch.where(mask[:, 0], losses, 0), mask[:, 0])

    @abstractmethod
    def input_losses(self, model: StepModel, state: Any, target: Tensor, mask: Tensor, search: Search) -> Tensor:
        """(batch,), for a target that is padded with the end token."""


class BeamWeightLoss(BeamLoss):
    """Minus the log-weight of each target token along the best final beam, times the solver's epsilon.

    The sum runs to the longer of the target and that beam. It asks for the target's token even after the beam has left
    the target. A hard beam's weights have no gradient, so the solver is by default `SoftTopK()`.

    Reference:
        Xie et al. 2020, Differentiable top-k with optimal transport.
    """

    _default_solver = SoftTopK

    def input_losses(self, model: StepModel, state: Any, target: Tensor, mask: Tensor, search: Search) -> Tensor:
        beams = beam_search(model, state, target=target, **vars(search))
        assert beams.target_log_weights is not None
        log_weights = beams.target_log_weights[:, 0]
        longer = torch.maximum(mask.sum(1), beams.lengths[:, 0])[:, None]
        counted = (torch.arange(log_weights.shape[1], device=mask.device) < longer) & (log_weights != -math.inf)
        scale: float = getattr(search.solver, "epsilon", 1.0)
        return -scale * log_weights.masked_fill(~counted, 0).sum(1)


def hamming(tokens: Tensor, target: Tensor, step: int) -> Tensor:
    """1 for a token that is not the target's at this step."""
    return tokens != target[:, step, None]


class BeamCostLoss(BeamLoss):
    """The mean cost of the final beams, under a softmax of their scores.

    Each beam carries the sum of its tokens' costs, mixed as its state is. Scores may be unnormalised.

    Args:
        solver: One that supports `SortedTopK`. None is the ordinary, hard beam.
        cost: From (batch, candidates) tokens, the (batch, steps) target and the step's number to the tokens' costs. A
            beam that has ended goes on with the end token, as the target does. By default 1 for each wrong token.
        reduction: "mean", "sum" or "none".

    Reference:
        Goyal et al. 2018, A continuous relaxation of beam search for end-to-end training of neural sequence models.
    """

    def __init__(
        self, solver: DifferentiableSolver | None = None, cost: Cost | None = None, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(solver, reduction)
        self.cost = cost

    def input_losses(self, model: StepModel, state: Any, target: Tensor, mask: Tensor, search: Search) -> Tensor:
        target = torch.nn.functional.pad(target, (0, max(0, search.max_length - target.shape[1])), value=search.padding)
        costs, steps = torch.zeros(len(target), search.beam, device=target.device), 0

        def cost_of(tokens: Tensor, number: int) -> Tensor:
            own = (self.cost or hamming)(tokens, target, number).to(costs.dtype)
            return own if search.end is not None else own * (number < mask.sum(1, keepdim=True))

        for steps, step in enumerate(search.steps(model, state), 1):
            costs = step.carried(costs.gather(1, step.candidates.parents) + cost_of(step.candidates.tokens, steps - 1))
        for number in range(steps, target.shape[1]):  # All beams have ended, but the target goes on.
            costs = costs + cost_of(torch.full_like(step.tokens, search.padding), number)
        return ((step.totals / step.lengths.clamp(min=1) ** search.length_penalty).softmax(1) * costs).sum(1)


class BeamLikelihoodLoss(BeamLoss):
    """Minus the log-likelihood of the target among all sequences, whose total mass the beam estimates.

    That estimate is the final beams' log-sum-exp, plus the log-mass that each step pruned. It is exact for a beam that
    prunes nothing. Give it unnormalised scores: on log-probabilities it is teacher forcing, at a higher price.

    It has no lower bound once the target has fallen off the beam, since scores can then grow along the target unseen.
    If that is the rule, as in translation, take turns with teacher forcing that keeps those scores normalised.
    """

    def input_losses(self, model: StepModel, state: Any, target: Tensor, mask: Tensor, search: Search) -> Tensor:
        log_mass = torch.zeros(len(target), device=target.device)
        totals = log_mass[:, None].masked_fill(torch.arange(search.beam, device=target.device) > 0, -math.inf)
        for step in search.steps(model, state):
            # Each step multiplies the mass by the mean, over the old beams, of the mass of their next tokens.
            log_mass = log_mass + (totals.log_softmax(1) + step.gains.logsumexp(2)).logsumexp(1)
            totals = step.totals
        inputs, state, _ = search.begin(model, state, beam=1)
        for tokens, is_real in zip(target.unbind(1), mask.unbind(1), strict=True):
            scores, state = model.step(inputs, state)
            log_mass = log_mass - torch.where(is_real, scores.gather(1, tokens[:, None])[:, 0], 0)
            inputs = model.embed(tokens)
        return log_mass
