"""Tagging by a chain."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import boolean, whole_number
from diffopt.problems import Argmax, Chain
from diffopt.solvers import DifferentiableSolver

from ..core.batches import Batch
from ..core.data import Schema
from ..core.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.task import LossSpec, NetworkSpec
from ..core.words import WordEncoder, WordTask
from ..core.words.spelling import FIRST_KNOWN
from ..core.words.task import WordAccuracy
from .spans import SpanScores, numbered_spans, span_kinds


class Tagger(WordTask):
    """What the taggers share. A subclass writes `tags`.

    The headline is the accuracy over words, or the F1 of spans once the data has shown that its tags mark spans.
    """

    headline = "accuracy"
    _span_kinds: Sequence[str] = ()

    def tags(self, batch: Batch) -> Tensor:
        """(sentences, words) indices."""
        raise NotImplementedError

    def adopt(self, schema: Schema) -> None:
        super().adopt(schema)
        self._span_kinds = span_kinds(schema["classes"])
        self.headline = "span_f1" if self._span_kinds else "accuracy"
        self.validation_metrics, self.test_metrics = (self.make_metrics().to(self.device) for _ in range(2))

    def make_metrics(self) -> Metric:
        return SpanScores() if self._span_kinds else WordAccuracy(["accuracy"])

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return self._compared(batch, self.tags(batch))

    def _compared(self, batch: Batch, tags: Tensor) -> tuple[Tensor, ...]:
        """The metric's arguments for these tags."""
        assert self.schema is not None
        mask = self.real_words(batch)
        if not self._span_kinds:
            return mask, tags == batch[2]
        found, names = torch.zeros_like(batch[3], device="cpu"), self.schema["classes"]
        for row, (own, length) in enumerate(zip(tags.tolist(), mask.sum(1).tolist(), strict=True)):
            found[row, :length] = torch.tensor(numbered_spans([names[tag] for tag in own[:length]], self._span_kinds))
        found, true = found.to(tags.device), batch[3]
        return mask, tags == batch[2], found > 0, true > 0, (found == true) & (true > 0)

    def predictions(self, batch: Batch) -> pd.DataFrame:
        assert self.schema is not None
        return self.by_line(batch, tag=self.tags(batch)).map(self.schema["classes"].__getitem__)


class _ChainScores(nn.Module):
    def __init__(self, emissions: nn.Module, tags: int) -> None:
        super().__init__()
        self.emissions, self.transitions = emissions, nn.Parameter(torch.zeros(tags, tags))

    def forward(self, parts: Tensor) -> Tensor:
        return Chain.join(self.emissions(parts).float(), self.transitions.float())


class Tagging(Tagger):
    """An LSTM scores each word's tags, and a table scores each pair of neighbouring tags.

    Args:
        solver: One that supports `Chain`, or None for a loss that needs none.
        loss: Given the chain's scores and the true answer. `CrossEntropyLoss` is the baseline that tags each word
            alone.
        optimizer: AdamW's settings, or any torch optimizer.
        width: Of the words' vectors and of each LSTM.
        layers: Of LSTMs.
        dropout: After the vectors and after each layer.
        bidirectional: False lets a word's scores see only the words up to it.
        network: Your own, from (sentences, words, parts) indices below `inputs` to (sentences, words, `outputs`)
            scores.
        scheduler: Any torch scheduler.
    """

    target_kinds = ("answer", "class")

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "FenchelYoungLoss",
        optimizer: OptimizerSpec = Optimizer(lr=0.01),
        width: int = 96,
        layers: int = 1,
        dropout: float = 0.3,
        bidirectional: bool = True,
        *,
        network: NetworkSpec = None,
        scheduler: SchedulerSpec = None,
    ) -> None:
        super().__init__(solver, loss, optimizer, network=network, scheduler=scheduler)
        self.width, self.layers = whole_number("width", width, 1), whole_number("layers", layers, 1)
        self.dropout, self.bidirectional = dropout, boolean("bidirectional", bidirectional)

    def build_network(self, schema: Schema) -> nn.Module:
        tags = len(schema["classes"])
        emissions = self.users_network(schema, inputs=len(schema["parts"]) + FIRST_KNOWN, outputs=tags)
        if emissions is None:
            encoder = WordEncoder(schema, self.width, self.layers, self.dropout, self.bidirectional)
            emissions = nn.Sequential(encoder, nn.Linear(encoder.outputs, tags))
        return _ChainScores(emissions, tags)

    def batch_loss(self, batch: Batch) -> Tensor:
        scores, mask = self(batch[0]), self.real_words(batch)
        target = Chain.answer(batch[2], scores.shape[2], mask)
        if self.decides_words_alone:
            return (
                self.apply_loss(Argmax(), Chain.split(scores)[0][mask], Chain.split(target)[0][mask])
                * mask.sum()
                / len(mask)
            )
        return self.apply_loss(Chain(), scores, target, Chain.mask_of(mask, scores.shape[2]))

    def tags(self, batch: Batch) -> Tensor:
        scores = self(batch[0])
        if not self.decides_words_alone:
            scores = Chain().solve(scores, Chain.mask_of(self.real_words(batch), scores.shape[2]))
        return Chain.split(scores)[0].argmax(2)
