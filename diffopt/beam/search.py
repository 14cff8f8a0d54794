"""The search as users call it, and the beams that it returns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..solvers import DifferentiableSolver, Hard
from .steps import Merge, Search, Step, StepModel


class Beams(NamedTuple):
    """The final beams of each input, best first.

    Attributes:
        tokens: (batch, beam, steps), without the start token, and padded with the end token.
        scores: (batch, beam) summed scores over `length ** length_penalty`; `-inf` if no hypothesis is left.
        lengths: (batch, beam), counting the end token.
        target_log_weights: (batch, beam, steps), if a target was given: along each beam, the log of the weight that
            the target's token had at each step. `-inf` where no beam could take that token.
    """

    tokens: Tensor
    scores: Tensor
    lengths: Tensor
    target_log_weights: Tensor | None


def beam_search(
    model: StepModel,
    state: Any,
    *,
    beam: int,
    start: int | None = None,
    end: int | None = None,
    max_length: int,
    solver: DifferentiableSolver | None = None,
    length_penalty: float = 0.0,
    forbidden: Sequence[int] = (),
    shortlist: int | None = None,
    target: Tensor | None = None,
    prompt: Tensor | None = None,
    lengths: Tensor | None = None,
    merge: Merge = "mean",
) -> Beams:
    """Search with `SortedTopK(beam)` over every (beam, token) candidate at each step.

    Each new beam is the solver's mixture of the candidates' embeddings, parent states and scores, so tokens that were
    not picked get a gradient too. Its reported tokens, whether it has ended, and any state that is not floating point
    follow the exact choice. A beam that has ended keeps its score and goes on competing.

    Args:
        model: The decoder.
        state: Its first state: tensors with a row for each input, nested in any tuples, lists and dicts. It may
            also hold objects such as a cache, which follow the exact choice: see `StepModel`.
        beam: Number of beams.
        start: The token fed at the first step. It may be left out if there is a prompt.
        end: The token that ends a beam, if there is one. Without it, beams that have ended are padded with 0.
        max_length: Most steps.
        solver: One that supports `SortedTopK`. By default `Hard`, which is ordinary beam search.
        length_penalty: Candidates are compared by their summed scores over `length ** length_penalty`.
        forbidden: Tokens that no beam may take.
        shortlist: If given, only this many best candidates, and the target's, go to the solver. That is much faster,
            and changes nothing if the others' weights are negligible.
        target: (batch, steps) tokens padded with `end`, for `Beams.target_log_weights`.
        prompt: (batch, length) tokens that are fed after `start`, before the search. They are not scored or returned.
        lengths: (batch,): the most steps of each input, as for the words that a tagger has.
        merge: A soft beam's score is the weighted "mean" of its candidates', or their weighted "logsumexp". With
            "exact", scores and states follow the exact choice, and only what a loss reads from the weights is soft.

    Example:
        >>> class Counting:
        ...     def embed(self, tokens):
        ...         return torch.eye(4)[tokens]
        ...
        ...     def step(self, inputs, state):
        ...         return (5 * inputs.roll(1, 1)).log_softmax(1), state
        >>> beam_search(Counting(), torch.zeros(1), beam=2, start=0, end=3, max_length=3).tokens[0, 0].tolist()
        [1, 2, 3]
    """
    search = Search(
        solver=Hard() if solver is None else solver,
        beam=beam,
        max_length=max_length,
        start=start,
        end=end,
        length_penalty=length_penalty,
        forbidden=forbidden,
        shortlist=shortlist,
        prompt=prompt,
        lengths=lengths,
        merge=merge,
    )
    tokens = trail = None
    for number, step in enumerate(search.steps(model, state, target)):
        tokens = _extended(tokens, step.parents, step.tokens)
        if target is not None:
            wanted = (
                target[:, number] if number < target.shape[1] else target.new_full(target.shape[:1], search.padding)
            )
            trail = _extended(trail, step.parents, _wanted_log_weight(step, wanted))
    assert tokens is not None
    return Beams(tokens, step.totals / step.lengths.clamp(min=1) ** length_penalty, step.lengths, trail)


def _extended(histories: Tensor | None, parents: Tensor, latest: Tensor) -> Tensor:
    earlier = [] if histories is None else [histories.take_along_dim(parents[:, :, None], 1)]
    return torch.cat([*earlier, latest[:, :, None]], 2)


def _wanted_log_weight(step: Step, wanted: Tensor) -> Tensor:
    """(batch, beam): summed over the parents."""
    log_weights = step.log_weights
    assert log_weights is not None
    counted = ((step.candidates.tokens == wanted[:, None])[:, :, None]) & (log_weights != -math.inf)
    summed = log_weights.masked_fill(~counted, torch.finfo(log_weights.dtype).min).logsumexp(1)
    return summed.masked_fill(~counted.any(1), -math.inf)
