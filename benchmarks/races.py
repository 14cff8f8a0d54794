"""What is measured against what."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from diffopt.problems import Ranks, TopK
from diffopt.solvers import EntropicOT, SoftTopK

from .harness import Race, Side


def log_sinkhorn(scores: Tensor, demands: list[int], epsilon: float, steps: int) -> Tensor:
    """A fixed number of log-domain steps to the anchors 0, 1, ..., as SOFT top-k is usually run. Returns n P."""
    log_demands = scores.new_tensor(demands).log()
    log_kernel = -((scores[:, :, None] - torch.arange(len(demands), device=scores.device)) ** 2) / epsilon
    columns = torch.zeros_like(log_kernel[:, :1])
    for _ in range(steps):
        rows = -(log_kernel + columns).logsumexp(2, keepdim=True)
        columns = log_demands - (log_kernel + rows).logsumexp(1, keepdim=True)
    return (log_kernel + rows + columns).exp()


def topk_against_sinkhorn(device: torch.device) -> Iterator[Race]:
    scores, solve = torch.randn(128, 1000, device=device), partial(SoftTopK(0.1), TopK(10))
    truth = solve(scores.double())
    yield Race(
        "`SoftTopK`, forward",
        "128 x 1,000, k = 10",
        Side("diffopt", partial(solve, scores), truth),
        Side("200 Sinkhorn steps", lambda: log_sinkhorn(scores, [990, 10], 0.1, 200)[:, :, 1], truth),
    )


def ranks_against_ott(device: torch.device) -> Iterator[Race]:
    import jax
    from ott.tools import soft_sort

    for rows, n in ((128, 100), (4, 1000)):
        scores = torch.randn(rows, n, device=device)
        array = jax.numpy.asarray(scores.cpu().numpy())
        for epsilon in (1e-2, 1e-3):
            solve, jitted = partial(EntropicOT(epsilon), Ranks()), jax.jit(partial(soft_sort.ranks, epsilon=epsilon))
            truth = solve(scores.double())
            yield Race(
                "`EntropicOT` ranks, forward",
                f"{rows} x {n:,}, epsilon {epsilon:g}",
                Side("diffopt", partial(solve, scores), truth),
                Side("OTT, jitted", lambda f=jitted, x=array: f(x).block_until_ready(), truth - 1),
            )


RACES: list[Callable[[torch.device], Iterator[Race]]] = [topk_against_sinkhorn, ranks_against_ott]
