"""Map scores into the interval that the targets lie in."""

import math

import torch
from torch import Tensor

from ...kernels.flattening import are_flattened, distinct_ascending
from ...kernels.runtime import guard
from ...problems.order import interpolate

_TO_THE_QUARTILES = 4 / 3  # The robust squash maps this to 3/4, which spreads scores much as the targets are.
_FLATTENED = (
    "Outliers, skew or unmasked padding have squeezed the other scores together in EntropicOT's squash, so their "
    "order is lost. Pass padding as `mask`, and otherwise use EntropicOT(squash='robust')."
)


def squashed(kind: str, scores: Tensor, offsets: Tensor, mask: Tensor) -> Tensor:
    """Standardise the scores, and map them into (0, 1). `offsets` are the scores less their row's largest."""
    if kind == "robust":
        # The tails fall off as 1 / z, not exponentially, so that skewed scores stay apart too.
        return _by_median(scores, mask).asinh().sigmoid()
    standard = guard(_by_mean(offsets, mask), ~are_flattened(scores, mask), "warning", _FLATTENED)
    return standard.sigmoid() if kind == "logistic" else standard.atan() / math.pi + 0.5


def _by_mean(offsets: Tensor, mask: Tensor) -> Tensor:
    count, span = mask.sum(1, keepdim=True), -offsets.detach().amin(1, keepdim=True)
    varies = span > 0
    scaled = offsets / torch.where(varies, span, 1)
    centred = (scaled - scaled.sum(1, keepdim=True) / count) * mask
    return centred * torch.where(varies, centred.square().sum(1, keepdim=True) / count, 1).rsqrt()


def _by_median(scores: Tensor, mask: Tensor) -> Tensor:
    """Equal scores count once, so that neither heavy ties nor any amount of padding can decide the spread."""
    values, is_real = distinct_ascending(scores, mask)
    middle = (is_real.sum(1, keepdim=True) - 1).double() / 2
    centre = interpolate(values, middle)
    deviations = (values - centre).abs()
    deviations = deviations.gather(1, deviations.detach().masked_fill(~is_real, math.inf).argsort(dim=1))
    spread = interpolate(deviations, middle) / _TO_THE_QUARTILES
    return ((scores - centre) / torch.where(spread > 0, spread, 1)).clamp(-1e100, 1e100) * mask
