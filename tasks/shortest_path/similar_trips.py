"""A baseline for routes that looks up what trips with nearby ends did."""

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from scipy.special import softmax
from torch import Tensor, nn

_OUT_OF_REACH = 1e9


class SimilarTrips(nn.Module):
    """Holds the training trips, in its state too, and weighs them by how near their ends are to those of a new trip.

    Args:
        lengths: (stops, stops) lengths of the arcs.
        reach: The distance over which a trip's weight falls by the factor e. Those of both ends are added.
    """

    def __init__(self, lengths: csr_array, reach: float) -> None:
        super().__init__()
        self.lengths, self.reach = lengths, reach
        self.ends = self.arcs = torch.zeros(0, 2, dtype=torch.long)

    def shares(self, ends: Tensor) -> Tensor:
        """Return, for the (routes, 2) first and last stops, the (routes, arcs) weighted share of trips on each arc."""
        first, last = (
            csgraph.dijkstra(self.lengths, directed=False, indices=ends[:, end].tolist())[:, self.ends[:, end].numpy()]
            for end in (0, 1)
        )
        weights = softmax(-np.minimum(first + last, _OUT_OF_REACH) / self.reach, axis=1)
        trips, steps = self.arcs.nonzero().T
        used = trips.numpy(), self.arcs[trips, steps].numpy() - 1
        return torch.from_numpy(weights @ csr_array((np.ones(len(trips)), used), (len(self.arcs), self.lengths.nnz)))

    def get_extra_state(self) -> dict[str, Tensor]:
        return {"ends": self.ends, "arcs": self.arcs}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.ends, self.arcs = state["ends"].cpu(), state["arcs"].cpu()
