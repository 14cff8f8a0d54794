"""Train and score one run, on any LightningModule."""

import copy
import io
import math
import statistics
import sys
import time
import traceback
import warnings
import zlib
from typing import Any, NamedTuple

import lightning
import torch
from lightning import Callback, LightningModule, Trainer, seed_everything

from diffopt.arguments import ArgumentTypeError, suggestion
from diffopt.kernels.runtime.stopwatch import seconds_without_compiling

from ..core.assembly import Parts, assemble
from ..core.callbacks import SolverDiagnostics, solvers_of
from ..core.checkpoints import stamp_foreign_checkpoint
from ..core.data import TaskData
from ..core.quiet import quiet_lightning
from ..core.task import Task
from . import provenance
from .plots import as_png
from .runs import Outcome, Run, Score

_TRAINER: dict[str, Any] = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "devices": 1,
}
_EXPLAINED_ERRORS = (ValueError, ArgumentTypeError, OSError, FloatingPointError)


class Job(NamedTuple):
    """A run, and what is wanted from it.

    Attributes:
        run: What to train.
        modules: The modules that its config names.
        start: The saved network to begin from.
        with_figure: Whether to draw the task's picture.
        with_checkpoint: Whether to hand back the trained model.
        gpu: Which of this machine's GPUs it gets, if it takes one and does not choose.
    """

    run: Run
    modules: tuple[str, ...] = ()
    start: bytes | None = None
    with_figure: bool = False
    with_checkpoint: bool = False
    gpu: int | None = None


class _Curve(Callback):
    """Records what is logged at each validation, and the weights that gave the best score if asked to."""

    def __init__(self, score: Score, keep_best: bool) -> None:
        self.score = score
        self.keep_best = keep_best
        self.points: list[tuple[int, float]] = []
        self.rows: list[dict[str, float]] = []
        self.best: float | None = None
        self.best_state: dict[str, Any] | None = None

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        value = _score_in(logged, "val", self.score)
        self.points.append((trainer.global_step, value))
        self.rows.append({"epoch": trainer.current_epoch, "step": trainer.global_step, **logged})
        if self.keep_best and self.score.merit(value) >= self.score.merit(self.best):
            self.best, self.best_state = value, copy.deepcopy(module.state_dict())


class _SameBatches(Callback):
    """Seeds anew before each batch is drawn, so that a solver's noise cannot change the order or the augmentation."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._reseed(trainer.current_epoch, -1)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self._reseed(trainer.current_epoch, index)

    def _reseed(self, epoch: int, index: int) -> None:
        torch.default_generator.manual_seed(zlib.crc32(f"{self.seed} {epoch} {index}".encode()))


def _score_in(logged: dict[str, Any], split: str, score: Score) -> float:
    name = f"{split}/{score.name}"
    if name not in logged:
        advice = (
            f"It logs {', '.join(logged)}. {suggestion(name, list(logged))}" if logged else "It logs nothing there."
        )
        raise ValueError(f"The model must log {name}. {advice}")
    return float(logged[name])


def assemble_run(run: Run, *callbacks: Callback, gpu: int | None = None) -> Parts:
    """Build a run's parts, which checks its settings."""
    devices = {"devices": [gpu]} if gpu is not None and run.may_use_cuda else {}
    return assemble(run.runnable_config, _TRAINER | devices, callbacks)


def execute(job: Job) -> Outcome:
    """A fault of the run's own is returned, not raised."""
    threads, started, imported = torch.get_num_threads(), time.perf_counter(), set(sys.modules)
    torch.set_num_threads(job.run.threads)
    try:
        with warnings.catch_warnings(record=True) as caught, quiet_lightning():
            outcome = {"status": "ok", **_train_and_score(job)}
    except Exception as error:
        outcome = {"status": "failed", "error": f"{type(error).__name__}: {error}"}
        if not isinstance(error, _EXPLAINED_ERRORS):
            outcome["traceback"] = traceback.format_exc()
    except SystemExit as error:  # What Lightning turns Ctrl-C into.
        raise KeyboardInterrupt from error
    finally:
        torch.set_num_threads(threads)
    outcome |= provenance.record(job.modules, set(sys.modules) - imported)
    return {"seconds": time.perf_counter() - started, "warnings": sorted({str(w.message) for w in caught}), **outcome}


def failure(error: str) -> Outcome:
    return {"status": "failed", "error": error, "seconds": 0.0, "warnings": []}


def _train_and_score(job: Job) -> Outcome:
    run = job.run
    curve = _Curve(run.score, keep_best=run.select == "best")
    # Our data modules draw from generators of their own.
    callbacks: list[Callback] = [curve] if run.data_takes_seed else [curve, _SameBatches(run.seed)]
    model, data, trainer = parts = assemble_run(run, *callbacks, gpu=job.gpu)
    if isinstance(model, Task) and isinstance(data, TaskData):
        if not len(data.splits.validation[0]) and (run.split == "val" or run.select == "best"):
            raise ValueError("Tuning and `select: best` need validation rows; raise data.validation")
        seed_everything(run.seed, verbose=False)
        model.adopt(data.splits.schema)
    else:
        seed_everything(run.seed, verbose=False)
    network = model.network if isinstance(model, Task) else _WithoutSolvers(model)
    if job.start is not None:
        network.load_state_dict(torch.load(io.BytesIO(job.start), weights_only=True))

    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()  # An optimizer's first use imports for seconds.
    seconds = seconds_without_compiling(lambda: trainer.fit(model, datamodule=data))
    if curve.best_state is not None:
        model.load_state_dict(curve.best_state)
    elif run.select == "best" and trainer.global_step and not isinstance(model, Task):
        raise ValueError(f"`select: best` needs validation: the model must log val/{run.score.name}")

    outcome = {"seconds": seconds, "curve": curve.points, "device": str(trainer.strategy.root_device)}
    outcome |= _scores(run, parts, curve) | _solver_figures(parts)
    if run.keeps_network:
        outcome["network"] = _saved(network.state_dict())
    if job.with_checkpoint:
        outcome |= {"checkpoint": _saved(_checkpoint(run, parts)), "log": curve.rows}
    if job.with_figure and isinstance(model, Task) and hasattr(model, "figure"):
        with torch.no_grad():
            figure = model.eval().figure(next(iter(model.data.test_dataloader())))
        outcome["figure"] = None if figure is None else as_png(figure)
    return outcome


def _scores(run: Run, parts: Parts, curve: _Curve) -> Outcome:
    model, data, trainer = parts
    train_size = _size(trainer.train_dataloader) if not isinstance(data, TaskData) else len(data.splits.train[0])

    def evaluate(split: str) -> dict[str, float]:
        if not isinstance(data, TaskData):  # A `setup` that splits at random must split as it did for training.
            seed_everything(run.seed, verbose=False)
        logged = (trainer.validate if split == "val" else trainer.test)(model, datamodule=data, verbose=False)
        merged = {name: value for of_loader in logged for name, value in of_loader.items()}
        if not math.isfinite(_score_in(merged, split, run.score)):
            raise FloatingPointError(f"Training diverged: {run.score.name} is {merged[f'{split}/{run.score.name}']}")
        return {name.partition("/")[2]: value for name, value in merged.items() if name.startswith(f"{split}/")}

    metrics = evaluate(run.split)
    if run.split == "val":
        return {"metrics": metrics}
    test_size = len(data.splits.test[0]) if isinstance(data, TaskData) else _size(trainer.test_dataloaders)
    validation = curve.best
    if validation is None and curve.points and curve.points[-1][0] == trainer.global_step:
        validation = curve.points[-1][1]
    elif validation is None and _can_validate(parts):
        validation = evaluate("val")[run.score.name]
    resamples = getattr(model, "test_resamples", None) if run.score.name == getattr(model, "headline", None) else None
    return {
        "metrics": metrics,
        "validation": validation,
        "resamples": resamples,
        "train_size": train_size,
        "test_size": test_size,
    }


def _can_validate(parts: Parts) -> bool:
    if isinstance(parts.data, TaskData):
        return len(parts.data.splits.validation[0]) > 0 and parts.trainer.limit_val_batches != 0
    return parts.trainer.enable_validation


def _size(loader: Any) -> int | None:
    try:
        return len(loader.sampler) if loader.batch_size else len(loader.dataset)
    except (TypeError, AttributeError):  # A stream, or several loaders.
        return None


def _solver_figures(parts: Parts) -> Outcome:
    callbacks = parts.trainer.callbacks  # type: ignore[attr-defined]
    looks = next(callback.history for callback in callbacks if isinstance(callback, SolverDiagnostics))
    return {
        "diagnostics": {name: statistics.median(look[name] for look in looks) for name in (looks[0] if looks else ())},
        "epsilon": next((solver.epsilon for solver in solvers_of(parts.model) if hasattr(solver, "epsilon")), None),
    }


def _checkpoint(run: Run, parts: Parts) -> dict[str, Any]:
    """The selected weights. It has no optimizer's state, which would belong to the last ones."""
    model, data, trainer = parts
    checkpoint = {
        "epoch": trainer.current_epoch,
        "global_step": trainer.global_step,
        "pytorch-lightning_version": lightning.__version__,
        "state_dict": model.state_dict(),
        "hyper_parameters": dict(model.hparams),
    }
    if isinstance(data, TaskData):  # Under the key by which Lightning restores a data module.
        checkpoint[type(data).__qualname__] = data.state_dict()
    model.eval().on_save_checkpoint(checkpoint)
    stamp_foreign_checkpoint(checkpoint, run.config)
    return checkpoint


def _saved(content: Any) -> bytes:
    torch.save(content, stream := io.BytesIO())
    return stream.getvalue()


class _WithoutSolvers:
    """A module's weights, for pretraining. Each method keeps its own solvers and their epsilons."""

    def __init__(self, module: LightningModule) -> None:
        self.module = module
        solvers = solvers_of(module)
        self.prefixes = tuple(
            f"{name}." for name, part in module.named_modules(remove_duplicate=False) if part in solvers
        )

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self.module.state_dict().items() if not name.startswith(self.prefixes)}

    def load_state_dict(self, weights: dict[str, Any]) -> None:
        own = {name: value for name, value in self.module.state_dict().items() if name.startswith(self.prefixes)}
        self.module.load_state_dict(own | weights)
