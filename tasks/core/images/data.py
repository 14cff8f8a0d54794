"""Labelled images, for the tasks that classify or embed them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from diffopt.arguments import real_number, whole_number

from ...readers.columns import column_named, encode, with_numbers
from ...readers.images import holds_images, read_image_folder
from ...readers.tables import read_table
from ..data import Batch, Schema, Splits, TaskData, scaling, take
from .augmentation import flipped, shifted, warped
from .public import public_images


def image_schema(train_images: Tensor) -> Schema:
    return {"shape": list(train_images.shape[1:]), **scaling(train_images[:5000], (0, 2, 3))}


@dataclass(eq=False, kw_only=True)
class ImageData(TaskData):
    """Images with one class each. Batches are (images from 0 to 255, labels).

    Args:
        dataset: "digits" (scikit-learn's, no download), "mnist", "fashion-mnist" or "cifar10".
        file: A folder or tar archive of `CLASS/IMAGE`, or of `train/CLASS/IMAGE` and `test/CLASS/IMAGE`.
            Or a table with a row an example, which is treated as images of one pixel with a channel a feature.
        target: A table's column of classes. By default the last.
        size: Side to which those images are resized. By default they keep a common size, or else get 32.
        shift: Training images move by up to this many pixels.
        flip: Half of the training images are mirrored.
        warp: Training images are stretched, sheared and turned by up to this share.
    """

    dataset: str = "digits"
    target: str | None = None
    size: int | None = None
    shift: int = 0
    flip: bool = False
    warp: float = 0.0

    evaluation_batch_size = 250

    def load(self) -> Splits:
        whole_number("shift", self.shift, 0)
        real_number("warp", self.warp, 0, 0.5)
        if self.file is not None and not holds_images(Path(self.file)):
            return self._load_table(self.file)
        if self.file is None:
            found = public_images(self.dataset)
        elif self.stored_schema is not None:
            channels, height, width = self.stored_schema["shape"]
            found = read_image_folder(self.file, (height, width), channels)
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
        classes, positions = self.known_names("classes", found.classes)
        train, validation, test = (take((found.images, positions[found.labels]), each) for each in rows)
        return Splits(train, validation, test, {"classes": classes, **image_schema(train[0])})

    def _load_table(self, file: str) -> Splits:
        table = read_table(file)
        name = table.columns[-1] if self.target is None else column_named(table, self.target, file)
        for line in table.index[table[name] == ""]:
            raise ValueError(f"{file}, line {line}: the class, in column {name}, is missing")
        labels, names = pd.factorize(table[name], sort=True)
        classes, positions = self.known_names("classes", list(names))
        self.assumed, self.preview = [*table.attrs["assumed"], f"the class is in {name} (data.target)"], table
        *parts, schema = self.split_table(with_numbers(table.drop(columns=name), file), positions[labels])
        train, validation, test = ((features[:, :, None, None], labels) for features, labels in parts)
        return Splits(train, validation, test, schema | {"classes": classes, "shape": list(train[0].shape[1:])})

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        if "columns" in schema:
            return (encode(read_table(path), schema["columns"], path)[:, :, None, None],)
        channels, height, width = schema["shape"]
        found = read_image_folder(path, (height, width), channels, labelled=False)
        self.input_names = found.names
        return (found.images,)

    def prepare_batch(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        images = batch[0]
        if generator is None or images.shape[2] == 1:
            return batch
        if self.warp:
            images = warped(images, self.warp, self.shift, generator)
        elif self.shift:
            images = shifted(images, self.shift, generator)
        return flipped(images, generator) if self.flip else images, *batch[1:]
