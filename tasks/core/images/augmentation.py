"""Random changes to training images, shaped (n, channels, height, width)."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad


def shifted(images: Tensor, shift: int, generator: torch.Generator) -> Tensor:
    """Move each image by up to `shift` whole pixels each way."""
    count, _, height, width = images.shape
    windows = pad(images, (shift,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    down, right = torch.randint(2 * shift + 1, (2, count), generator=generator)
    return windows[torch.arange(count), :, down, right]


def warped(images: Tensor, warp: float, shift: int, generator: torch.Generator) -> Tensor:
    """Stretch, shear and turn each image by a matrix within `warp` of the identity, and move it by up to `shift`."""
    count, _, height, width = images.shape
    reach = torch.tensor([[warp, warp, 2 * shift / width], [warp, warp, 2 * shift / height]])
    maps = torch.eye(2, 3) + reach * (2 * torch.rand(count, 2, 3, generator=generator) - 1)
    return grid_sample(images.float(), affine_grid(maps, list(images.shape), align_corners=False), align_corners=False)


def flipped(images: Tensor, generator: torch.Generator) -> Tensor:
    """Mirror each image with probability one half."""
    return torch.where(torch.rand(len(images), 1, 1, 1, generator=generator) < 0.5, images.flip(3), images)
