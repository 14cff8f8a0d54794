"""Trial solves that leave training's noise alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded_aside(device: torch.device) -> Iterator[None]:
    """Fix the noise on a device, and afterwards put the random state back as it was."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(0)
        if device.type != "cpu":
            with torch.accelerator.device_index(device.index):
                torch.get_device_module(device).manual_seed(0)
        yield
