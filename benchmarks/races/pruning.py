"""The mask of a large model."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from diffopt.nn import Pruner

from ..harness import Side
from .race import Race


def magnitude_mask(model: nn.Module, k: int) -> Tensor:
    magnitudes = torch.cat([weight.detach().abs().flatten() for weight in model.parameters()])
    kept = magnitudes.topk(k, sorted=False).indices
    return torch.zeros_like(magnitudes).scatter_(0, kept, 1)


def pruning_masks(device: torch.device) -> Iterator[Race]:
    """The soft mask near the end of its schedule, against the hard one."""
    model = nn.Sequential(*(nn.Linear(1000, 1000, bias=False, device=device) for _ in range(10)))
    for sparsity in (0.5, 0.9, 0.99):
        pruner = Pruner(model, sparsity, steps=100)
        for _ in range(74):
            pruner.step()
        ours = Side("diffopt", pruner.masks)
        peer = Side("a hard mask by `torch.topk`", partial(magnitude_mask, model, round(1e7 * (1 - sparsity))))
        yield Race("`Pruner`'s soft mask, forward", f"10,000,000 weights, {sparsity:.0%} sparse", ours, peer, 1)
