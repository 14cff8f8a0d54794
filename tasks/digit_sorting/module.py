"""The digit-sorting task."""

import pandas as pd
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import whole_number
from diffopt.problems import Ranks
from diffopt.solvers import DifferentiableSolver

from ..base import LossSpec, Optimizer, Task
from ..data import Batch, Schema
from ..metrics import InstanceMeans
from .network import NumberScorer


class SortingAccuracy(InstanceMeans):
    """The share of sequences in exactly the right order, and of numbers in the right place. Equal numbers may swap."""

    names = ("exact_order", "element_accuracy")

    def score(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        scores, numbers = tensors
        in_place = numbers.gather(1, scores.argsort(stable=True)) == numbers.sort().values
        return in_place.all(1), in_place.double().mean(1)


class DigitSorting(Task):
    """Score each number's image, given only the ranks within each training sequence.

    Args:
        solver: One that the loss can use.
        loss: Given the scores and the true ranks.
        optimizer: AdamW's settings.
        width: Channels of the first convolution.
    """

    headline = "exact_order"

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "PermutationCrossEntropyLoss",
        optimizer: Optimizer = Optimizer(lr=0.003),
        width: int = 16,
    ) -> None:
        super().__init__(solver, loss, optimizer)
        self.width = whole_number("width", width, 1)

    def build_network(self, schema: Schema) -> nn.Module:
        return NumberScorer(schema, self.width)

    def make_metrics(self) -> Metric:
        return SortingAccuracy()

    def batch_loss(self, batch: Batch) -> Tensor:
        return self.apply_loss(Ranks(), self(batch[0]), Ranks().solve(batch[1].double()))

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return self(batch[0]), batch[1]

    def predictions(self, batch: Batch) -> pd.DataFrame:
        return pd.DataFrame(Ranks().solve(self(batch[0])).long().tolist()).rename(columns=lambda i: f"rank_{i + 1}")
