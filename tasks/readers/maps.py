"""Terrain maps in the layout of the Warcraft II data set."""

import io
import tokenize
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .text import read_bytes

_LARGEST = np.finfo(np.float32).max


class Maps(NamedTuple):
    """One split's maps.

    Attributes:
        images: (n, 3, height, width).
        paths: (n, h, w), 1 on the cheapest path.
        costs: (n, h, w), each cell's true cost.
    """

    images: Tensor
    paths: Tensor
    costs: Tensor


def read_array(path: Path) -> Tensor:
    """A `.npy` file of finite numbers, plain or gzipped."""
    try:
        array = np.lib.format.read_array(io.BytesIO(read_bytes(path)), allow_pickle=False)
    except (ValueError, SyntaxError, TypeError, MemoryError, tokenize.TokenError) as error:
        raise ValueError(f"{path} is not a sound .npy file: {error}") from error
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and not (np.abs(array) <= _LARGEST).all()):
        raise ValueError(f"{path} must hold finite numbers")
    return torch.from_numpy(array if array.dtype == np.uint8 else array.astype(np.float32))


def as_images(array: Tensor, origin: Path) -> Tensor:
    if array.ndim != 4 or array.shape[3] != 3:
        raise ValueError(f"{origin}: maps must be shaped (n, height, width, 3), got {tuple(array.shape)}")
    return array.permute(0, 3, 1, 2)


def read_maps(folder: str | Path, split: str) -> Maps:
    """Read `SPLIT_maps.npy`, `SPLIT_shortest_paths.npy` and `SPLIT_vertex_weights.npy`, whole or in `_partN` files."""
    folder, arrays = Path(folder), []
    for kind in ("maps", "shortest_paths", "vertex_weights"):
        parts = sorted(folder.glob(f"{split}_{kind}_part*.npy*"), key=lambda part: (len(part.name), part.name))
        files = sorted(folder.glob(f"{split}_{kind}.npy*"))[:1] or parts
        if not files:
            raise FileNotFoundError(f"{folder} has no {split}_{kind}.npy")
        arrays.append(torch.cat([read_array(file) for file in files]) if len(files) > 1 else read_array(files[0]))
    images, paths, costs = as_images(arrays[0], folder), arrays[1].float(), arrays[2].float()
    if paths.ndim != 3 or paths.shape != costs.shape or len(paths) != len(images):
        shapes = ", ".join(str(tuple(array.shape)) for array in arrays)
        raise ValueError(f"{folder}: the {split} maps, paths and weights do not match in shape: {shapes}")
    if not ((paths == 0) | (paths == 1)).all() or (costs < 0).any():
        raise ValueError(f"{folder}: {split} paths must be 0 or 1, and weights must not be negative")
    return Maps(images, paths, costs)
