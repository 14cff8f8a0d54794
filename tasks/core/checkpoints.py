"""What diffopt adds to a Lightning checkpoint, so that it needs no config."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from .settings.files import Config, check_format
from .settings.objects import Spec, as_spec, is_spec
from .settings.storing import is_plain_data

CHECKPOINT_FORMAT = 1
_IS_RESTORING = ContextVar("is_restoring", default=False)


@contextmanager
def restoring() -> Iterator[None]:
    """Build what was trained earlier. Settings that a new training would be refused then only give a warning."""
    token = _IS_RESTORING.set(True)
    try:
        yield
    finally:
        _IS_RESTORING.reset(token)


def refuse_unless_restoring(message: str) -> None:
    if not _IS_RESTORING.get():
        raise ValueError(message)
    warnings.warn(message, stacklevel=2)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError) as error:
        raise ValueError(f"{path} is not a checkpoint, or is damaged") from error
    return checkpoint


def checkpoint_stamp(checkpoint: Any) -> dict[str, Any]:
    if not isinstance(checkpoint, dict) or "diffopt" not in checkpoint:
        raise ValueError("This checkpoint was not written by diffopt")
    stamp: dict[str, Any] = checkpoint["diffopt"]
    check_format(stamp["format"], CHECKPOINT_FORMAT, "This checkpoint")
    return stamp


def stored_config(checkpoint: dict[str, Any]) -> Config:
    """The model and data that the checkpoint was trained with."""
    stamp = checkpoint_stamp(checkpoint)
    model = {"class_path": stamp["task"], "init_args": stamp.get("arguments", checkpoint.get("hyper_parameters", {}))}
    return {"model": model} | ({"data": stamp["data"]} if stamp["data"] else {})


def require_lost_arguments(checkpoint: dict[str, Any], given: dict[str, Any], sections: tuple[str, ...]) -> None:
    """An argument that could not be stored must be given again, or its default would silently take its place."""
    for name in checkpoint_stamp(checkpoint).get("lost", ()):
        if name.startswith(sections) and not any(f"{each}.".startswith(f"{name}.") for each in given):
            raise ValueError(
                f"This checkpoint could not store {name}, which was given as an object. Give it again, or in Python "
                "load a study's model with load_best."
            )


def stamp_foreign_checkpoint(checkpoint: dict[str, Any], config: Config) -> None:
    """Do for a user's own LightningModule what a task does for itself."""
    if "diffopt" in checkpoint:
        return
    (model, lost), (data, lost_by_data) = (_plain_spec(config.get(section), section) for section in ("model", "data"))
    # Objects among Lightning's hyperparameters would stop the file from loading with `weights_only=True`.
    for key in ("hyper_parameters", "datamodule_hyper_parameters"):
        if key in checkpoint:
            checkpoint[key] = {name: value for name, value in checkpoint[key].items() if is_plain_data(value)}
    checkpoint["diffopt"] = {
        "format": CHECKPOINT_FORMAT,
        "task": model and model["class_path"],
        "arguments": model["init_args"] if model else {},
        "data": data,
        "lost": lost + lost_by_data,
    }


def _plain_spec(value: Any, section: str) -> tuple[Spec | None, list[str]]:
    """The spec without what is not plain data, and the names of that."""
    if not is_spec(value) or not isinstance(value["class_path"], str):
        return None, [] if value is None else [section]
    arguments = as_spec(value)["init_args"]
    kept = {name: each for name, each in arguments.items() if is_plain_data(each)}
    return {"class_path": value["class_path"], "init_args": kept}, [
        f"{section}.{n}" for n in arguments if n not in kept
    ]


class StampCheckpoints(Callback):
    """Makes the checkpoints of any LightningModule describe themselves."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if not hasattr(module, "headline"):
            stamp_foreign_checkpoint(checkpoint, self.config)
