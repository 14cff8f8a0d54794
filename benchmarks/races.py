"""What is measured against what. Each function yields races on one device."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import networkx
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

import diffopt
from diffopt.kernels.paths import grid_arcs
from diffopt.kernels.runtime import threads as runtime_threads
from diffopt.problems import Assignment, GraphPath, GridPath, Permutation, Ranks, Sort, SortedTopK, TopK
from diffopt.solvers import Blackbox, EntropicOT, LapSum, Perturbed, Projection, SoftTopK, SortingNetwork, SparseMAP

from .harness import Side, with_backward

Function = Callable[[Tensor], Tensor]


class Race(NamedTuple):
    """`target` is how many times faster than the peer we mean to be."""

    operator: str
    size: str
    ours: Side
    peer: Side
    target: float | None = None


def _both_ways(name: str, function: Function, scores: Tensor, deterministic: bool = True) -> Side:
    """Forward and backward. The truth is the same function's answer in float64."""
    return Side(name, with_backward(function, scores), function(scores.double()) if deterministic else None)


def log_sinkhorn(scores: Tensor, demands: list[int], epsilon: float, steps: int) -> Tensor:
    """A fixed number of log-domain steps to the anchors 0, 1, ..., as SOFT top-k is usually run. Returns n P."""
    log_demands = scores.new_tensor(demands).log()
    log_kernel = -((scores[:, :, None] - torch.arange(len(demands), device=scores.device)) ** 2) / epsilon
    columns = torch.zeros_like(log_kernel[:, :1])
    for _ in range(steps):
        rows = -(log_kernel + columns).logsumexp(2, keepdim=True)
        columns = log_demands - (log_kernel + rows).logsumexp(1, keepdim=True)
    return (log_kernel + rows + columns).exp()


def soft_topk(device: torch.device) -> Iterator[Race]:
    from entmax import budget_bisect

    for rows, n, k in ((128, 1000, 10), (32, 30_000, 5)):
        scores, solve = torch.randn(rows, n, device=device), partial(SoftTopK(0.1), TopK(k))
        race = partial(Race, "`SoftTopK`", f"{rows} x {n:,}, k = {k}", _both_ways("diffopt", solve, scores))
        yield race(_both_ways("`torch.softmax`", partial(torch.softmax, dim=1), scores), 1 / 5)
        yield race(_both_ways("entmax's `budget_bisect`", partial(budget_bisect, budget=k), scores), 8)

    scores, solve = torch.randn(128, 1000, device=device), partial(SoftTopK(0.1), TopK(10))
    ours = Side("diffopt", partial(solve, scores), solve(scores.double()))
    peer = Side("200 Sinkhorn steps", lambda: log_sinkhorn(scores, [990, 10], 0.1, 200)[:, :, 1], ours.truth)
    yield Race("`SoftTopK`, forward", "128 x 1,000, k = 10", ours, peer, 200)


def sorted_topk(device: torch.device) -> Iterator[Race]:
    scores = torch.randn(32, 150_000, device=device)
    ours = _both_ways("diffopt", partial(SoftTopK(0.05), SortedTopK(5)), scores)

    def iterate() -> Tensor:
        return log_sinkhorn(scores, [149_995, 1, 1, 1, 1, 1], 0.05, 100)[:, :, 1:].flip(2)

    peer = Side("100 Sinkhorn steps, forward only", iterate, ours.truth, slow=True)
    yield Race("sorted `SoftTopK`", "32 x 150,000, k = 5", ours, peer, 200)


def entropic_ranks(device: torch.device) -> Iterator[Race]:
    import jax
    from ott.tools import soft_sort

    for rows, n, epsilon, target in (
        (128, 100, 1e-2, 5),
        (128, 100, 1e-3, 75),
        (4, 1000, 1e-2, 3),
        (4, 1000, 1e-3, 30),
    ):
        scores, size = torch.randn(rows, n, device=device), f"{rows} x {n:,}, epsilon {epsilon:g}"
        solve, jitted = partial(EntropicOT(epsilon), Ranks()), jax.jit(partial(soft_sort.ranks, epsilon=epsilon))
        array, truth = jax.numpy.asarray(scores.cpu().numpy()), solve(scores.double())
        forward = Side("its own forward", partial(solve, scores), truth)
        peer = Side("OTT, jitted", lambda f=jitted, x=array: f(x).block_until_ready(), truth - 1)
        yield Race("`EntropicOT` ranks, forward", size, forward, peer, target)

        leaf, precise, upstream = (
            scores.clone().requires_grad_(),
            scores.double().requires_grad_(),
            torch.randn_like(scores),
        )
        backward = partial(torch.autograd.grad, solve(leaf), leaf, upstream, retain_graph=True)
        (true_gradient,) = torch.autograd.grad(solve(precise), precise, upstream.double())
        yield Race(
            "`EntropicOT` ranks, backward", size, Side("diffopt", lambda f=backward: f()[0], true_gradient), forward, 1
        )


def _forms(shape: tuple[int, ...], device: torch.device) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    """Normal scores as a matrix, with a tenth of them masked, and with two batch dimensions."""
    scores, size = torch.randn(shape, device=device), " x ".join(f"{side:,}" for side in shape)
    yield size, scores, None
    yield f"{size}, masked", scores, torch.rand_like(scores) > 0.1
    yield f"4 x {shape[0] // 4:,} x {shape[1]:,}", scores.unflatten(0, (4, -1)), None


def everyday_calls(device: torch.device) -> Iterator[Race]:
    """Against the torch function that a user would otherwise call, which is a floor rather than a rival."""
    softmax = "`torch.softmax`", partial(torch.softmax, dim=-1)
    sort, topk = ("`torch.sort`", lambda x: x.sort().values), ("`torch.topk`", lambda x: x.topk(10).values)
    for name, function, shape, floor, most_times in (
        ("`SoftTopK`, k = 10", partial(SoftTopK(), TopK(10)), (128, 1000), softmax, (2.5, 4)),
        ("`SoftTopK`, k = 2", partial(SoftTopK(), TopK(2)), (16_384, 64), softmax, (2.5, 4)),
        ("`SoftTopK`, k = 3", partial(SoftTopK(), TopK(3)), (32, 10), softmax, (4, 4)),
        ("`diffopt.rank`", diffopt.rank, (128, 1000), sort, (15, 15)),
        ("`diffopt.sort`", diffopt.sort, (128, 1000), sort, (20, 20)),
        ("`diffopt.median`", diffopt.median, (128, 1000), sort, (3, 3)),
        ("`diffopt.topk`, k = 10", partial(diffopt.topk, k=10), (128, 1000), topk, (10, 10)),
        ("`SparseMAP`, k = 10", partial(SparseMAP(), TopK(10)), (128, 100), sort, (5, 5)),
    ):
        for size, scores, mask in _forms(shape, device):
            ours = _both_ways("diffopt", partial(function, mask=mask), scores)
            yield Race(name, size, ours, _both_ways(*floor, scores), 1 / most_times[mask is not None])


def lap_sum(device: torch.device) -> Iterator[Race]:
    scores = torch.randn(128, 1000, device=device)
    for problem in (Ranks(), Sort(), TopK(10)):
        ours, peer = (partial(solver, problem) for solver in (LapSum(0.1), Projection(0.1)))
        sides = _both_ways("diffopt", ours, scores), _both_ways("our `Projection`", peer, scores)
        yield Race(f"`LapSum` on `{type(problem).__name__}`", "128 x 1,000", *sides, 1 / 2)


def projection(device: torch.device) -> Iterator[Race]:
    import torchsort

    for n in (100, 1000):
        scores = torch.randn(128, n, device=device)
        ours = _both_ways("diffopt", partial(Projection(0.1), Ranks()), scores)
        peer = Side(
            "torchsort", with_backward(partial(torchsort.soft_rank, regularization_strength=0.1), scores), ours.truth
        )
        yield Race("`Projection` ranks", f"128 x {n:,}", ours, peer, 3)


def sorting_network(device: torch.device) -> Iterator[Race]:
    from diffsort import DiffSortNet

    scores, network = torch.randn(128, 32, device=device), DiffSortNet("odd_even", 32, steepness=10, device=device)
    ours = _both_ways("diffopt", partial(SortingNetwork(0.1), Permutation()), scores)
    yield Race(
        "`SortingNetwork` permutation",
        "128 x 32",
        ours,
        Side("diffsort", with_backward(lambda x: network(x)[1], scores), ours.truth),
        1,
    )


def grid_paths(device: torch.device) -> Iterator[Race]:
    costs, arcs = 1 + 8 * torch.rand(70, 12, 12, device=device), grid_arcs(12, 12, 8)
    graph = sparse.csr_array((np.ones(len(arcs.tails)), (arcs.tails.astype(np.int32), arcs.heads.astype(np.int32))))
    grids = (costs.cpu().flatten(1).repeat(100, 1) + 0.2 * torch.randn(7000, 144)).clamp(min=0).double().numpy()

    def loop() -> None:
        """The searches alone, on a graph that is built once."""
        for grid in grids:
            graph.data = grid[graph.indices]
            sparse.csgraph.dijkstra(graph, indices=0, return_predecessors=True)

    ours = _both_ways("diffopt", partial(Perturbed(0.2, 100), GridPath()), costs, deterministic=False)
    yield Race(
        "`Perturbed` over `GridPath`",
        "70 maps of 12 x 12, 100 samples",
        ours,
        Side("SciPy's Dijkstra in a loop", loop),
        30,
    )


def graph_paths(device: torch.device) -> Iterator[Race]:
    from pyepo.func import perturbedOpt
    from pyepo.model.ort import shortestPathModel

    model = shortestPathModel((12, 12))
    graph = networkx.DiGraph(model.arcs)
    costs, order = 1 + 8 * torch.rand(70, len(model.arcs), device=device), [model.arcs.index(e) for e in graph.edges]
    ours = _both_ways(
        "diffopt", partial(Perturbed(0.2, 10), GraphPath(graph, 0, 143)), costs[:, order], deterministic=False
    )
    peer = _both_ways("PyEPO with OR-Tools", perturbedOpt(model, n_samples=10, sigma=0.2), costs, deterministic=False)
    peer.slow = True
    yield Race("`Perturbed` over `GraphPath`", "70 of PyEPO's 12 x 12 grids, 10 samples", ours, peer)


def threads(device: torch.device) -> Iterator[Race]:
    """Borrowing torch's OpenMP threads, against a pool of our own, right after a parallel torch operation."""
    for solver, problem in ((SoftTopK(0.1), TopK(10)), (Projection(0.1), Ranks())):
        run = with_backward(lambda x, s=solver, p=problem: s(p, x.tanh()), torch.randn(128, 1000))

        def in_a_pool(run: Callable[[], Tensor] = run) -> Tensor:
            borrowing, runtime_threads.openmp_entry = runtime_threads.openmp_entry, lambda process: None
            try:
                return run()
            finally:
                runtime_threads.openmp_entry = borrowing

        name = f"`{type(solver).__name__}` on torch's threads"
        yield Race(name, "128 x 1,000", Side("diffopt", run), Side("the same on a thread pool", in_a_pool))


def twins(device: torch.device) -> Iterator[Race]:
    """The code for other devices, on this one, against the compiled code on the CPU."""
    for solver, problem, shape in (
        (SoftTopK(0.1), TopK(10), (128, 1000)),
        (EntropicOT(1e-2), Ranks(), (128, 100)),
        (Projection(0.1), Ranks(), (128, 1000)),
        (Blackbox(), GridPath(), (70, 12, 12)),
        (Blackbox(), Assignment(), (70, 12, 12)),
    ):
        scores = torch.rand(shape) if isinstance(problem, GridPath) else torch.randn(shape)
        compiled = _both_ways("our compiled kernel", partial(solver, problem), scores)
        twin = Side(
            "diffopt",
            diffopt.backend("torch")(with_backward(partial(solver, problem), scores.to(device))),
            compiled.truth,
        )
        name = f"torch twin of `{type(solver).__name__}` on `{type(problem).__name__}`"
        yield Race(name, " x ".join(f"{side:,}" for side in shape), twin, compiled)


RACES = [
    soft_topk,
    sorted_topk,
    entropic_ranks,
    everyday_calls,
    lap_sum,
    projection,
    sorting_network,
    grid_paths,
    graph_paths,
    threads,
    twins,
]
