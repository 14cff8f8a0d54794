"""A task's data: its splits, its schema and its loaders."""

import hashlib
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from torch import Tensor

from diffopt.arguments import real_number, whole_number

from .batches import Batch, Batches, TrainingBatches, loaded, take
from .files import digests
from .settings.storing import RemembersArguments

_ENTRIES_AT_ONCE, _ENTRIES_SAMPLED = 2**22, 2**24
Schema = dict[str, Any]


class Splits(NamedTuple):
    """Each split is a tuple of tensors with one row for each example.

    `schema` is plain data that the network and predictions depend on: sizes, names, and the training rows' scaling.
    """

    train: Batch
    validation: Batch
    test: Batch
    schema: Schema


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
        self.example_keys: dict[str, Tensor] | None = None  # See `recognised`.
        self.carried: pd.DataFrame | None = None  # Columns of the input that `predict` writes beside its own.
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
        from ..readers.columns import encode, fit_encoding  # A task without tables must not import their readers.

        rows, origin = self.split_rows(len(table)), self.file or self.dataset
        stored = (self.stored_schema or {}).get("columns")
        columns = stored or fit_encoding(table, rows[0], origin)
        tensors = encode(table, columns, origin, warn=bool(stored) and self.tests_every_row), targets
        rows = self.recognised(rows, lambda: _row_keys(*tensors))
        train, validation, test = (take(tensors, each) for each in rows)
        return Splits(train, validation, test, {"columns": columns, **scaling(train[0])})

    def recognised(
        self, rows: tuple[Tensor, Tensor, Tensor], checksums: Callable[[], np.ndarray]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The rows from `split_rows`, once a user's examples have been compared with those that the model has seen.

        In training, this notes a checksum of each example for the checkpoint. In `test`, a file with the very same
        examples is scored on the test rows alone, and any other overlap is reported.

        Args:
            rows: Training, validation and test rows.
            checksums: Gives an int64 for each example, which does not depend on how the file was saved.
        """
        if self.file is None:
            return rows
        keys = checksums()
        if not self.tests_every_row:
            self.example_keys = {"seen": torch.tensor(keys)[torch.cat(rows[:2])], "test": torch.tensor(keys)[rows[2]]}
        elif self.example_keys is not None:
            seen, test = self.example_keys["seen"].numpy(), self.example_keys["test"].numpy()
            if np.array_equal(np.sort(keys), np.sort(np.concatenate([seen, test]))):
                order = keys.argsort()
                self.assumed.append(
                    f"these are the {self.examples} of the training file, so only its test part is scored"
                )
                return rows[0], rows[1], torch.from_numpy(order[keys[order].searchsorted(test)])
            if overlap := np.isin(keys[rows[2].numpy()], seen).sum():
                share = f"{overlap} of the {len(rows[2])} {self.examples}"
                message = f"{share} in {self.file} were used in training, so its score is too good"
                warnings.warn(message, stacklevel=1)
        return rows

    def corrections(self) -> list[str]:
        """Names for the corrections that have changed how this very data is read. Studies then train again."""
        return []

    def hold_out(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Cut rows into training and validation."""
        shuffled = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(self.split_seed + self.fold))]
        held = min(math.ceil(self.validation * len(rows)), len(rows) - 1)
        return shuffled[held:], shuffled[:held]

    def batch_rows(self, steps: int, generator: torch.Generator) -> list[Tensor]:
        """One epoch's batches. They are of nearly equal size, since a last one of a few rows breaks batch norm."""
        return list(torch.randperm(len(self.splits.train[0]), generator=generator).tensor_split(steps))

    def train_dataloader(self) -> TrainingBatches:
        tensors = self.splits.train
        steps = math.ceil(len(tensors[0]) / self.batch_size)

        def epoch(number: int) -> Iterator[Batch]:
            generator = torch.Generator().manual_seed(self.seed * 1_000_003 + number)
            for chosen in self.batch_rows(steps, generator):
                yield take(self._prepared(tensors, chosen, generator), self._own_share())

        return TrainingBatches(steps, epoch, self.trainer)

    def _prepared(self, tensors: Batch, rows: Tensor | slice, generator: torch.Generator | None) -> Batch:
        return self.prepare_batch(tuple(map(loaded, take(tensors, rows))), generator)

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
            lambda: (take(self._prepared(tensors, slice(s, s + size), None), share) for s in starts),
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


def checksums_of(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in contents), np.int64)


def _row_keys(features: Tensor, targets: Tensor) -> np.ndarray:
    parts = zip(features.split(2**14), targets.reshape(len(targets), -1).float().split(2**14), strict=True)
    tables = (pd.DataFrame(torch.cat(part, 1).numpy()) for part in parts)
    return np.concatenate([pd.util.hash_pandas_object(table, index=False) for table in tables]).view(np.int64)


def scaling(features: Tensor, dims: int | tuple[int, ...] = 0) -> Schema:
    """The mean and deviation of training features, for a schema. They are found in float64, a part at a time."""
    parts = features.split(max(1, _ENTRIES_AT_ONCE // max(1, math.prod(features.shape[1:]))))
    if len(parts) == 1:
        deviation, mean = torch.std_mean(features.double(), dims, correction=0)
    else:
        moments = torch.stack([torch.stack(torch.var_mean(part.double(), dims, correction=0)) for part in parts], -1)
        shares = torch.tensor([len(part) for part in parts]).double() / len(features)
        mean = moments[1] @ shares
        deviation = ((moments[0] + (moments[1] - mean[..., None]).square()) @ shares).sqrt()
    return {"mean": mean.tolist(), "deviation": torch.where(deviation > 1e-9 * mean.abs(), deviation, 1).tolist()}


def image_schema(train_images: Tensor) -> Schema:
    shape = loaded(train_images[:1]).shape[1:]
    sample = loaded(train_images[: max(1, min(5000, _ENTRIES_SAMPLED // math.prod(shape)))])
    return {"shape": list(shape), **scaling(sample, (0, 2, 3))}


def print_guesses(data: object) -> None:
    """Say what was assumed about a user's file that has been read."""
    if isinstance(data, TaskData) and data.file:
        for note in data.assumed:
            print(f"Assumed of {Path(data.file).name}: {note}.")
