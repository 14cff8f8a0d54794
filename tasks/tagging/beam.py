"""Tagging from left to right, by a model that must commit to each tag before it has seen the next word."""

from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from diffopt import beam_search
from diffopt.arguments import one_of, real_number, whole_number
from diffopt.beam import Merge
from diffopt.losses import BeamLoss, CrossEntropyLoss
from diffopt.problems import Argmax
from diffopt.solvers import DifferentiableSolver

from ..core.batches import Batch
from ..core.data import Schema
from ..core.networks import advance_lstm
from ..core.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.task import LossSpec
from ..core.words import WordVectors
from .module import Tagger

_DECODINGS = ("log-probabilities", "raw", "greedy")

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


class _Reader(NamedTuple):
    """The network with one batch of words in mind. It is a `diffopt.StepModel`."""

    network: _LeftToRight
    words: tuple[Tensor, ...]
    is_normalised: bool

    def embed(self, tokens: Tensor) -> Tensor:
        vectors: Tensor = self.network.tags(tokens)
        return vectors

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell, place = state
        words = self.words[place][:, None].expand(-1, len(inputs) // len(self.words[0]), -1).flatten(0, 1)
        scores, (hidden, cell) = self.network(words[:, None], inputs[:, None], hidden, cell)
        return scores[:, 0].log_softmax(1) if self.is_normalised else scores[:, 0], (hidden, cell, place + 1)


class BeamTagging(Tagger):
    """Train by teacher forcing, or through the beam on raw scores. Validation chooses how to decode.

    Args:
        solver: For a beam loss, one that supports `SortedTopK`. None is the hard beam.
        loss: `CrossEntropyLoss` for teacher forcing, or a `BeamLoss`.
        optimizer: AdamW's settings, or any torch optimizer.
        beam: Number of beams.
        merge: As for `beam_search`.
        self_normalise: A factor on the squared log-sum-exp of each step's scores under teacher forcing. It keeps raw
            scores near log-probabilities.
        decoding: A beam on "log-probabilities" or on "raw" scores, "greedy", or whichever did "best" at the latest
            validation.
        width: Of the words' vectors and of the LSTM.
        dropout: After the vectors.
        scheduler: Any torch scheduler.
    """

    network: _LeftToRight
    best_decoding: Tensor

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "CrossEntropyLoss",
        optimizer: OptimizerSpec = Optimizer(lr=0.01),
        beam: int = 3,
        merge: Merge = "mean",
        self_normalise: float = 0.1,
        decoding: Literal["best", "log-probabilities", "raw", "greedy"] = "best",
        width: int = 64,
        dropout: float = 0.2,
        *,
        scheduler: SchedulerSpec = None,
    ) -> None:
        super().__init__(solver, loss, optimizer, scheduler=scheduler)
        if not isinstance(self.criterion, BeamLoss | CrossEntropyLoss):
            raise ValueError(f"BeamTagging needs CrossEntropyLoss or a BeamLoss, got {type(self.criterion).__name__}")
        self.beam, self.merge = whole_number("beam", beam, 1), one_of("merge", merge, get_args(Merge))
        self.self_normalise = real_number("self_normalise", self_normalise, 0)
        self.decoding = one_of("decoding", decoding, ("best", *_DECODINGS))
        self.width, self.dropout = whole_number("width", width, 2), dropout
        self.register_buffer("best_decoding", torch.tensor(0))

    def adopt(self, schema: Schema) -> None:
        super().adopt(schema)
        self.by_decoding: Any = nn.ModuleList(self.make_metrics() for _ in _DECODINGS).to(self.device)

    def build_network(self, schema: Schema) -> nn.Module:
        return _LeftToRight(schema, self.width, self.dropout)

    def _search(self, batch: Batch, decoding: str) -> dict[str, Any]:
        words = self.network.words(batch[0])
        return {
            "model": _Reader(self.network, words.unbind(1), is_normalised=decoding == "log-probabilities"),
            "state": (torch.zeros_like(words[:, 0]), torch.zeros_like(words[:, 0]), 0),
            "beam": 1 if decoding == "greedy" else self.beam,
            "start": self.network.start,
            "max_length": words.shape[1],
            "lengths": self.real_words(batch).sum(1),
        }

    def batch_loss(self, batch: Batch) -> Tensor:
        mask, tags = self.real_words(batch), batch[2]
        if isinstance(self.criterion, BeamLoss):
            loss: Tensor = self.criterion(target=tags, mask=mask, merge=self.merge, **self._search(batch, "raw"))
            return loss
        words = self.network.words(batch[0])
        earlier = self.network.tags(pad(tags[:, :-1], (1, 0), value=self.network.start))
        scores = self.network(words, earlier, torch.zeros_like(words[:, 0]), torch.zeros_like(words[:, 0]))[0][mask]
        loss = self.apply_loss(Argmax(), scores, nn.functional.one_hot(tags[mask], scores.shape[1]))
        for_each_word: Tensor = loss + self.self_normalise * scores.logsumexp(1).square().mean()
        return for_each_word * mask.sum() / len(mask)

    def tags(self, batch: Batch, decoding: str | None = None) -> Tensor:
        if len(batch[0]) == 0:
            return batch[1]
        chosen = decoding or (_DECODINGS[self.best_decoding] if self.decoding == "best" else self.decoding)
        found = beam_search(**self._search(batch, chosen)).tokens[:, 0]
        return pad(found, (0, batch[1].shape[1] - found.shape[1]))

    def validation_step(self, batch: Batch, index: int) -> None:
        if self.decoding != "best":
            super().validation_step(batch, index)
            return
        for decoding, metrics in zip(_DECODINGS, self.by_decoding, strict=True):
            metrics.update(*self._compared(batch, self.tags(batch, decoding)))

    def on_validation_epoch_end(self) -> None:
        if self.decoding != "best":
            super().on_validation_epoch_end()
            return
        self.best_decoding = torch.stack([each.compute()[self.headline] for each in self.by_decoding]).argmax()
        self._log_metrics("val", self.by_decoding[int(self.best_decoding)])
        for metrics in self.by_decoding:
            metrics.reset()
