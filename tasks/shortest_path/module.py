"""The shortest-path task."""

from typing import TYPE_CHECKING, Literal

import pandas as pd
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import one_of
from diffopt.problems import GridPath
from diffopt.solvers import DifferentiableSolver, Perturbed

from ..base import LossSpec, Optimizer, Task
from ..data import Batch, Schema
from .metrics import PathMetrics
from .networks import MapEncoder, map_network, with_context

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURED_MAPS = 2


class ShortestPath(Task):
    """Predict each cell's cost from the image, and take the cheapest path from corner to corner.

    Args:
        solver: One that supports `GridPath`, or None for a loss that needs none.
        loss: Given the predicted costs and the target.
        optimizer: AdamW's settings.
        encoder: "small", or the papers' "resnet18".
        target: "paths" learns from the true paths alone. "costs" gives the loss the true costs, for regression and
            SPO+. "cells" is the baseline with no solver: the network says which cells are on the path.
        neighbors: 4 or 8.
    """

    headline = "optimal_cost"

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "FenchelYoungLoss",
        optimizer: Optimizer = Optimizer(),
        encoder: MapEncoder = "small",
        target: Literal["paths", "costs", "cells"] = "paths",
        neighbors: int = 8,
    ) -> None:
        self.problem = GridPath(neighbors)
        self.neighbors = neighbors
        super().__init__(solver, loss, optimizer)
        self.encoder = one_of("encoder", encoder, ("small", "resnet18"))
        self.target = one_of("target", target, ("paths", "costs", "cells"))

    def build_network(self, schema: Schema) -> nn.Module:
        network = map_network(self.encoder, schema)
        if self.target == "cells":
            return with_context(network)
        return nn.Sequential(network, nn.Softplus() if self.encoder == "small" else nn.Identity())

    def make_metrics(self) -> Metric:
        return PathMetrics(self.neighbors)

    def batch_loss(self, batch: Batch) -> Tensor:
        images, paths, costs = batch
        return self.apply_loss(self.problem, self(images), costs if self.target == "costs" else paths)

    def paths(self, outputs: Tensor) -> Tensor:
        """The cells that the network's outputs select."""
        return (outputs > 0).float() if self.target == "cells" else self.problem.solve(outputs.float())

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return self.paths(self(batch[0])), *batch[1:]

    def predictions(self, batch: Batch) -> pd.DataFrame:
        cells = [path.nonzero().tolist() for path in self.paths(self(batch[0]))]
        return pd.DataFrame({"cells": [" ".join(f"({row},{column})" for row, column in path) for path in cells]})

    def figure(self, batch: Batch) -> "Figure":
        from .figure import path_figure

        images, paths, costs = (tensor[:_PICTURED_MAPS] for tensor in batch)
        outputs = self(images.to(self.device)).float().cpu()
        panels = {
            "true costs": costs,
            "learned costs": outputs,
            "true path": paths,
            "predicted path": self.paths(outputs),
        }
        if self.target == "cells":
            del panels["learned costs"]
            return path_figure(images, panels | {"smoothed path": torch.sigmoid(outputs)})
        smoothed = Perturbed(0.3, 500, noise="multiplicative")(self.problem, outputs)
        return path_figure(images, panels | {"smoothed path": smoothed})
