"""The word-ordering task."""

from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import ArgumentTypeError, whole_number
from diffopt.beam import Merge
from diffopt.solvers import DifferentiableSolver

from ..core.data.batches import Batch
from ..core.data.task_data import Schema
from ..core.storage.atomic_files import write_atomically
from ..core.text.bleu import Bleu, sentence_statistics
from ..core.text.decoding import BeamTask, Decoding
from ..core.training.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.training.task import LossSpec
from .data import BagData
from .network import Pointer


class WordOrdering(BeamTask):
    """Order a bag of words by picking them one by one. The score is BLEU on the words in lower case.

    Args:
        solver: For a beam loss, a solver that supports `SortedTopK`. None is the hard beam.
        loss: A `BeamLoss`, or `CrossEntropyLoss` for teacher forcing.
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

    headline = "bleu"
    score_range = (0.0, 100.0)
    prediction_file = "sentences.txt"

    network: Pointer

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "BeamLikelihoodLoss",
        optimizer: OptimizerSpec = Optimizer(lr=0.01),
        beam: int = 5,
        merge: Merge = "mean",
        self_normalise: float = 0.1,
        decoding: Decoding = "best",
        width: int = 96,
        dropout: float = 0.1,
        *,
        scheduler: SchedulerSpec = None,
        normalisation: float = 0.0,
    ) -> None:
        super().__init__(solver, loss, optimizer, scheduler, beam, merge, self_normalise, decoding, normalisation)
        self.width, self.dropout = whole_number("width", width, 1), dropout

    def build_network(self, schema: Schema) -> nn.Module:
        return Pointer(schema, self.width, self.dropout)

    def make_metrics(self) -> Metric:
        return Bleu()

    def search(self, batch: Batch, normalisation: float) -> dict[str, Any]:
        bags = self.network(batch[0], batch[1], normalisation)
        return {"model": bags, "state": bags.first_state(), "start": bags.start}

    def forced_scores(self, batch: Batch) -> Tensor:
        scores: Tensor = self.network(batch[0], batch[1], normalisation=0).forced_scores(batch[2])
        return scores

    def evaluate_as(self, batch: Batch, decoding: str) -> tuple[Tensor, ...]:
        kinds = (
            _by_sentence(batch, batch[1].gather(1, order)) for order in (self.decisions(batch, decoding), batch[2])
        )
        found, true = ([" ".join(map(str, sentence)) for sentence in each] for each in kinds)
        return (sentence_statistics(found, true, None).to(self.device),)

    def predictions(self, batch: Batch) -> pd.DataFrame:
        if not isinstance(data := self.data, BagData):
            raise ArgumentTypeError("WordOrdering takes the words that it predicts from a BagData")
        rows, orders = batch[3].tolist(), _by_sentence(batch, self.decisions(batch, self.chosen_decoding))
        sentences = [" ".join(data.bags[row][at] for at in order) for row, order in zip(rows, orders, strict=True)]
        return pd.DataFrame({"sentence": sentences}, pd.Index(rows, name="row"))

    def write_predictions(self, table: pd.DataFrame, path: Path) -> None:
        write_atomically(path, "".join(f"{line}\n" for line in table["sentence"]))


def _by_sentence(batch: Batch, by_word: Tensor) -> list[list[int]]:
    """Return each sentence's values as a list, without the padding."""
    return [row[:length] for row, length in zip(by_word.tolist(), (batch[1] != 0).sum(1).tolist(), strict=True)]
