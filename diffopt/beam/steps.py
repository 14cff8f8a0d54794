"""The steps of a beam search, one at a time, for the search itself and for the losses through it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, get_args

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..arguments import one_of, real_number, whole_number
from ..kernels.selection import largest
from ..problems import SortedTopK
from ..solvers import DifferentiableSolver
from .log_weights import logarithm_of_weights
from .state import first_tensor, for_each_beam, inherited, tensors_in

Merge = Literal["mean", "logsumexp", "exact"]


class StepModel(Protocol):
    """A decoder. Its rows are the beams of the first input, then those of the second, and so on.

    An object in the state that holds tensors, such as a cache, must be told which rows go on. If the model has a method
    `reorder(object, rows)`, that returns the object for the old rows of these indices. Otherwise the object's own
    `reorder_cache(rows)`, which the caches of Transformers have, is called to do so in place.
    """

    def embed(self, tokens: Tensor) -> Tensor:
        """From token indices of any shape to their vectors, in one more dimension."""

    def step(self, inputs: Tensor, state: Any) -> tuple[Tensor, Any]:
        """From (rows, features) and a state to (rows, vocabulary) scores and the next state.

        The scores may be log-probabilities or unnormalised. One of `-inf` forbids that token. The state must not be
        changed in place.
        """


class Candidates(NamedTuple):
    """Each is (batch, candidates). `keys` are what is compared: `totals` after the length penalty."""

    parents: Tensor
    tokens: Tensor
    totals: Tensor
    keys: Tensor
    is_complete: bool


class Step(NamedTuple):
    """One step, from the old beams to the new.

    Attributes:
        gains: (batch, beam, vocabulary): what each token adds to each old beam, or `-inf` if it may not follow.
        candidates: What the solver chose among.
        best: (batch, beam): the candidate that each new beam is, by the exact choice.
        weights: (batch, candidates, beam): the solver's choice, or None if that is the exact one.
        log_weights: Their logarithms, if tokens were wanted.
        parents: (batch, beam), of the new beams, as are the rest.
        tokens: The latest.
        totals: The scores so far.
        lengths: Counting the end token.
    """

    gains: Tensor
    candidates: Candidates
    best: Tensor
    weights: Tensor | None
    log_weights: Tensor | None
    parents: Tensor
    tokens: Tensor
    totals: Tensor
    lengths: Tensor

    def carried(self, by_candidate: Tensor) -> Tensor:
        """(batch, beam): each new beam's mixture of finite values that the candidates have."""
        if self.weights is None:
            return by_candidate.gather(1, self.best)
        return (self.weights * by_candidate[:, :, None]).sum(1)


@dataclass(kw_only=True)
class Search:
    """The settings that `beam_search` describes."""

    solver: DifferentiableSolver
    beam: int
    max_length: int
    start: int | None = None
    end: int | None = None
    length_penalty: float = 0.0
    forbidden: Sequence[int] = ()
    shortlist: int | None = None
    prompt: Tensor | None = None
    lengths: Tensor | None = None
    merge: Merge = "mean"

    def __post_init__(self) -> None:
        whole_number("beam", self.beam, 1)
        whole_number("max_length", self.max_length, 1)
        real_number("length_penalty", self.length_penalty, 0)
        one_of("merge", self.merge, get_args(Merge))
        if self.start is None and (self.prompt is None or self.prompt.numel() == 0):
            raise ValueError("beam_search needs a start token or a prompt")
        if self.prompt is not None and self.prompt.ndim != 2:
            raise ValueError(f"prompt must be shaped (batch, length), got {tuple(self.prompt.shape)}")

    @property
    def padding(self) -> int:
        """The token of a beam that has ended."""
        return self.end or 0

    def begin(self, model: StepModel, state: Any, beam: int) -> tuple[Tensor, Any, list[Tensor]]:
        """The first inputs and state of so many beams an input, and the state's tensors before any step."""
        first = first_tensor(state if self.prompt is None else (state, self.prompt))
        if self.lengths is not None and self.lengths.shape != first.shape[:1]:
            raise ValueError(f"lengths must be shaped ({len(first)},), got {tuple(self.lengths.shape)}")
        state = for_each_beam(model, state, torch.arange(len(first), device=first.device).repeat_interleave(beam))
        shared = tensors_in(state)
        given = first.new_empty((len(first), 0), dtype=torch.int64) if self.prompt is None else self.prompt
        given = given if self.start is None else pad(given, (1, 0), value=self.start)
        *earlier, latest = given.repeat_interleave(beam, 0).unbind(1)
        for token in earlier:
            _, state = model.step(model.embed(token), state)
        return model.embed(latest), state, shared

    def steps(self, model: StepModel, state: Any, target: Tensor | None = None) -> Iterator[Step]:
        """Until all beams have ended. A `target`'s tokens always reach the solver, and it is followed to its end."""
        beam, problem = self.beam, SortedTopK(self.beam)
        inputs, state, shared = self.begin(model, state, beam)
        batch, device = len(inputs) // beam, inputs.device
        if target is not None and (target.ndim != 2 or len(target) != batch):
            raise ValueError(f"target must be shaped ({batch}, steps), got {tuple(target.shape)}")
        totals = torch.where(torch.arange(beam, device=device) == 0, 0, -math.inf).expand(batch, beam)
        lengths = torch.zeros(batch, beam, dtype=torch.int64, device=device)
        ended = lengths > 0 if self.lengths is None else lengths >= self.lengths[:, None]
        wanted_tokens = None if target is None else pad(target, (0, self.max_length), value=self.padding)

        for number in range(self.max_length):
            scores, state = model.step(inputs, state)
            gains, lengths = self._gains(scores, ended), lengths + ~ended
            wanted = None if wanted_tokens is None else wanted_tokens[:, number]
            pool = self._candidates(gains, totals, lengths, wanted)
            best = largest(pool.keys.detach(), beam)
            parents, exists = pool.parents.gather(1, best), pool.keys.gather(1, best) != -math.inf
            chosen = pool.tokens.gather(1, best).masked_fill(~exists, self.padding)
            weights = log_weights = parent_weights = None
            if wanted is not None or not self.solver.is_exact:
                log_weights = None if wanted is None else logarithm_of_weights(self.solver, problem, pool.keys)
                weights = self.solver(problem, pool.keys) if log_weights is None else log_weights.exp()
            if weights is None or self.merge == "exact":
                inputs, totals = model.embed(chosen), pool.totals.gather(1, best)
            else:
                parent_weights, inputs = _mix(model, pool, weights, gains.shape[2])
                totals = self._merged(pool, weights, best).masked_fill(~exists, -math.inf)
            inputs, lengths = inputs.flatten(0, 1), lengths.gather(1, parents)
            state = inherited(model, state, parents, parent_weights, shared)
            yield Step(gains, pool, best, weights, log_weights, parents, chosen, totals, lengths)

            ended = ~exists if self.end is None else chosen == self.end
            ended = ended if self.lengths is None else ended | (number + 1 >= self.lengths[:, None])
            if ended.all() and (target is None or number + 1 >= target.shape[1]):
                return

    def _gains(self, scores: Tensor, ended: Tensor) -> Tensor:
        """A beam that has ended offers only its padding, at no cost."""
        rows, vocabulary = ended.numel(), scores.shape[-1]
        if scores.shape != (rows, vocabulary) or not 0 <= self.padding < vocabulary:
            raise ValueError(
                f"step must return log-probabilities or other scores shaped ({rows}, vocabulary), with the end token "
                f"{self.end} among them; got {tuple(scores.shape)}"
            )
        gains = scores.to(torch.promote_types(scores.dtype, torch.float32)).reshape(*ended.shape, vocabulary)
        if self.forbidden:
            gains = gains.index_fill(2, torch.tensor(self.forbidden, device=gains.device), -math.inf)
        only_padding = torch.where(torch.arange(vocabulary, device=gains.device) == self.padding, 0, -math.inf)
        return torch.where(ended[:, :, None], only_padding, gains)

    def _candidates(self, gains: Tensor, totals: Tensor, lengths: Tensor, wanted: Tensor | None) -> Candidates:
        (batch, beam, vocabulary), penalties = gains.shape, lengths.clamp(min=1) ** self.length_penalty
        is_complete = self.shortlist is None or self.shortlist >= beam * vocabulary
        if is_complete:
            indices = torch.arange(beam * vocabulary, device=gains.device).expand(batch, -1)
            parents, sums = indices // vocabulary, (gains + totals[:, :, None]).flatten(1)
        else:
            keys = (gains.detach() + totals.detach()[:, :, None]).div_(penalties[:, :, None]).flatten(1)
            indices = largest(keys, whole_number("shortlist", self.shortlist, beam))
            is_repeated = torch.zeros_like(indices, dtype=torch.bool)
            if wanted is not None:
                extra = torch.arange(beam, device=gains.device) * vocabulary + wanted[:, None]
                is_repeated = torch.cat([is_repeated, (extra[:, :, None] == indices[:, None]).any(2)], 1)
                indices = torch.cat([indices, extra], 1)
            parents = indices // vocabulary
            sums = (totals.gather(1, parents) + gains.flatten(1).gather(1, indices)).masked_fill(is_repeated, -math.inf)
        keys = sums / penalties.gather(1, parents) if self.length_penalty else sums
        return Candidates(parents, indices % vocabulary, sums, keys, is_complete)

    def _merged(self, pool: Candidates, weights: Tensor, best: Tensor) -> Tensor:
        """The new beams' totals."""
        is_absent = (pool.totals == -math.inf)[:, :, None]
        totals = pool.totals[:, :, None].masked_fill(is_absent, 0)
        if self.merge == "mean":
            return (weights * totals).sum(1)
        # From the exact choice's total. A candidate far above that has next to no weight in this beam.
        origin = totals.detach().gather(1, best[:, :, None]).mT
        masses = (weights * (totals - origin).clamp(max=30).exp()).sum(1)
        return origin[:, 0] + masses.clamp(min=1e-30).log()


def _mix(model: StepModel, pool: Candidates, weights: Tensor, vocabulary: int) -> tuple[Tensor, Tensor]:
    """Each new beam's weights on the old ones, and its input, from (batch, candidates, beam) weights."""
    batch, _, beam = weights.shape
    if pool.is_complete:  # One table of embeddings serves every input and parent.
        by_parent = weights.reshape(batch, beam, vocabulary, beam)
        parent_weights, token_weights = by_parent.sum(2), by_parent.sum(1)
        vectors = model.embed(torch.arange(vocabulary, device=weights.device))
    else:
        places = pool.parents[:, :, None].expand_as(weights)
        parent_weights = weights.new_zeros(batch, beam, beam).scatter_add(1, places, weights)
        token_weights, vectors = weights, model.embed(pool.tokens)
    return parent_weights.mT, token_weights.mT.to(vectors.dtype) @ vectors
