"""What all races share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from diffopt.kernels.runtime import widest

from ..harness import Side, with_backward

Function = Callable[[Tensor], Tensor]


class Race(NamedTuple):
    """`target` is how many times faster than the peer we mean to be."""

    operator: str
    size: str
    ours: Side
    peer: Side
    target: float | None = None


def both_ways(name: str, function: Function, scores: Tensor, deterministic: bool = True) -> Side:
    """Forward and backward. The truth is the same function's answer in float64."""
    return Side(
        name, with_backward(function, scores), function(scores.to(widest(scores.device))) if deterministic else None
    )


def size_of(scores: Tensor) -> str:
    return " x ".join(f"{side:,}" for side in scores.shape)


def forms(scores: Tensor) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    """The scores as they are, with a tenth of them masked, and with two batch dimensions."""
    for shaped, is_masked in ((scores, False), (scores, True), (scores.unflatten(0, (4, -1)), False)):
        yield size_of(shaped) + ", masked" * is_masked, shaped, torch.rand_like(shaped) > 0.1 if is_masked else None
