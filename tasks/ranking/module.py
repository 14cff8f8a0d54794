"""The label-ranking task."""

from collections.abc import Sequence

import pandas as pd
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.problems import Ranks
from diffopt.problems.ties import average_ranks
from diffopt.solvers import DifferentiableSolver

from ..core.batches import Batch
from ..core.data import Schema
from ..core.networks import table_network
from ..core.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.task import LossSpec, NetworkSpec, Task
from .metrics import RankingMetrics


class LabelRanking(Task):
    """Score each label, so that the `Ranks` of the scores are the true ranks. Rank 1 is best, so scores are costs.

    Args:
        solver: One that supports `Ranks`, or None to regress on the ranks with `SquaredLoss`.
        loss: Given the scores and the true ranks.
        optimizer: AdamW's settings, or any torch optimizer.
        hidden: Widths of the hidden layers. Without any, the model is linear.
        dropout: After each hidden layer.
        network: Your own, from standardised features to a score for each label.
        scheduler: Any torch scheduler.
    """

    headline = "spearman"
    score_range = (-1.0, 1.0)
    target_kinds = ("answer", "order", "values")

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "FenchelYoungLoss",
        optimizer: OptimizerSpec = Optimizer(lr=0.05),
        hidden: Sequence[int] = (),
        dropout: float = 0.0,
        *,
        network: NetworkSpec = None,
        scheduler: SchedulerSpec = None,
    ) -> None:
        super().__init__(solver, loss, optimizer, network=network, scheduler=scheduler)
        self.hidden = hidden
        self.dropout = dropout

    def build_network(self, schema: Schema) -> nn.Module:
        self.labels: list[str] = schema["labels"]
        return table_network(self, schema, self.hidden, len(self.labels), self.dropout)

    def make_metrics(self) -> Metric:
        return RankingMetrics()

    def forward(self, inputs: Tensor) -> Tensor:
        # Centred on the middle rank. No solver notices, and regression on the ranks need not learn it.
        return super().forward(inputs).float() + (len(self.labels) + 1) / 2

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.apply_loss(Ranks(), self(batch[0]), batch[1])

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return average_ranks(self(batch[0])), batch[1]

    def predictions(self, batch: Batch) -> pd.DataFrame:
        return pd.DataFrame(Ranks().solve(self(batch[0])).long().tolist(), columns=self.labels)
