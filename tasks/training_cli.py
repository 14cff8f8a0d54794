"""`diffopt fit`, `test` and `predict`: LightningCLI with bundled configs and self-describing checkpoints."""

import json
import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
import torch
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from . import config
from .base import Task, checkpoint_stamp
from .data import TaskData
from .quiet import quiet_lightning


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ValueError(message) from ex


class _Commands(LightningCLI):
    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        supplied = {"model", "datamodule", "dataloaders", "train_dataloaders", "val_dataloaders", "weights_only"}
        return {"fit": supplied, "test": supplied, "predict": supplied | {"return_predictions"}}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--format", type=int, default=config.CONFIG_FORMAT, help="The version of a config's layout."
        )
        parser.add_argument("--output", type=str | None, help="Where `predict` writes its rows.")

    def _parse_ckpt_path(self) -> None:
        """Lightning lets a checkpoint's settings beat the flags. `_in_order_of_precedence` has placed them."""

    def fit(self, model: Task, datamodule: TaskData, **options: Any) -> None:
        self.trainer.fit(model, datamodule=datamodule, weights_only=True, **options)
        folder = getattr(self.trainer.checkpoint_callback, "dirpath", None)
        if folder:  # Lightning's callback saves after validation, which may not follow the last step.
            self.trainer.save_checkpoint(Path(folder, "last.ckpt"))
        self.trainer.test(model, datamodule=datamodule)
        if folder and self.trainer.is_global_zero:
            print(f"Checkpoint: {Path(folder, 'last.ckpt')}")

    def test(self, model: Task, datamodule: TaskData, **options: Any) -> None:
        stamp = checkpoint_stamp(_read_checkpoint(options["ckpt_path"]))
        model.adopt(stamp["schema"])
        datamodule._tests_every_row = datamodule.file is not None and datamodule.fingerprint != stamp.get("fingerprint")
        self.trainer.test(model, datamodule=datamodule, weights_only=True, **options)
        if self.trainer.is_global_zero:
            print(f"Scored {len(datamodule.splits.test[0])} {datamodule.examples}")

    def predict(self, model: Task, datamodule: TaskData, **options: Any) -> None:
        table = pd.concat(self.trainer.predict(model, datamodule=datamodule, weights_only=True, **options))
        if table.index.name == "row":  # The task regrouped its input rows.
            table = table.sort_index()
        if datamodule.input_names is not None:
            table.insert(0, "input", datamodule.input_names, allow_duplicates=True)
        if self.trainer.is_global_zero:
            output = Path(self.config.predict.output or model.prediction_file)
            model.write_predictions(table, output)
            print(f"Wrote {len(table)} rows to {output}")


def _take_option(arguments: list[str], *names: str) -> list[str]:
    """Remove an option from the arguments, and return each value that it was given."""
    values, rest, remaining = [], [], iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in names:
            rest.append(argument)
        elif value := value if equals else next(remaining, ""):
            values.append(value)
        else:
            raise ValueError(f"{name} needs a value")
    arguments[:] = rest
    return values


def _read_checkpoint(path: str) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError, KeyError) as error:
        raise ValueError(f"{path} is not a checkpoint, or is damaged") from error


def _stored_config(path: str) -> config.Config:
    checkpoint = _read_checkpoint(path)
    stamp = checkpoint_stamp(checkpoint)
    model = {"class_path": stamp["task"], "init_args": checkpoint["hyper_parameters"]}
    return {"model": model} | ({"data": stamp["data"]} if stamp["data"] else {})


def _in_order_of_precedence(command: str, flags: list[str]) -> list[str]:
    """Config files, then what the checkpoint was trained with, then the flags."""
    files = [config.locate(name, "tasks", "methods") for name in _take_option(flags, "--config", "-c")]
    for file in files:
        config.read(file)  # For its short errors and its check of the format.
    arguments = [f"--config={file}" for file in files]
    checkpoints = _take_option(flags, "--ckpt_path")
    if checkpoints:
        arguments += [f"--config={json.dumps(_stored_config(checkpoints[-1]))}", f"--ckpt_path={checkpoints[-1]}"]
    elif not any("help" in flag or flag in ("-h", "--print_config") for flag in flags):
        if command != "fit":
            raise ValueError(f"{command} needs a trained model: pass --ckpt_path FILE")
        if not files and not any(flag.startswith("--model") for flag in flags):
            raise ValueError(f"fit needs --config NAME_OR_PATH. The bundled ones: {', '.join(config.bundled('tasks'))}")
    return [command, *arguments, *flags]


@contextmanager
def _short_errors() -> Iterator[None]:
    """The parser reports a wrong setting once for each type that it tried. The cause is the first that says more."""
    try:
        yield
    except ValueError as error:
        reasons = re.findall(r"^ *- (?!Does not validate|Expected a <class 'NoneType)(.*)", str(error), re.MULTILINE)
        causes = [reason for reason in reasons if not reason.endswith(":")]
        if "Union subtypes" not in str(error) or not causes:
            raise
        raise ValueError(causes[0]) from error


def run(command: str, flags: list[str]) -> None:
    arguments = _in_order_of_precedence(command, list(flags))
    with quiet_lightning(), _short_errors():
        _Commands(
            Task,
            TaskData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            seed_everything_default=0,
            trainer_defaults={"num_sanity_val_steps": 0, "enable_progress_bar": sys.stdout.isatty()},
            save_config_kwargs={"overwrite": True},
            parser_class=_Parser,
            parser_kwargs={"prog": "diffopt"},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=arguments,
        )
