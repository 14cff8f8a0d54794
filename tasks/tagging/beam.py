"""Tagging from left to right, by a model that must commit to each tag before it has seen the next word."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from diffopt.arguments import whole_number
from diffopt.beam import Merge, Rules
from diffopt.solvers import DifferentiableSolver

from ..core.data.batches import Batch
from ..core.data.task_data import Schema
from ..core.text.decoding import BeamTask, Decoding, normalised
from ..core.text.encoder import WordVectors
from ..core.training.networks import advance_lstm
from ..core.training.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.training.task import LossSpec
from .module import Tagger

State = tuple[Tensor, Tensor, int]


class _LeftToRight(nn.Module):
    """An LSTM that reads each word with the tag before it. The index after the last tag stands for the start."""

    def __init__(self, schema: Schema, width: int, dropout: float) -> None:
        super().__init__()
        self.start = len(schema["classes"])
        self.words, self.tags = WordVectors(schema, width, dropout), nn.Embedding(self.start + 1, width // 2)
        self.lstm, self.scores = nn.LSTM(width + width // 2, width, batch_first=True), nn.Linear(width, self.start)

    def forward(
        self, words: Tensor, tags: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        outputs, state = advance_lstm(self.lstm, torch.cat([words, tags.to(words.dtype)], 2), hidden, cell)
        return self.scores(outputs).float(), state


class _TagStepModel(NamedTuple):
    """The network for one batch of embedded words. It is a `diffopt.StepModel`."""

    network: _LeftToRight
    words: tuple[Tensor, ...]
    normalisation: float

    def embed(self, tokens: Tensor) -> Tensor:
        vectors: Tensor = self.network.tags(tokens)
        return vectors

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell, place = state
        words = self.words[place][:, None].expand(-1, len(inputs) // len(self.words[0]), -1).flatten(0, 1)
        scores, (hidden, cell) = self.network(words[:, None], inputs[:, None], hidden, cell)
        return normalised(scores[:, 0], self.normalisation), (hidden, cell, place + 1)


def _scheme_rules(penalties: Tensor, is_word: Tensor) -> Rules:
    """Return the beam's rules that penalise tags which break the scheme."""
    table, lengths = penalties.to(is_word.device), is_word.sum(1)

    def rules(tags: Tensor, scores: Tensor, steps_left: int) -> Tensor:
        is_last = (lengths == tags.shape[1] + 1).repeat_interleave(len(tags) // len(lengths))
        return scores + table[pad(tags, (1, 0), value=-1)[:, -1], :-1] + is_last[:, None] * table[:-1, -1]

    return rules


class BeamTagging(BeamTask, Tagger):
    """Tag words from left to right, trained by teacher forcing or through the beam. Validation chooses how to decode.

    Args:
        solver: For a beam loss, a solver that supports `SortedTopK`. None is the hard beam.
        loss: `CrossEntropyLoss` for teacher forcing, or a `BeamLoss`.
        optimizer: AdamW's settings, or any torch optimizer.
        beam: Number of beams.
        merge: How a soft beam merges hypotheses, as in `beam_search`.
        self_normalise: A factor on the squared log-sum-exp of each step's scores under teacher forcing. It keeps raw
            scores near log-probabilities.
        decoding: A beam on "log-probabilities" or on "raw" scores, "greedy", or whichever did "best" at the latest
            validation.
        width: Size of the embeddings and of the LSTM's state.
        dropout: Dropout rate after the embeddings.
        scheduler: Any torch scheduler.
        normalisation: The share of each step's log-sum-exp that decoding subtracts from "raw" scores. After teacher
            forcing, about a half can decode better than none or all.
    """

    network: _LeftToRight

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "CrossEntropyLoss",
        optimizer: OptimizerSpec = Optimizer(lr=0.01),
        beam: int = 3,
        merge: Merge = "mean",
        self_normalise: float = 0.1,
        decoding: Decoding = "best",
        width: int = 64,
        dropout: float = 0.2,
        *,
        scheduler: SchedulerSpec = None,
        normalisation: float = 0.0,
    ) -> None:
        super().__init__(solver, loss, optimizer, scheduler, beam, merge, self_normalise, decoding, normalisation)
        self.width, self.dropout = whole_number("width", width, 2), dropout

    def build_network(self, schema: Schema) -> nn.Module:
        return _LeftToRight(schema, self.width, self.dropout)

    def search(self, batch: Batch, normalisation: float) -> dict[str, Any]:
        words = self.network.words(batch[0])
        model, zeros = _TagStepModel(self.network, words.unbind(1), normalisation), torch.zeros_like(words[:, 0])
        rules = None if self._penalties is None else _scheme_rules(self._penalties, self.real_words(batch))
        return {"model": model, "state": (zeros, zeros, 0), "start": self.network.start, "rules": rules}

    def forced_scores(self, batch: Batch) -> Tensor:
        words = self.network.words(batch[0])
        earlier = self.network.tags(pad(batch[2][:, :-1], (1, 0), value=self.network.start))
        scores: Tensor = self.network(words, earlier, torch.zeros_like(words[:, 0]), torch.zeros_like(words[:, 0]))[0]
        return scores

    def tags(self, batch: Batch) -> Tensor:
        return self.decisions(batch, self.chosen_decoding)

    def evaluate_as(self, batch: Batch, decoding: str) -> tuple[Tensor, ...]:
        return self._compare_tags(batch, self.decisions(batch, decoding))
