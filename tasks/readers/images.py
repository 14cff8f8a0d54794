"""Images from folders, tar archives, IDX files and CIFAR-10's batches."""

import io
import math
import pickle
import struct
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from .archives import members
from .text import read_bytes

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_SIZE_FOR_MIXED_IMAGES = (32, 32)


class ImageSet(NamedTuple):
    """Labelled images.

    Attributes:
        images: (n, channels, height, width) bytes.
        labels: (n,) indices into `classes`.
        classes: Their names.
        is_test: (n,) flags, if the data comes with its own split.
        names: Each image's path, if it came from a folder.
    """

    images: Tensor
    labels: Tensor
    classes: list[str]
    is_test: Tensor | None
    names: list[str] | None = None


def read_image_folder(
    path: str | Path, size: tuple[int, int] | None = None, channels: int | None = None, *, labelled: bool = True
) -> ImageSet:
    """Read a folder or tar archive of `CLASS/IMAGE`, or of `train/CLASS/IMAGE` and `test/CLASS/IMAGE`.

    Hidden files, and files without an image's suffix, are passed over.

    Args:
        path: The folder or archive.
        size: Height and width to resize to. By default images keep a common size, or else become 32 x 32.
        channels: 1 or 3. By default 1 if every image is grey.
        labelled: Whether every image must lie in a class's folder.
    """
    path = Path(path)
    pictures = dict(sorted((name, _decode(path, name, content)) for name, content in _image_files(path)))
    if not pictures:
        raise ValueError(f"{path} holds no images; expected files such as CLASS/IMAGE.png")
    sizes = {(picture.height, picture.width) for picture in pictures.values()}
    height, width = size or (sizes.pop() if len(sizes) == 1 else _SIZE_FOR_MIXED_IMAGES)
    grey = channels == 1 if channels else all(picture.mode == "L" for picture in pictures.values())
    arrays = [
        np.atleast_3d(np.array(picture.convert("L" if grey else "RGB").resize((width, height))))
        for picture in pictures.values()
    ]
    images = torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2).contiguous()

    for name in pictures:
        if labelled and len(name.parts) < 2:
            raise ValueError(f"{path}: {name} is not in a class's folder; expected CLASS/IMAGE")
    classes = sorted({name.parent.name for name in pictures})
    labels = torch.tensor([classes.index(name.parent.name) for name in pictures])
    is_test = torch.tensor([name.parent.parent.name.lower() == "test" for name in pictures])
    has_split = is_test.any() and not is_test.all()
    return ImageSet(images, labels, classes, is_test if has_split else None, [str(name) for name in pictures])


def holds_images(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".tgz" or ".tar" in path.suffixes


def _image_files(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    def wanted(name: PurePosixPath) -> bool:
        return name.suffix.lower() in _SUFFIXES and not any(part.startswith((".", "__MACOSX")) for part in name.parts)

    if path.is_dir():
        for file in path.rglob("*"):
            name = PurePosixPath(file.relative_to(path).as_posix())
            if file.is_file() and wanted(name):
                yield name, file.read_bytes()
    else:
        yield from members(path, wanted)


def _decode(path: Path, name: PurePosixPath, content: bytes) -> Image.Image:
    try:
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        if picture.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
            return Image.fromarray((np.asarray(picture) // 257).astype(np.uint8))
        return picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: {name} is not a readable image; remove or replace it") from error


def read_idx(path: Path) -> Tensor:
    """An array of bytes in MNIST's format."""
    content = read_bytes(path)
    start = 4 + 4 * content[3] if content.startswith(b"\0\0\x08") and len(content) > 3 else math.inf
    if len(content) < start:
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = struct.unpack(f">{content[3]}I", content[4 : int(start)])
    if len(content) - start != math.prod(shape):
        raise ValueError(f"{path} promises an array of shape {shape}, but holds {len(content) - start} bytes")
    return torch.tensor(np.frombuffer(content, np.uint8, offset=int(start)).reshape(shape))


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in (
            "numpy._core.multiarray._reconstruct",
            "numpy.ndarray",
            "numpy.dtype",
            "_codecs.encode",
        ):
            raise ValueError(f"A CIFAR-10 batch holds only arrays, but this one names {module}.{name}")
        return super().find_class(module, name)


def read_cifar10(path: Path) -> ImageSet:
    """The archive of CIFAR-10's Python version."""
    parts = {
        name.name: _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        for name, content in members(
            path, lambda name: name.name.startswith(("data_batch", "test_batch", "batches.meta"))
        )
    }
    if not {"batches.meta", "test_batch"} < parts.keys():
        raise ValueError(f"{path} is not CIFAR-10's Python archive")
    classes = parts.pop("batches.meta")["label_names"]
    batches = [parts[name] for name in sorted(parts)]
    images = torch.from_numpy(np.concatenate([batch["data"] for batch in batches])).view(-1, 3, 32, 32)
    labels = torch.tensor([label for batch in batches for label in batch["labels"]])
    return ImageSet(
        images, labels, classes, torch.arange(len(labels)) >= len(labels) - len(parts["test_batch"]["labels"])
    )
