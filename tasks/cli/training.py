"""Run `diffopt fit`, `test` and `predict`."""

import argparse
import sys
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from lightning import Callback, LightningModule, Trainer

from diffopt.arguments import EMPTY, signature_of

from ..core.data.task_data import TaskData, print_guesses
from ..core.settings import config_files, merging
from ..core.settings.building import as_spec, is_spec
from ..core.settings.classes import find_class
from ..core.settings.config_files import Config
from ..core.settings.user_trust import vouched_for
from ..core.storage.atomic_files import write_atomically
from ..core.storage.checkpoints import (
    StampCheckpoints,
    checkpoint_stamp,
    read_checkpoint,
    require_lost_arguments,
    stored_config,
    stored_training,
    training_of,
)
from ..core.storage.trust import opening
from ..core.training.assembly import Parts, assemble, completed
from ..core.training.quiet import quiet_lightning
from ..core.training.task import Task
from .predicting import predict
from .resuming import require_own_output_paths, resumed_config


class _SaveConfig(Callback):
    """Writes the full config into the run's log folder, under a name that no other file has.

    With some loggers, or none, that folder is the working one, where `config.yaml` may be the user's own.
    """

    def __init__(self, config: Config) -> None:
        self.config = config

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        folder = trainer.log_dir  # Every process must ask, since the answer is broadcast.
        if folder and trainer.is_global_zero and not getattr(trainer, "fast_dev_run", False):
            self._save(Path(folder))

    def _save(self, folder: Path) -> None:
        content = config_files.as_yaml(self.config).encode()
        usual = folder / "config.yaml"
        paths = chain([usual], (folder / f"config-v{number}.yaml" for number in count(1)))
        path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
        if not path.exists():
            write_atomically(path, content)
            if path != usual:
                print(f"{usual} exists, so this run's config is in {path.name} beside it.")


class _ShowGuesses(Callback):
    """Prints what was assumed about a user's file, before training or scoring starts."""

    def __init__(self) -> None:
        self.shown = False

    def _show(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and not self.shown:
            print_guesses(getattr(trainer, "datamodule", None))
        self.shown = True

    on_train_start = on_test_start = on_predict_start = _show


def run(command: str, options: argparse.Namespace, flags: list[str]) -> None:
    asking = next((place for place, flag in enumerate(flags) if flag.partition("=")[0].endswith(".help")), len(flags))
    config, settings = _user_config(options), merging.from_flags(flags[:asking])
    checkpoint = read_checkpoint(config["ckpt_path"]) if config.get("ckpt_path") else None
    own = _with_flags(config, settings)
    with opening(None if checkpoint is None else _trusted(options.trust, own, checkpoint)):
        if command == "fit" and checkpoint is not None:
            config = _with_stored_training(options, config, checkpoint, settings)
        config = _in_order_of_precedence(command, options, config, checkpoint, settings)
        if flags[asking:]:
            _print_help(config, *"=".join(flags[asking : asking + 2]).split("=")[:2])
        require_own_output_paths(config, own)
        _run(command, options, config, checkpoint)


def _run(command: str, options: argparse.Namespace, config: Config, checkpoint: dict[str, Any] | None) -> None:
    if not config.get("model") and options.print_config is None:
        tasks = ", ".join(config_files.bundled("tasks"))
        raise ValueError(
            f"fit needs --config NAME_OR_PATH. The bundled ones: {tasks}" if command == "fit" else _NO_MODEL
        )
    if options.print_config is not None:
        print(config_files.as_yaml(completed(config)), end="")
        raise SystemExit(0)
    if command != "fit" and checkpoint is None:
        raise ValueError(_NO_MODEL)

    defaults = {"num_sanity_val_steps": 0, "enable_progress_bar": sys.stdout.isatty()}
    with quiet_lightning():
        if command == "predict":  # It has nothing to log, so it leaves no folder behind.
            parts = assemble(config, defaults | {"logger": False}, (_ShowGuesses(),))
        else:
            callbacks = _SaveConfig(completed(config, defaults)), StampCheckpoints(config), _ShowGuesses()
            parts = assemble(config, defaults, callbacks)
        stamp = {} if checkpoint is None else checkpoint_stamp(checkpoint)
        if stamp and isinstance(parts.model, Task):  # It hands the schema on, so files are read as in training.
            parts.model.adopt(stamp["schema"])
        if command == "fit":
            _fit(parts, config)
        elif command == "test":
            _test(parts, config)
        else:
            predict(parts, config, stamp)


_NO_MODEL = "This command needs a trained model: pass --ckpt_path FILE"
_NO_TRAINING = (
    "This checkpoint does not hold the trainer's settings, such as gradient clipping and callbacks. To resume the run, "
    "pass the config.yaml in its folder as --config, or the config that it was trained from."
)


def _read_configs(names: Iterable[str]) -> Config:
    config: Config = {}
    for name in names:
        path = config_files.locate(name, "tasks", "methods")
        config = merging.merged(config, config_files.read(path), path, keep_arguments=True)
    return config


def _user_config(options: argparse.Namespace) -> Config:
    """Read the user's config files, and lay the command's options over them."""
    config = _read_configs(options.config)
    if options.ckpt_path and Path(options.ckpt_path).is_dir():
        from ..study.storage.model_store import best_folder
        from ..study.storage.pickled_config import is_of_a_function

        folder = best_folder(Path(options.ckpt_path), options.from_method, options.from_dataset)
        if is_of_a_function(folder):
            raise ValueError(f"{options.ckpt_path} is the study of a function. Load its model in Python, by load_best.")
        options.ckpt_path = str(folder / "model.ckpt")
    elif options.from_method or options.from_dataset:
        raise ValueError("--from_method and --from_dataset choose within a study's folder; give that as --ckpt_path")
    return config | {
        name: value
        for name in ("ckpt_path", "output", "verbose", "seed_everything")
        if (value := getattr(options, name)) is not None
    }


def _with_stored_training(
    options: argparse.Namespace, config: Config, checkpoint: dict[str, Any], settings: list[tuple[str, Any]]
) -> Config:
    """Add the trainer's settings from the checkpoint. If it has none, the user must have given the run's config."""
    if (stored := stored_training(checkpoint)) is None:
        model = config.get("model")  # A method's config names no class, so it cannot be the run's.
        if isinstance(model, str) or is_spec(model) or options.print_config is not None:
            return config
        raise ValueError(_NO_TRAINING)
    own = training_of(_read_configs(name for name in options.config if Path(name).is_file()))
    if options.seed_everything is not None:
        own["seed_everything"] = options.seed_everything
    return resumed_config(config, stored, own, settings)


def _in_order_of_precedence(
    command: str,
    options: argparse.Namespace,
    config: Config,
    checkpoint: dict[str, Any] | None,
    settings: list[tuple[str, Any]],
) -> Config:
    """Merge the user's config, the checkpoint's model and data, and the flags. Later ones win."""
    if checkpoint is not None:
        given = merging.flattened({section: config[section] for section in ("model", "data") if section in config})
        require_lost_arguments(checkpoint, given | merging.flattened(dict(settings)), ("model", "data"))
        if options.ckpt_path or not config.get("model"):
            config = merging.merged(config, stored_config(checkpoint), config["ckpt_path"], keep_arguments=True)
        if command != "fit" and "data.file" in merging.flattened(dict(settings)):  # These went with the training file.
            own = (config.get("data") or {}).get("init_args", {})
            own |= dict.fromkeys(own.keys() & {"val_file", "test_file", "target_file"})
    return _with_flags(config, settings)


def _with_flags(config: Config, settings: list[tuple[str, Any]]) -> Config:
    for name, value in settings:
        config = merging.overridden(config, {name: value}, keep_arguments=True)
    return config


def _trusted(names: list[str], own: Config, checkpoint: dict[str, Any]) -> tuple[str, ...]:
    """Return what `--trust` names, and the classes in the user's own config and flags."""
    stored, trusted = stored_config(checkpoint) | {"trainer": {"class_path": Trainer}}, tuple(names)
    for section in ("model", "data", "trainer"):
        trusted = vouched_for(trusted, own.get(section), stored.get(section))
    return trusted


def _print_help(config: Config, flag: str, class_name: str = "") -> NoReturn:
    """Print the settings of the named class, or else of the class that the config has under this flag, and exit."""
    name = flag.removeprefix("--").removesuffix(".help")
    node: dict[str, Any] = {"init_args": config | {"trainer": Trainer}}
    for key in [] if class_name else merging.path_of(name):
        if not node["init_args"].get(key):
            raise ValueError(f"Say which class to describe: {flag} CLASS, or give a --config that names one")
        node = as_spec(node["init_args"][key], name)
    kind: Any = find_class(class_name or node["class_path"], (Callback, Task, TaskData, object))
    parser = ArgumentParser(prog="diffopt", usage=argparse.SUPPRESS, add_help=False)
    if not parser.add_class_arguments(kind, name, fail_untyped=False):  # On Python 3.14, one unknown type hides all.
        for key, each in signature_of(kind).parameters.items():
            parser.add_argument(f"--{name}.{key}", help=" ", default=None if each.default is EMPTY else each.default)
    print(parser.format_help())
    raise SystemExit(0)


def _fit(parts: Parts, config: Config) -> None:
    model, data, trainer = parts
    trainer.fit(model, datamodule=data, ckpt_path=config.get("ckpt_path"), weights_only=True)
    folder = getattr(trainer.checkpoint_callback, "dirpath", None)
    if folder:  # Lightning's callback saves after validation, which may not follow the last step.
        trainer.save_checkpoint(Path(folder, "last.ckpt"))
    trainer.test(model, datamodule=data)
    _show_findings(parts)
    if folder and trainer.is_global_zero:
        print(f"Checkpoint: {Path(folder, 'last.ckpt')}")


def _test(parts: Parts, config: Config) -> None:
    model, data, trainer = parts
    trainer.test(
        model, datamodule=data, ckpt_path=config["ckpt_path"], verbose=config.get("verbose", True), weights_only=True
    )
    if isinstance(data, TaskData) and trainer.is_global_zero:
        left_out = f", and left out {data.report.left_out} that training saw" * (data.report.left_out > 0)
        print(f"Scored {len(data.splits.test[0])} {data.examples}{left_out}")
    _show_findings(parts)


def _show_findings(parts: Parts) -> None:
    if isinstance(parts.model, Task) and parts.trainer.is_global_zero and (findings := parts.model.findings()):
        print(findings)
