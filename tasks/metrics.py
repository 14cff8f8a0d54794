"""The common shape of the tasks' metrics."""

from typing import ClassVar

import torch
from torch import Tensor
from torchmetrics import Metric


class InstanceMeans(Metric):
    """Named scores of each instance, averaged over all batches and processes. A subclass writes `score`."""

    names: ClassVar[tuple[str, ...]]
    full_state_update = False

    sums: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(len(self.names), dtype=torch.float64), "sum")
        self.add_state("count", torch.tensor(0), "sum")

    def score(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """For each name, one value an instance."""
        raise NotImplementedError

    def update(self, *tensors: Tensor) -> None:
        scores = torch.stack([each.double() for each in self.score(*tensors)])
        self.sums += scores.sum(1)
        self.count += scores.shape[1]

    def compute(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self.sums / self.count, strict=True))
