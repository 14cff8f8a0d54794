"""Data that stays in memory as tensors and is batched by slicing."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor

from diffopt.arguments import real_number, suggestion, whole_number

from ..readers.columns import encode, fit_encoding
from .files import digests
from .settings.storing import RemembersArguments

Batch = tuple[Tensor, ...]
Schema = dict[str, Any]


class Splits(NamedTuple):
    """Each split is a tuple of tensors with one row for each example.

    `schema` is plain data that the network and predictions depend on: sizes, names, and the training rows' scaling.
    """

    train: Batch
    validation: Batch
    test: Batch
    schema: Schema


def take(tensors: Batch, rows: Tensor | slice) -> Batch:
    return tuple(tensor[rows] for tensor in tensors)


class Batches:
    """A data loader without workers or collation: a length and a way to start an epoch."""

    def __init__(self, length: int, epoch: Callable[[], Iterator[Batch]]) -> None:
        self.length = length
        self.epoch = epoch

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch()


@dataclass(eq=False, kw_only=True)
class TaskData(RemembersArguments, LightningDataModule, ABC):
    """A task's data. A subclass writes `load`, and `load_inputs` if it can predict from a file.

    Splits depend on `split_seed` and `fold` alone, and batch order on `seed` and the epoch alone, so every method
    sees the same.

    Args:
        dataset: The name of a known data set.
        file: The user's own data, which replaces `dataset`.
        batch_size: Examples in a training step, over all processes.
        seed: Of the batch order and augmentation.
        fold: Which part is the test set, for data without one of its own.
        folds: Into how many parts such data is cut.
        validation: Share of the other rows that is held out for validation.
        split_seed: Of the cut into folds.
    """

    dataset: str = ""
    file: str | None = None
    batch_size: int = 128
    seed: int = 0
    fold: int = 0
    folds: int = 5
    validation: float = 0.1
    split_seed: int = 0

    evaluation_batch_size = 1024
    examples = "rows"

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        whole_number("batch_size", self.batch_size, 1)
        real_number("validation", self.validation, 0, 0.9)
        if whole_number("fold", self.fold, 0) >= whole_number("folds", self.folds, 2):
            raise ValueError(f"fold must be from 0 to {self.folds - 1} with folds={self.folds}; got {self.fold}")
        self.stored_schema: Schema | None = None  # A trained model's, which the data must then follow.
        self.tests_every_row = False
        # For `diffopt inspect`: how a user's file was read, and its first rows.
        self.assumed: list[str] = []
        self.preview: pd.DataFrame | None = None
        self.input_names: list[str] | None = None  # Of the rows to predict, where their order does not tell.

    @abstractmethod
    def load(self) -> Splits:
        """Read the data and split it."""

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        """Read rows to predict, as a model with this schema expects them."""
        raise NotImplementedError(f"{type(self).__name__} cannot predict from a file")

    def users_files(self) -> list[Path]:
        """The files and folders of the user's that `load` reads. A study trains again when they change."""
        return [] if self.file is None else [Path(self.file)]

    def prepare_batch(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        """Turn stored rows into the network's input. The generator, for augmentation, is None outside training."""
        return batch

    @cached_property
    def splits(self) -> Splits:
        found = self.load()
        return found._replace(schema=self.stored_schema or found.schema)

    @cached_property
    def fingerprint(self) -> str:
        """Of the content of the user's files, wherever they lie."""
        return hashlib.sha256("".join(digest for _, digest in digests(self.users_files())).encode()).hexdigest()

    def split_rows(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Training, validation and test rows of this fold."""
        if self.tests_every_row:
            return torch.arange(count), torch.arange(0), torch.arange(count)
        if count < self.folds:
            raise ValueError(f"{self.file or self.dataset} has {count} rows, too few for {self.folds} folds")
        parts = list(
            torch.randperm(count, generator=torch.Generator().manual_seed(self.split_seed)).tensor_split(self.folds)
        )
        test = parts.pop(self.fold)
        return *self.hold_out(torch.cat(parts)), test

    def split_table(self, table: pd.DataFrame, targets: Tensor) -> Splits:
        """Split feature columns and their targets, with the encoding and scaling taken from the training rows."""
        rows, origin = self.split_rows(len(table)), self.file or self.dataset
        columns = (self.stored_schema or {}).get("columns") or fit_encoding(table, rows[0], origin)
        tensors = encode(table, columns, origin), targets
        train, validation, test = (take(tensors, each) for each in rows)
        return Splits(train, validation, test, {"columns": columns, **scaling(train[0])})

    def known_names(self, kind: str, found: list[str]) -> tuple[list[str], Tensor]:
        """The model's classes or labels, and the position among them of each one found in the data."""
        known: list[str] = found if self.stored_schema is None else self.stored_schema[kind]
        unknown = sorted(set(found) - set(known))
        if unknown:
            raise ValueError(
                f"{self.file or self.dataset} has {unknown[0]}, which is not among the model's {kind}. "
                f"{suggestion(unknown[0], known)}"
            )
        positions = {name: position for position, name in enumerate(known)}
        return known, torch.tensor([positions[name] for name in found])

    def hold_out(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Cut rows into training and validation."""
        shuffled = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(self.split_seed + self.fold))]
        held = min(math.ceil(self.validation * len(rows)), len(rows) - 1)
        return shuffled[held:], shuffled[:held]

    def batch_rows(self, steps: int, generator: torch.Generator) -> list[Tensor]:
        """One epoch's batches. They are of nearly equal size, since a last one of a few rows breaks batch norm."""
        return list(torch.randperm(len(self.splits.train[0]), generator=generator).tensor_split(steps))

    def train_dataloader(self) -> Batches:
        tensors = self.splits.train
        steps = math.ceil(len(tensors[0]) / self.batch_size)

        def epoch() -> Iterator[Batch]:
            number = self.trainer.current_epoch if self.trainer else 0
            generator = torch.Generator().manual_seed(self.seed * 1_000_003 + number)
            for chosen in self.batch_rows(steps, generator):
                yield take(self.prepare_batch(take(tensors, chosen), generator), self._own_share())

        return Batches(steps, epoch)

    def val_dataloader(self) -> Batches | list[Batches]:
        return self.in_order(self.splits.validation, self._own_share()) or []

    def test_dataloader(self) -> Batches:
        return self.in_order(self.splits.test, self._own_share())

    def predict_dataloader(self) -> Batches:
        if self.file is None or self.stored_schema is None:
            return self.in_order(self.splits.test)
        return self.in_order(self.load_inputs(Path(self.file), self.stored_schema))

    def in_order(self, tensors: Batch, share: slice = slice(None)) -> Batches:
        size = self.evaluation_batch_size
        starts = range(0, len(tensors[0]), size)
        return Batches(
            len(starts),
            lambda: (take(self.prepare_batch(take(tensors, slice(s, s + size)), None), share) for s in starts),
        )

    def _own_share(self) -> slice:
        """This process's part of each batch. No row is repeated to even the parts, so metrics stay exact."""
        return slice(self.trainer.global_rank, None, self.trainer.world_size) if self.trainer else slice(None)

    def state_dict(self) -> dict[str, Any]:
        return {"schema": self.splits.schema}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stored_schema = state_dict["schema"]
        if "splits" in vars(self) and self.splits.schema != self.stored_schema:
            del self.splits


def scaling(features: Tensor, dims: int | tuple[int, ...] = 0) -> Schema:
    """The mean and deviation of training features, for a schema."""
    deviation, mean = torch.std_mean(features.double(), dims, correction=0)
    return {"mean": mean.tolist(), "deviation": torch.where(deviation > 1e-9 * mean.abs(), deviation, 1).tolist()}
