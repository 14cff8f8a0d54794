"""The shortest-path task on a graph, from the routes that were taken."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import boolean, one_of, real_number
from diffopt.problems import GraphPath
from diffopt.solvers import DifferentiableSolver

from ..core.data.batches import Batch
from ..core.data.task_data import Schema
from ..core.training.networks import Standardise, mlp
from ..core.training.optimizers import Optimizer, OptimizerSpec, SchedulerSpec
from ..core.training.task import LossSpec, Task
from .metrics import RouteMetrics
from .roads import Roads
from .similar_trips import SimilarTrips

_LEAST_LENGTH = 1e-3  # As a share of the mean. The softplus has no inverse at 0.
_LEAST_SHARE = 1e-3  # It is added to each arc's share of the similar trips, so that no cost is infinite.
_NEVER = -1e4  # The logit of an arc from which the destination cannot be reached.


class ArcNetwork(nn.Module):
    """Gives each arc a number from its features and from a weight of its own. Untrained, all are 0."""

    features: Tensor
    lengths: Tensor
    tails: Tensor
    heads: Tensor
    counts: Tensor
    trips: SimilarTrips

    def __init__(self, schema: Schema, hidden: Sequence[int], own_weights: bool) -> None:
        super().__init__()
        for name in ("features", "lengths", "tails", "heads"):
            self.register_buffer(name, torch.tensor(schema[name]), persistent=False)
        self.register_buffer("counts", torch.zeros(len(self.lengths)))
        self.standardise, self.body = Standardise(schema), mlp(len(schema["mean"]), hidden, 1)
        self.own = nn.Parameter(torch.zeros(len(self.lengths)), requires_grad=own_weights)
        for weights in self.body[-1].parameters():
            nn.init.zeros_(weights)

    def forward(self) -> Tensor:
        outputs: Tensor = self.body(self.standardise(self.features))[:, 0].float() + self.own
        return outputs


class RouteChoice(Task):
    """Learn the costs of a graph's edges, so that the routes that were taken are the cheapest paths.

    Args:
        solver: A solver that supports `GraphPath`, or None for a loss that needs none.
        loss: The loss, which gets the costs and the route. Costs start as the lengths over their mean.
        optimizer: AdamW's settings, or any torch optimizer.
        hidden: Widths of the hidden layers from an edge's features to its cost.
        own_weights: Whether each edge, or each turn, also has a weight of its own.
        baseline: A method with no solver in training. "counts" trains nothing, and divides each length by a power of
            one more than the number of training routes that use it. "similar-trips" does so with the share of the
            routes whose ends are near, and keeps the training routes in its checkpoint. "next-step" classifies each
            step of a route, also by the detour that it makes on the way, and predicts the likeliest path.
        count_power: That power. At 0 the shortest route is predicted.
        reach: For "similar-trips", the distance at which ends stop being near, in mean lengths of an edge.
        scheduler: Any torch scheduler.
    """

    headline = "edge_f1"
    score_range = (0.0, 1.0)
    target_kinds = ("answer",)

    network: ArcNetwork

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        loss: LossSpec = "MaxMarginLoss",
        optimizer: OptimizerSpec = Optimizer(lr=0.01),
        hidden: Sequence[int] = (32,),
        own_weights: bool = True,
        *,
        baseline: Literal["counts", "similar-trips", "next-step"] | None = None,
        count_power: float = 0.3,
        reach: float = 2.0,
        scheduler: SchedulerSpec = None,
    ) -> None:
        self.baseline = baseline and one_of("baseline", baseline, ("counts", "similar-trips", "next-step"))
        if baseline and solver is not None:
            raise ValueError(f"The baseline {baseline} would ignore the solver. Set model.solver to null.")
        super().__init__(solver, loss, optimizer, {"margin": 0.1}, scheduler=scheduler)
        self.hidden, self.own_weights = hidden, boolean("own_weights", own_weights)
        self.count_power = real_number("count_power", count_power, 0)
        self.reach = real_number("reach", reach, _LEAST_LENGTH)

    def build_network(self, schema: Schema) -> nn.Module:
        self._roads, self._by_edges = Roads(schema), schema["by_edges"]
        self.problem = GraphPath(self._roads.graph, schema["tails"][0], schema["heads"][0])
        network = ArcNetwork(schema, self.hidden, self.own_weights)
        size, lengths = len(schema["stops"]), np.maximum(schema["lengths"], _LEAST_LENGTH)
        self._backwards = csr_array((lengths, (schema["heads"], schema["tails"])), (size, size))
        if self.baseline == "next-step":
            network.detour = nn.Linear(2, 1, bias=False)
            nn.init.constant_(network.detour.weight, -1)
        if self.baseline == "similar-trips":
            network.trips = SimilarTrips(self._backwards, self.reach)
        return network

    def make_metrics(self) -> Metric:
        return RouteMetrics()

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.baseline == "counts":
            arcs = self.data.splits.train[1].flatten()
            self.network.counts.copy_(arcs.bincount(minlength=self.problem.edges + 1)[1:])
            self.trainer.should_stop = True
        if self.baseline == "similar-trips":
            self.network.trips.ends, self.network.trips.arcs = self.data.splits.train
            self.trainer.should_stop = True

    def costs(self, ends: Tensor) -> Tensor:
        """Compute the costs under which routes are predicted.

        Args:
            ends: (routes, 2) indices of the first and last stop.

        Returns:
            (routes, arcs) costs, which only with "similar-trips" and "next-step" differ between routes.
        """
        if self.baseline == "next-step":
            return -self._step_log_probabilities(ends[:, 1])
        lengths = self.network.lengths.clamp(min=_LEAST_LENGTH)
        if self.baseline == "counts":
            return (lengths / (1 + self.network.counts) ** self.count_power).expand(len(ends), -1)
        if self.baseline == "similar-trips":
            return lengths / (_LEAST_SHARE + self.network.trips.shares(ends).to(lengths)) ** self.count_power
        inverse_softplus = lengths + (-(-lengths).expm1()).log()
        return nn.functional.softplus(inverse_softplus + self.network()).expand(len(ends), -1)

    def _step_log_probabilities(self, destinations: Tensor) -> Tensor:
        """Return the (routes, arcs) log probability of each arc among those that leave the same stop."""
        network = self.network
        remaining = torch.tensor(csgraph.dijkstra(self._backwards, indices=destinations.tolist())).to(network.lengths)
        after = remaining[:, network.heads]
        detours = (network.lengths + after - remaining[:, network.tails]).nan_to_num(0, 0, 0).clamp(min=0)
        logits = network() + network.detour(torch.stack([detours, detours.sqrt()], 2))[:, :, 0]  # type: ignore[operator]
        logits, tails = logits.masked_fill(after.isinf(), _NEVER), network.tails.expand_as(logits)
        logits = logits - remaining.scatter_reduce(1, tails, logits.detach(), "amax", include_self=False).gather(
            1, tails
        )
        log_probabilities: Tensor = (
            logits - torch.zeros_like(remaining).scatter_add(1, tails, logits.exp()).gather(1, tails).log()
        )
        return log_probabilities

    def _between(self, ends: Tensor) -> GraphPath:
        return self.problem.given(source=ends[:, 0], target=ends[:, 1])

    def _taken(self, arcs: Tensor) -> Tensor:
        return torch.zeros(len(arcs), self.problem.edges + 1, device=arcs.device).scatter(1, arcs, 1.0)[:, 1:]

    def batch_loss(self, batch: Batch) -> Tensor:
        costs, taken = self.costs(batch[0]), self._taken(batch[1])
        if self.baseline:
            return (costs * taken).sum(1).mean()
        return self.apply_loss(self._between(batch[0]), costs, taken)

    def _paths(self, ends: Tensor) -> Tensor:
        return self._between(ends).solve(self.costs(ends))

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        ends, paths = batch[0], (self._paths(batch[0]), self._taken(batch[1]))
        if not self._by_edges:
            return paths
        first = nn.functional.one_hot(ends[:, 0], len(self._roads.names)).float()
        return tuple(first.index_add(1, self.network.heads, turns) for turns in paths)

    def predictions(self, batch: Batch) -> pd.DataFrame:
        arcs, routes = torch.stack([self.network.tails, self.network.heads], 1), []
        for (stop, _), path in zip(batch[0].tolist(), self._paths(batch[0]), strict=True):
            following, stops = dict(arcs[path > 0].tolist()), [stop]
            while stops[-1] in following:
                stops.append(following[stops[-1]])
            routes.append(" > ".join(self._roads.names[each] for each in stops))
        return pd.DataFrame({"predicted_route": routes})
