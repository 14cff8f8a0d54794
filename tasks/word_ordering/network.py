"""An LSTM that reads the words so far, and points at the next one in the bag."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from ..core.data.task_data import Schema
from ..core.text.decoding import normalised
from ..core.text.encoder import WordVectors
from ..core.training.networks import advance_lstm

State = tuple[Tensor, Tensor, Tensor]


class Pointer(nn.Module):
    """Embed a batch of bags, and return the model that picks their words."""

    def __init__(self, schema: Schema, width: int, dropout: float) -> None:
        super().__init__()
        self.words, self.start = WordVectors(schema, width, dropout), nn.Parameter(torch.zeros(width))
        self.summary, self.lstm = nn.Linear(width, width), nn.LSTM(width, width, batch_first=True)
        self.key = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.query = nn.Linear(width, width)

    def forward(self, parts: Tensor, kinds: Tensor, normalisation: float) -> "Bags":
        words, is_word = self.words(parts), (kinds != 0)[:, :, None]
        summary = self.summary((words * is_word).sum(1) / is_word.sum(1).clamp(min=1))
        vectors = torch.cat([words, self.start.repeat(len(words), 1, 1)], 1)
        return Bags(self, vectors, words + self.key(words), summary, kinds, normalisation)


class Bags(NamedTuple):
    """The network for one batch of bags. It is a `diffopt.StepModel` whose tokens are indices into the bag.

    The index after the last stands for the start. The mask of used words is boolean, so a soft beam does not mix it,
    and it follows the exact choice.
    """

    network: Pointer
    vectors: Tensor
    keys: Tensor
    summary: Tensor
    kinds: Tensor
    normalisation: float

    @property
    def start(self) -> int:
        return self.kinds.shape[1]

    def first_state(self) -> State:
        return self.summary.tanh(), self.summary, self.kinds.new_zeros(self.vectors.shape[:2], dtype=torch.bool)

    def embed(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return one_hot(tokens, self.start + 1).to(self.vectors.dtype), tokens

    def step(self, inputs: tuple[Tensor, Tensor], state: State) -> tuple[Tensor, State]:
        (weights, tokens), (hidden, cell, used), bags = inputs, state, len(self.kinds)
        latest = weights.view(bags, -1, self.start + 1) @ self.vectors
        _, (hidden, cell) = advance_lstm(self.network.lstm, latest.flatten(0, 1)[:, None], hidden, cell)
        used = used.scatter(1, tokens[:, None], True)
        scores = self._scores(hidden.view_as(latest), used.view(bags, -1, self.start + 1)).flatten(0, 1)
        return normalised(scores, self.normalisation), (hidden, cell, used)

    def forced_scores(self, order: Tensor) -> Tensor:
        earlier = pad(order[:, :-1], (1, 0), value=self.start)
        inputs = self.vectors.take_along_dim(earlier[:, :, None], 1)
        outputs, _ = advance_lstm(self.network.lstm, inputs, *self.first_state()[:2])
        return self._scores(outputs, one_hot(earlier, self.start + 1).cumsum(1) > 0)

    def _scores(self, outputs: Tensor, used: Tensor) -> Tensor:
        """Score the next word. Of equal words only the first unused one may follow, so no two hypotheses are equal."""
        kinds, unused = self.kinds[:, None], ~used[:, :, :-1]
        waits = pad((kinds[:, :, 1:] == kinds[:, :, :-1]) & unused[:, :, :-1], (1, 0))
        scores: Tensor = self.network.query(outputs) @ self.keys.mT
        return scores.float().masked_fill(~unused | waits | (kinds == 0), -math.inf)
