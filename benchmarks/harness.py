"""Time two implementations of one operator in turns."""

import contextlib
import ctypes
import math
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SECONDS_A_TURN = 0.15


@dataclass
class Side:
    """`run` does the timed work and returns the answer, which is compared with `truth` if there is one."""

    name: str
    run: Callable[[], Any]
    truth: Tensor | None = None


@dataclass
class Race:
    operator: str
    size: str
    ours: Side
    peer: Side


def with_backward(function: Callable[[Tensor], Tensor], scores: Tensor) -> Callable[[], Tensor]:
    """Forward and backward, with a fixed random upstream gradient."""
    scores = scores.detach().requires_grad_()
    upstream = torch.randn_like(function(scores))

    def run() -> Tensor:
        value = function(scores)
        torch.autograd.grad(value, scores, upstream)
        return value.detach()

    return run


def _seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    run()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def median_seconds(*runs: Callable[[], Any], turns: int = 5) -> list[float]:
    """Warm each up, then let them take turns, so that a drift of the machine falls on all alike."""
    for run in runs:
        run()
    repeats = [max(1, int(_SECONDS_A_TURN / _seconds(run))) for run in runs]
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(turns):
        for run, count, own in zip(runs, repeats, times, strict=True):
            own += [_seconds(run) for _ in range(count)]
    return [statistics.median(own) for own in times]


def peak_megabytes(run: Callable[[], Any], device: torch.device) -> float:
    """How far one call raises the memory in use. NaN on a CPU outside Linux."""
    if device.type != "cpu":
        torch.accelerator.reset_peak_memory_stats()
        before = torch.accelerator.memory_allocated()
        run()
        return (torch.accelerator.max_memory_allocated() - before) / 1e6

    def high_water() -> float:
        return float(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        start = high_water()
        run()
        return high_water() - start
    return math.nan


def largest_error(side: Side) -> float:
    if side.truth is None:
        return math.nan
    answer = side.run()
    answer = answer if isinstance(answer, Tensor) else torch.tensor(np.asarray(answer))
    return float((answer.cpu().double() - side.truth.cpu()).abs().max())
