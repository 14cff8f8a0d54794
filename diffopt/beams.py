"""Beam search through which gradients flow."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from .arguments import real_number, whole_number
from .beam_state import first_tensor, for_each_beam, inherited, tensors_in
from .kernels.selection import largest
from .problems import SortedTopK
from .solvers import DifferentiableSolver, Hard

__all__ = ["Beams", "StepModel", "beam_search"]


class StepModel(Protocol):
    """A decoder. Its rows are the beams of the first input, then those of the second, and so on.

    An object in the state that holds tensors, such as a cache, must be told which rows go on. If the model has a method
    `reorder(object, rows)`, that returns the object for the old rows of these indices. Otherwise the object's own
    `reorder_cache(rows)`, which the caches of Transformers have, is called to do so in place.
    """

    def embed(self, tokens: Tensor) -> Tensor:
        """From token indices of any shape to their vectors, in one more dimension."""

    def step(self, inputs: Tensor, state: Any) -> tuple[Tensor, Any]:
        """From (rows, features) and a state to (rows, vocabulary) log-probabilities and the next state.

        A log-probability of `-inf` forbids that token. The state must not be changed in place.
        """


class Beams(NamedTuple):
    """The final beams of each input, best first.

    Attributes:
        tokens: (batch, beam, steps), without the start token, and padded with the end token.
        scores: (batch, beam) log-probabilities over `length ** length_penalty`; `-inf` if no hypothesis is left.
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
    end: int,
    max_length: int,
    solver: DifferentiableSolver | None = None,
    length_penalty: float = 0.0,
    forbidden: Sequence[int] = (),
    shortlist: int | None = None,
    target: Tensor | None = None,
    prompt: Tensor | None = None,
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
        end: The token that ends a beam.
        max_length: Most steps.
        solver: One that supports `SortedTopK`. By default `Hard`, which is ordinary beam search.
        length_penalty: Candidates are compared by log-probability over `length ** length_penalty`.
        forbidden: Tokens that no beam may take.
        shortlist: If given, only this many best candidates, and the target's, go to the solver. That is much faster,
            and changes nothing if the others' weights are negligible.
        target: (batch, steps) tokens padded with `end`, for `Beams.target_log_weights`.
        prompt: (batch, length) tokens that are fed after `start`, before the search. They are not scored or returned.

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
    solver = Hard() if solver is None else solver
    problem = SortedTopK(whole_number("beam", beam, 1))
    whole_number("max_length", max_length, 1)
    real_number("length_penalty", length_penalty, 0)
    if start is None and (prompt is None or prompt.numel() == 0):
        raise ValueError("beam_search needs a start token or a prompt")
    if prompt is not None and prompt.ndim != 2:
        raise ValueError(f"prompt must be shaped (batch, length), got {tuple(prompt.shape)}")
    first = first_tensor(state if prompt is None else (state, prompt))
    batch, device = len(first), first.device
    if target is not None and (target.ndim != 2 or len(target) != batch):
        raise ValueError(f"target must be shaped ({batch}, steps), got {tuple(target.shape)}")
    state = for_each_beam(model, state, torch.arange(batch, device=device).repeat_interleave(beam))
    shared = tensors_in(state)
    given = torch.empty(batch, 0, dtype=torch.int64, device=device) if prompt is None else prompt
    *earlier, latest = (
        (given if start is None else pad(given, (1, 0), value=start)).repeat_interleave(beam, 0).unbind(1)
    )
    for token in earlier:
        _, state = model.step(model.embed(token), state)
    inputs = model.embed(latest)
    totals = torch.where(torch.arange(beam, device=device) == 0, 0, -math.inf).expand(batch, beam)
    lengths = torch.zeros(batch, beam, dtype=torch.int64, device=device)
    ended, tokens, trail = lengths > 0, lengths.new_empty(batch, beam, 0), totals.new_empty(batch, beam, 0)
    wanted_tokens = None if target is None else pad(target, (0, max_length), value=end)

    for step in range(max_length):
        log_probabilities, state = model.step(inputs, state)
        lengths = lengths + ~ended
        wanted = None if wanted_tokens is None else wanted_tokens[:, step]
        pool = _candidates(log_probabilities, totals, ended, lengths**length_penalty, end, forbidden, shortlist, wanted)
        best = largest(pool.keys.detach(), beam)
        parents, chosen = pool.parents.gather(1, best), pool.tokens.gather(1, best)
        exists = pool.keys.gather(1, best) != -math.inf
        chosen = chosen.masked_fill(~exists, end)

        if solver.is_exact and wanted is None:
            parent_weights, inputs, totals = None, model.embed(chosen), pool.totals.gather(1, best)
        else:
            log_weights = None if wanted is None else solver.log_weights(problem, pool.keys)
            weights = solver(problem, pool.keys) if log_weights is None else log_weights.exp()
            parent_weights, inputs, totals = _mix(model, pool, weights, log_probabilities.shape[1])
            totals = totals.masked_fill(~exists, -math.inf)
            if wanted is not None and log_weights is not None:
                trail = _extended(trail, parents, _wanted_log_weight(pool, log_weights, wanted))

        inputs = inputs.flatten(0, 1)
        state = inherited(model, state, parents, parent_weights, shared)
        tokens = _extended(tokens, parents, chosen)
        lengths, ended = lengths.gather(1, parents), chosen == end
        if ended.all() and (target is None or step + 1 >= target.shape[1]):
            break
    return Beams(tokens, totals / lengths**length_penalty, lengths, None if target is None else trail)


def _extended(histories: Tensor, parents: Tensor, latest: Tensor) -> Tensor:
    return torch.cat([histories.take_along_dim(parents[:, :, None], 1), latest[:, :, None]], 2)


class _Candidates(NamedTuple):
    """Each is (batch, candidates). `keys` are what is compared: `totals` after the length penalty."""

    parents: Tensor
    tokens: Tensor
    totals: Tensor
    keys: Tensor
    is_complete: bool


def _candidates(
    log_probabilities: Tensor,
    totals: Tensor,
    ended: Tensor,
    penalties: Tensor,
    end: int,
    forbidden: Sequence[int],
    shortlist: int | None,
    wanted: Tensor | None,
) -> _Candidates:
    (batch, beam), vocabulary = totals.shape, log_probabilities.shape[-1]
    if log_probabilities.shape != (batch * beam, vocabulary) or not 0 <= end < vocabulary:
        raise ValueError(
            f"step must return log-probabilities shaped ({batch * beam}, vocabulary), with the end token {end} among "
            f"them; got {tuple(log_probabilities.shape)}"
        )
    gains = log_probabilities.to(torch.promote_types(log_probabilities.dtype, torch.float32)).reshape(
        batch, beam * vocabulary
    )
    with torch.no_grad():
        keys = gains.view(batch, beam, vocabulary).clone()
        keys[:, :, list(forbidden)] = -math.inf
        keys[ended] = keys.new_full((vocabulary,), -math.inf).index_fill(0, ended.new_tensor(end, dtype=torch.int64), 0)
        keys = keys.add_(totals[:, :, None]).div_(penalties[:, :, None]).flatten(1)

    is_complete = shortlist is None or shortlist >= beam * vocabulary
    if shortlist is None or is_complete:
        indices = torch.arange(beam * vocabulary, device=keys.device).expand(batch, -1)
    else:
        indices = largest(keys, whole_number("shortlist", shortlist, beam))
    allowed = keys.gather(1, indices) != -math.inf
    if wanted is not None and not is_complete:
        extra = torch.arange(beam, device=keys.device) * vocabulary + wanted[:, None]
        is_new = (extra[:, :, None] != indices[:, None]).all(2)
        indices, allowed = (
            torch.cat([indices, extra], 1),
            torch.cat([allowed, is_new & (keys.gather(1, extra) != -math.inf)], 1),
        )

    parents = indices // vocabulary
    sums = totals.gather(1, parents) + gains.gather(1, indices).masked_fill(ended.gather(1, parents), 0)
    sums = sums.masked_fill(~allowed, -math.inf)
    return _Candidates(parents, indices % vocabulary, sums, sums / penalties.gather(1, parents), is_complete)


def _mix(model: StepModel, pool: _Candidates, weights: Tensor, vocabulary: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each new beam's weights on the old ones, its input and its total, from (batch, candidates, beam) weights."""
    batch, _, beam = weights.shape
    totals = (weights * pool.totals.masked_fill(pool.totals == -math.inf, 0)[:, :, None]).sum(1)
    if pool.is_complete:  # One table of embeddings serves every input and parent.
        by_parent = weights.reshape(batch, beam, vocabulary, beam)
        parent_weights, token_weights = by_parent.sum(2), by_parent.sum(1)
        vectors = model.embed(torch.arange(vocabulary, device=weights.device))
    else:
        parent_weights = weights.new_zeros(batch, beam, beam).scatter_add(
            1, pool.parents[:, :, None].expand_as(weights), weights
        )
        token_weights, vectors = weights, model.embed(pool.tokens)
    return parent_weights.mT, token_weights.mT.to(vectors.dtype) @ vectors, totals


def _wanted_log_weight(pool: _Candidates, log_weights: Tensor, wanted: Tensor) -> Tensor:
    """(batch, beam): summed over the parents."""
    counted = ((pool.tokens == wanted[:, None])[:, :, None]) & (log_weights != -math.inf)
    summed = log_weights.masked_fill(~counted, torch.finfo(log_weights.dtype).min).logsumexp(1)
    return summed.masked_fill(~counted.any(1), -math.inf)
