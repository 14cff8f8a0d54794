"""Hold the memory that each solver asks for on each problem against its measured peak. This needs Linux.

The batch, or the length of one row, grows until the peak stands out from the noise or a pass takes too long.
"""

import argparse
import ctypes
import sys
import time
from collections.abc import Iterator

import torch
from torch import Tensor

from diffopt import problems, solvers
from diffopt.kernels.runtime.limits import require_memory

from .harness import start_watching_memory

_ENOUGH_MEGABYTES, _NOISE_MEGABYTES = 12, 1
_SLOW_SECONDS = 0.2
_M_MMAP_THRESHOLD = -3
_requests: list[float] = []


def _record_requests() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("diffopt") and vars(module).get("require_memory") is require_memory:
            module.require_memory = lambda what, needed, *_: _requests.append(needed)


def _pass(solver: solvers.DifferentiableSolver, problem: problems.Problem, scores: Tensor) -> tuple[float, float, bool]:
    """The megabytes that were asked for and that were taken, and whether the input is large enough to tell."""
    _requests.clear()
    scores = (scores * (1 + 0.1 * torch.rand(scores.shape))).requires_grad_()
    peak, started = start_watching_memory(scores.device), time.process_time()
    answer = solver(problem, scores)
    answer.backward(torch.randn_like(answer))
    taken = peak()
    asked = _requests[0] + max(_requests[1:], default=0)  # A kernel asks for what it needs beside the solver's arrays.
    return asked / 1e6, taken, taken > _ENOUGH_MEGABYTES or time.process_time() - started > _SLOW_SECONDS


def _growing_inputs(kind: type[problems.Problem]) -> Iterator[Iterator[tuple[problems.Problem, Tensor]]]:
    problem, example = kind.example(6 if kind is problems.Tour else 100 if kind.event_dims == 1 else 16)
    yield ((problem, example.expand(2 * 4**power, *example.shape)) for power in range(12))
    if kind is not problems.Tour:
        yield (kind.example(round(16 * 4 ** (power / kind.event_dims))) for power in range(12))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.declared_memory", description=__doc__)
    parser.add_argument("solver", nargs="?", default="", help="only the solvers with this in their name")
    only, too_low = parser.parse_args().solver, 0
    # Arrays near the limit go back to the system when they are freed. This makes our smaller ones do so too.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**16)
    _record_requests()
    for solver in (kind() for kind in solvers.built_in_solvers() if only in kind.__name__):
        # HiGHS would take days on a batch that fills the memory.
        for kind in (each for each in problems.built_in_problems() if each is not problems.LinearProgram):
            for inputs in _growing_inputs(kind) if solver.supports(kind.example()[0]) else ():
                for number, (problem, scores) in enumerate(inputs):
                    asked, taken, is_enough = _pass(solver, problem, scores)
                    if is_enough and number > 0:  # The first compiles the kernels.
                        break
                too_low += (is_low := taken > asked + _NOISE_MEGABYTES)
                name = f"{type(solver).__name__}, {kind.__name__}, {tuple(scores.shape)}"
                print(f"{name}: asks for {asked:.1f} MB, takes {taken:.1f}{' TOO LOW' * is_low}", flush=True)
    sys.exit(f"{too_low} requests are too low" if too_low else 0)


main()
