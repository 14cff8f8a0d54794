"""The shortest-path task."""

from typing import TYPE_CHECKING, Literal

import pandas as pd
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import one_of, real_number
from diffopt.losses import MaxMarginLoss
from diffopt.losses.base import TargetKind
from diffopt.problems import GridPath
from diffopt.solvers import DifferentiableSolver, Perturbed

from ..core.data.batches import Batch
from ..core.data.task_data import Schema
from ..core.training.networks import on_standardised
from ..core.training.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.training.task import LossSpec, NetworkSpec, Task
from .metrics import PathMetrics
from .networks import MapEncoder, map_network, with_context
from .rivals import hinge_loss, rival_paths

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURED_MAPS = 2
_LARGEST_LOG_COST = 30.0  # The sum of such costs along a path stays finite in float32.
_TARGET_KINDS: dict[str, tuple[TargetKind, ...]] = {
    "paths": ("answer", "indicator"),
    "costs": ("costs", "values"),
    "cells": ("indicator",),
}


class ShortestPath(Task):
    """Predict each cell's cost from the image, and take the cheapest path from corner to corner.

    Args:
        solver: A solver that supports `GridPath`, or None for a loss that needs none.
        loss: The loss, which gets the predicted costs and the target.
        optimizer: AdamW's settings, or any torch optimizer.
        encoder: "small", or the papers' "resnet18".
        target: "paths" learns from the true paths alone. "costs" gives the loss the true costs, for regression and
            SPO+. "cells" is a baseline with no solver: the network says which cells are on the path.
        neighbors: 4 or 8. With 4, true paths that step diagonally are found anew from the true costs.
        exact_decoding: With the target "cells", predict the path whose cells are likeliest, and not each cell alone.
        decoding_power: With `exact_decoding`, a cell with the probability p costs 1 / p to this power, which keeps
            paths out of unlikely cells. At 0 it costs -log p.
        context: With the target "cells", whether more layers let each cell see the whole map.
        known_paths: The other baseline with no solver. `MaxMarginLoss` then sets a true path only against a fixed list:
            the training paths, mirrored and spliced.
        network: Your own network, from standardised maps to (maps, h, w) numbers, which a softplus turns into costs.
        scheduler: Any torch scheduler.
    """

    headline = "optimal_cost"
    _target_advice = "Set model.target to paths, costs or cells to match the loss."
    score_range = (0.0, 1.0)

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "FenchelYoungLoss",
        optimizer: OptimizerSpec = Optimizer(),
        encoder: MapEncoder = "small",
        target: Literal["paths", "costs", "cells"] = "paths",
        neighbors: int = 8,
        *,
        exact_decoding: bool = False,
        decoding_power: float = 0.0,
        context: bool = True,
        known_paths: bool = False,
        network: NetworkSpec = None,
        scheduler: SchedulerSpec = None,
    ) -> None:
        self.problem = GridPath(neighbors)
        self.neighbors, self.exact_decoding = neighbors, exact_decoding
        self.decoding_power, self.context = real_number("decoding_power", decoding_power, 0), context
        self.target = one_of("target", target, _TARGET_KINDS)
        self.target_kinds = _TARGET_KINDS[target]
        super().__init__(solver, loss, optimizer, network=network, scheduler=scheduler)
        self.encoder = one_of("encoder", encoder, ("small", "resnet18"))
        if known_paths and not isinstance(self.criterion, MaxMarginLoss):
            raise ValueError(f"model.known_paths needs the loss MaxMarginLoss, got {type(self.criterion).__name__}")
        self.known_paths = known_paths

    def build_network(self, schema: Schema) -> nn.Module:
        own = self.users_network(schema, inputs=schema["shape"][0], outputs=1)
        if own is not None:
            to_grid = nn.Flatten(), nn.Unflatten(1, tuple(schema["grid"]))
            last = nn.Identity() if self.target == "cells" else nn.Softplus()
            return nn.Sequential(on_standardised(own, schema), *to_grid, last)
        network = map_network(self.encoder, schema)
        if self.target == "cells":
            return with_context(network) if self.context else network
        return nn.Sequential(network, nn.Softplus() if self.encoder == "small" else nn.Identity())

    def make_metrics(self) -> Metric:
        return PathMetrics(self.neighbors)

    def _with_allowed_paths(self, batch: Batch) -> Batch:
        """Replace each path that steps diagonally by the cheapest that does not, if `neighbors` is 4."""
        if self.neighbors == 8:
            return batch
        images, paths, costs = batch
        is_allowed = (self.problem.solve(1 - paths) <= paths).all((1, 2), keepdim=True)
        return images, torch.where(is_allowed, paths, self.problem.solve(costs)), costs

    def on_train_start(self) -> None:
        if self.known_paths:
            examples = [self._with_allowed_paths(batch)[1] for batch in self.data.in_order(self.data.splits.train)]
            self._rivals = rival_paths(torch.cat(examples), self.neighbors).to(self.device)

    def batch_loss(self, batch: Batch) -> Tensor:
        images, paths, costs = self._with_allowed_paths(batch)
        if self.known_paths and isinstance(self.criterion, MaxMarginLoss):
            return hinge_loss(self(images), paths, self._rivals, self.criterion.margin)
        return self.apply_loss(self.problem, self(images), costs if self.target == "costs" else paths)

    def paths(self, outputs: Tensor) -> Tensor:
        """Decode the network's outputs into paths.

        Args:
            outputs: (maps, height, width) costs, or logits if the target is "cells".

        Returns:
            (maps, height, width), with 1 for each chosen cell and 0 elsewhere.
        """
        if self.target != "cells":
            return self.problem.solve(outputs.float())
        if not self.exact_decoding:
            return (outputs > 0).float()
        costs = -nn.functional.logsigmoid(outputs.float())
        if self.decoding_power:
            costs = (self.decoding_power * costs).clamp(max=_LARGEST_LOG_COST).exp()
        return self.problem.solve(costs)

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return self.paths(self(batch[0])), *self._with_allowed_paths(batch)[1:]

    def predictions(self, batch: Batch) -> pd.DataFrame:
        cells = [path.nonzero().tolist() for path in self.paths(self(batch[0]))]
        return pd.DataFrame({"cells": [" ".join(f"({row},{column})" for row, column in path) for path in cells]})

    def figure(self, batch: Batch) -> "Figure":
        """Draw the true and learned costs and paths of a batch's first maps, for a study's report.

        Args:
            batch: A batch of `MapData`.

        Returns:
            The Matplotlib figure.
        """
        from .figure import path_figure

        images, paths, costs = (tensor[:_PICTURED_MAPS] for tensor in self._with_allowed_paths(batch))
        outputs = self(images.to(self.device)).float().cpu()
        panels = {"true costs": costs, "learned costs": outputs}
        panels |= {"true path": paths, "predicted path": self.paths(outputs)}
        if self.target == "cells":
            del panels["learned costs"]
            return path_figure(images, panels | {"smoothed path": torch.sigmoid(outputs)})
        smoothed = Perturbed(0.3, 500, noise="multiplicative")(self.problem, outputs)
        return path_figure(images, panels | {"smoothed path": smoothed})
