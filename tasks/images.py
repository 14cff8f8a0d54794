"""Labelled images, for the tasks that classify or embed them."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from diffopt._arguments import one_of, whole_number

from .columns import column_named, encode, with_numbers
from .data import Batch, Schema, Splits, TaskData, scaling, take
from .readers.images import ImageSet, holds_images, read_cifar10, read_idx, read_image_folder
from .readers.tables import read_table
from .sources import Source, fetch

_IDX_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
_IDX_SETS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873 d53e105ee54ea40749a09fcbcd1e9432 "
        "9fb629c4189551a2d022fa330f9573f3 ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d 25c81989df183df01b3e8a0aad5dffbe "
        "bef4ecab320f06d8554ea6380940ec79 bb300cfdad3c16e7a12a480ee83cd310",
    ),
}
_CIFAR10 = Source(
    "cifar-10-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "md5:c58f30108f718f92721af3b95e74349a",
)
DATASETS = ("digits", *_IDX_SETS, "cifar10")


@lru_cache(maxsize=2)
def public_images(name: str) -> ImageSet:
    if one_of("dataset", name, DATASETS) == "cifar10":
        return read_cifar10(fetch(_CIFAR10))
    classes = [str(label) for label in range(10)]
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = (torch.tensor(digits.images)[:, None] * (255 / 16)).round().to(torch.uint8)
        return ImageSet(images, torch.tensor(digits.target), classes, None)
    site, checksums = _IDX_SETS[name]
    train_images, train_labels, test_images, test_labels = (
        read_idx(fetch(Source(f"{name}/{stem}-ubyte.gz", f"{site}/{stem}-ubyte.gz", f"md5:{checksum}")))
        for stem, checksum in zip(_IDX_FILES, checksums.split(), strict=True)
    )
    images, labels = torch.cat([train_images, test_images])[:, None], torch.cat([train_labels, test_labels]).long()
    return ImageSet(images, labels, classes, torch.arange(len(labels)) >= len(train_labels))


def shifted(images: Tensor, shift: int, generator: torch.Generator) -> Tensor:
    """Move each of (n, channels, height, width) images by up to `shift` pixels each way."""
    count, _, height, width = images.shape
    windows = torch.nn.functional.pad(images, (shift,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    down, right = torch.randint(2 * shift + 1, (2, count), generator=generator)
    return windows[torch.arange(count), :, down, right]


def image_schema(train_images: Tensor) -> Schema:
    return {"shape": list(train_images.shape[1:]), **scaling(train_images[:5000], (0, 2, 3))}


@dataclass(eq=False, kw_only=True)
class ImageData(TaskData):
    """Images with one class each. Batches are (images as bytes, labels).

    Args:
        dataset: "digits" (scikit-learn's, no download), "mnist", "fashion-mnist" or "cifar10".
        file: A folder or tar archive of `CLASS/IMAGE`, or of `train/CLASS/IMAGE` and `test/CLASS/IMAGE`.
            Or a table with a row an example, which is treated as images of one pixel with a channel a feature.
        target: A table's column of classes. By default the last.
        size: Side to which those images are resized. By default they keep a common size, or else get 32.
        shift: Training images move by up to this many pixels.
        flip: Half of the training images are mirrored.
    """

    dataset: str = "digits"
    target: str | None = None
    size: int | None = None
    shift: int = 0
    flip: bool = False

    evaluation_batch_size = 250

    def load(self) -> Splits:
        whole_number("shift", self.shift, 0)
        if self.file is not None and not holds_images(Path(self.file)):
            return self._load_table(self.file)
        if self.file is None:
            found = public_images(self.dataset)
        else:
            found = read_image_folder(self.file, None if self.size is None else (self.size, self.size))
        if found.names is not None:
            self.preview = pd.DataFrame(
                {"image": found.names, "class": [found.classes[n] for n in found.labels.tolist()]}
            )
            self.assumed = [f"each image becomes {tuple(found.images.shape[1:])}, and its folder is its class"]
        if found.is_test is None:
            rows = self.split_rows(len(found.labels))
        else:
            rows = (*self.hold_out((~found.is_test).nonzero()[:, 0]), found.is_test.nonzero()[:, 0])
        train, validation, test = (take((found.images, found.labels), each) for each in rows)
        return Splits(train, validation, test, {"classes": found.classes, **image_schema(train[0])})

    def _load_table(self, file: str) -> Splits:
        table = read_table(file)
        name = table.columns[-1] if self.target is None else column_named(table, self.target, file)
        for line in table.index[table[name] == ""]:
            raise ValueError(f"{file}, line {line}: the class, in column {name}, is missing")
        labels, classes = pd.factorize(table[name], sort=True)
        self.assumed, self.preview = [*table.attrs["assumed"], f"the class is in {name} (data.target)"], table
        *parts, schema = self.split_table(with_numbers(table.drop(columns=name), file), torch.tensor(labels))
        train, validation, test = ((features[:, :, None, None], labels) for features, labels in parts)
        return Splits(train, validation, test, schema | {"classes": list(classes), "shape": list(train[0].shape[1:])})

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        if "columns" in schema:
            return (encode(read_table(path), schema["columns"], path)[:, :, None, None],)
        channels, height, width = schema["shape"]
        found = read_image_folder(path, (height, width), channels, labelled=False)
        self.input_names = found.names
        return (found.images,)

    def prepare_batch(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        images = batch[0]
        if generator is not None and self.shift and images.shape[2] > 1:
            images = shifted(images, self.shift, generator)
        if generator is not None and self.flip:
            images = torch.where(torch.rand(len(images), 1, 1, 1, generator=generator) < 0.5, images.flip(3), images)
        return images, *batch[1:]
