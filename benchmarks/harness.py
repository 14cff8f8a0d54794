"""Measure time, memory and error of several implementations in turns."""

import ctypes
import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_TURNS = 3
_SECONDS_PER_TURN = 0.15


@dataclass
class Side:
    """`run` does the timed work and returns the answer, which is compared with `truth` if there is one.

    A `slow` side, which takes many seconds and compiles nothing, is run just once.
    """

    name: str
    run: Callable[[], Any]
    truth: Tensor | None = None
    slow: bool = False


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    error: float


def with_backward(function: Callable[[Tensor], Tensor], scores: Tensor) -> Callable[[], Tensor]:
    """Forward and backward, with a fixed random upstream gradient."""
    scores = scores.detach().requires_grad_()
    upstream = torch.randn_like(function(scores))

    def run() -> Tensor:
        value = function(scores)
        torch.autograd.grad(value, scores, upstream)
        return value

    return run


def measure(device: torch.device, *sides: Side) -> list[Measurement]:
    """Warm each up, then let them take turns, so that a drift of the machine falls on all alike. Times are medians."""
    firsts = []
    for side in sides:
        if not side.slow:
            side.run()
        peak = start_watching_memory(device)
        seconds, answer = _timed(side.run, device)
        firsts.append(Measurement(seconds, peak(), _largest_error(answer, side.truth)))
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(_TURNS):
        for side, first, own in zip(sides, firsts, times, strict=True):
            repeats = 0 if side.slow else max(1, int(_SECONDS_PER_TURN / first.seconds))
            own += [_timed(side.run, device)[0] for _ in range(repeats)]
    return [
        first._replace(seconds=statistics.median(own or [first.seconds]))
        for first, own in zip(firsts, times, strict=True)
    ]


def _timed(run: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = run()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started, answer


def start_watching_memory(device: torch.device) -> Callable[[], float]:
    """Returns a function that tells by how many megabytes the peak has risen. NaN for a CPU outside Linux."""
    if device.type != "cpu":
        torch.accelerator.reset_peak_memory_stats()
        before = torch.accelerator.memory_allocated()
        return lambda: (torch.accelerator.max_memory_allocated() - before) / 1e6
    if sys.platform != "linux":
        return lambda: math.nan

    def high_water() -> float:
        return float(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    start = high_water()
    return lambda: high_water() - start


def _largest_error(answer: Any, truth: Tensor | None) -> float:
    if truth is None:
        return math.nan
    answer = answer.detach() if isinstance(answer, Tensor) else torch.tensor(np.asarray(answer))
    return float((answer.cpu().double() - truth.cpu()).abs().max())
