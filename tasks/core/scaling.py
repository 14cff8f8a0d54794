"""The mean and deviation by which a network's inputs are standardised."""

import math
from typing import Any

import torch
from torch import Tensor

from .batches import loaded

_ENTRIES_AT_ONCE, _ENTRIES_SAMPLED = 2**22, 2**24


def scaling(features: Tensor, dims: int | tuple[int, ...] = 0) -> dict[str, Any]:
    """The mean and deviation of training features, for a schema. They are found in float64, a part at a time."""
    parts = features.split(max(1, _ENTRIES_AT_ONCE // max(1, math.prod(features.shape[1:]))))
    if len(parts) == 1:
        deviation, mean = torch.std_mean(features.double(), dims, correction=0)
    else:
        moments = torch.stack([torch.stack(torch.var_mean(part.double(), dims, correction=0)) for part in parts], -1)
        shares = torch.tensor([len(part) for part in parts]).double() / len(features)
        mean = moments[1] @ shares
        deviation = ((moments[0] + (moments[1] - mean[..., None]).square()) @ shares).sqrt()
    return {"mean": mean.tolist(), "deviation": torch.where(deviation > 1e-9 * mean.abs(), deviation, 1).tolist()}


def image_schema(train_images: Tensor) -> dict[str, Any]:
    shape = loaded(train_images[:1]).shape[1:]
    sample = loaded(train_images[: max(1, min(5000, _ENTRIES_SAMPLED // math.prod(shape)))])
    return {"shape": list(shape), **scaling(sample, (0, 2, 3))}
