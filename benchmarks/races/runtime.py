"""One of our implementations against another."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import diffopt
from diffopt.kernels.runtime import threads as runtime_threads
from diffopt.problems import GridPath, Ranks, TopK
from diffopt.solvers import EntropicOT, Perturbed, Projection, SoftTopK

from ..harness import Side, with_backward
from .race import Race, both_ways, size_of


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
        (EntropicOT(1e-2), Ranks(), (128, 1000)),
    ):
        scores = torch.randn(shape)
        compiled = both_ways("our compiled kernel", partial(solver, problem), scores)
        twin = Side(
            "diffopt",
            diffopt.backend("torch")(with_backward(partial(solver, problem), scores.to(device))),
            compiled.truth,
        )
        name = f"torch twin of `{type(solver).__name__}` on `{type(problem).__name__}`"
        yield Race(name, size_of(scores), twin, compiled)


def triton_kernels(device: torch.device) -> Iterator[Race]:
    """On CUDA alone: against the default there, which they must beat to replace it, and against their targets."""
    if device.type != "cuda":
        return
    scores, costs = torch.randn(128, 1000, device=device), torch.rand(70, 12, 12, device=device)
    targets = {SoftTopK: (both_ways("`torch.softmax`", partial(torch.softmax, dim=1), scores), 1 / 2)}
    if find_spec("torchsort"):
        import torchsort

        targets[Projection] = (
            both_ways("torchsort", partial(torchsort.soft_rank, regularization_strength=0.1), scores),
            1,
        )
    for solver, problem, given in (
        (SoftTopK(0.1), TopK(10), scores),
        (Projection(0.1), Ranks(), scores),
        (Perturbed(0.2), GridPath(), costs),
    ):
        default = both_ways("our default", partial(solver, problem), given, not isinstance(solver, Perturbed))
        ours = Side("diffopt", diffopt.backend("triton")(default.run), default.truth)
        race = partial(Race, f"`{type(solver).__name__}` on `{type(problem).__name__}`, Triton", size_of(given), ours)
        yield race(default, 1)
        if type(solver) in targets:
            yield race(*targets[type(solver)])
