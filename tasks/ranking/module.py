"""The label-ranking task."""

from collections.abc import Sequence

import pandas as pd
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.problems import Ranks
from diffopt.solvers import DifferentiableSolver

from ..base import LossSpec, Optimizer, Task
from ..data import Batch, Schema
from ..networks import table_network
from .metrics import RankingMetrics


class LabelRanking(Task):
    """Score each label, so that the `Ranks` of the scores are the true ranks. Rank 1 is best, so scores are costs.

    Args:
        solver: One that supports `Ranks`, or None to regress on the ranks with `SquaredLoss`.
        loss: Given the scores and the true ranks.
        optimizer: AdamW's settings.
        hidden: Widths of the hidden layers. None make a linear model.
        dropout: After each hidden layer.
    """

    headline = "spearman"

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "FenchelYoungLoss",
        optimizer: Optimizer = Optimizer(lr=0.05),
        hidden: Sequence[int] = (),
        dropout: float = 0.0,
    ) -> None:
        super().__init__(solver, loss, optimizer)
        self.hidden = hidden
        self.dropout = dropout

    def build_network(self, schema: Schema) -> nn.Module:
        self.labels: list[str] = schema["labels"]
        return table_network(schema, self.hidden, len(self.labels), self.dropout)

    def make_metrics(self) -> Metric:
        return RankingMetrics()

    def forward(self, inputs: Tensor) -> Tensor:
        # Centred on the middle rank. No solver notices, and regression on the ranks need not learn it.
        return super().forward(inputs).float() + (len(self.labels) + 1) / 2

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.apply_loss(Ranks(), self(batch[0]), batch[1])

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return Ranks().solve(self(batch[0])), batch[1]

    def predictions(self, batch: Batch) -> pd.DataFrame:
        return pd.DataFrame(Ranks().solve(self(batch[0])).long().tolist(), columns=self.labels)
