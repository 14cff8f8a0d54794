"""Map scores into the interval that the targets lie in."""

import math

import torch
from torch import Tensor


def squashed(kind: str, offsets: Tensor, mask: Tensor) -> Tensor:
    """Standardise scores that are measured from their row's largest, and map them into (0, 1)."""
    count, span = mask.sum(1, keepdim=True), -offsets.detach().amin(1, keepdim=True)
    varies = span > 0
    scaled = offsets / torch.where(varies, span, 1)
    centred = (scaled - scaled.sum(1, keepdim=True) / count) * mask
    standard = centred * torch.where(varies, centred.square().sum(1, keepdim=True) / count, 1).rsqrt()
    return standard.sigmoid() if kind == "logistic" else standard.atan() / math.pi + 0.5
