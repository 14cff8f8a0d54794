"""What a device lacks, and the way to the host and back, which costs one wait for the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_WITHOUT_FLOAT64 = {"mps"}


def has_float64(device: torch.device) -> bool:
    return device.type not in _WITHOUT_FLOAT64


def widest(device: torch.device) -> torch.dtype:
    """The most precise floating-point type of a device."""
    return torch.float64 if has_float64(device) else torch.float32


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on this device, with float64 rounded if the device has none."""
    return (tensor.to(widest(device)) if tensor.dtype == torch.float64 else tensor).to(device)


def to_host(*arguments: Any) -> list[Any]:
    """Move the tensors among these to the host as one array of bytes, since every transfer waits for the device."""
    away = [each for each in arguments if isinstance(each, Tensor) and not each.is_cpu]
    if not away:
        return list(arguments)
    as_bytes = [each.detach().flatten().contiguous().view(torch.uint8) for each in away if each.numel()]
    parts = iter(torch.cat(as_bytes).cpu().split([len(each) for each in as_bytes]) if as_bytes else ())

    def arrived(tensor: Tensor) -> Tensor:
        if tensor.numel() == 0:
            return torch.empty(tensor.shape, dtype=tensor.dtype)
        own: Tensor = next(parts)
        return own.clone().view(tensor.dtype).view(tensor.shape)

    return [arrived(each) if isinstance(each, Tensor) and not each.is_cpu else each for each in arguments]


def through_host(function: Callable[..., Sequence[Tensor]], *arguments: Any) -> Sequence[Tensor]:
    """Call a function of CPU tensors, and bring its results to the first argument's device."""
    if arguments[0].is_cpu:
        return function(*arguments)
    return [moved(result, arguments[0].device) for result in function(*to_host(*arguments))]
