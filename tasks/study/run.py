"""Train and score one run."""

import copy
import io
import math
import statistics
import time
import warnings
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer, seed_everything

from ..base import Task
from ..callbacks import CalibrateEpsilon, SolverDiagnostics
from ..data import TaskData
from ..quiet import quiet_lightning
from ..specs import build
from .plan import Run
from .plots import as_png

Outcome = dict[str, Any]

_TRAINER: dict[str, Any] = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "devices": 1,
}


class _Curve(Callback):
    """Records the validation score, and the weights that gave the best one if asked to."""

    def __init__(self, keep_best: bool) -> None:
        self.keep_best = keep_best
        self.points: list[tuple[int, float]] = []
        self.best_merit = -math.inf
        self.best_state: dict[str, Any] | None = None

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        assert isinstance(task, Task)
        score = float(trainer.callback_metrics[f"val/{task.headline}"])
        self.points.append((trainer.global_step, score))
        merit = score if task.higher_is_better else -score
        if self.keep_best and merit >= self.best_merit:
            self.best_merit, self.best_state = merit, copy.deepcopy(task.state_dict())


def assemble(run: Run) -> tuple[Task, TaskData, Trainer]:
    """Build a run's parts, which checks its settings."""
    options = dict(run.config.get("trainer") or {})
    options["callbacks"] = [build(spec) for spec in options.get("callbacks") or ()]
    if isinstance(options.get("logger"), dict):
        options["logger"] = build(options["logger"])
    if run.config.get("softness") is not None:
        options["callbacks"].append(CalibrateEpsilon(run.config["softness"]))
    return build(run.config["model"]), build(run.config["data"]), Trainer(**_TRAINER | options)


def execute(run: Run, with_figure: bool, start: bytes | None) -> Outcome:
    """Train, from the saved network `start` if any. A fault of the run's own is returned, not raised."""
    threads, started = torch.get_num_threads(), time.perf_counter()
    torch.set_num_threads(run.threads)
    try:
        with warnings.catch_warnings(record=True) as caught, quiet_lightning():
            outcome = {"status": "ok", **_train_and_score(run, with_figure, start)}
    except Exception as error:
        outcome = {"status": "failed", "error": f"{type(error).__name__}: {error}"}
    except SystemExit as error:  # What Lightning turns Ctrl-C into.
        raise KeyboardInterrupt from error
    finally:
        torch.set_num_threads(threads)
    return {"seconds": time.perf_counter() - started, "warnings": sorted({str(w.message) for w in caught}), **outcome}


def _train_and_score(run: Run, with_figure: bool, start: bytes | None) -> Outcome:
    task, data, trainer = assemble(run)
    curve = _Curve(keep_best=run.select == "best")
    trainer.callbacks.append(curve)  # type: ignore[attr-defined]
    if not len(data.splits.validation[0]) and (run.split == "val" or run.select == "best"):
        raise ValueError("Tuning and `select: best` need validation rows; raise data.validation")
    seed_everything(run.seed, verbose=False)
    task.adopt(data.splits.schema)
    if start is not None:
        task.network.load_state_dict(torch.load(io.BytesIO(start), weights_only=True))
    started = time.perf_counter()
    trainer.fit(task, datamodule=data)
    seconds = time.perf_counter() - started
    if curve.best_state is not None:
        task.load_state_dict(curve.best_state)
    points = list(curve.points)
    (logged,) = (trainer.validate if run.split == "val" else trainer.test)(task, datamodule=data, verbose=False)
    metrics = {name.partition("/")[2]: value for name, value in logged.items() if name.startswith(f"{run.split}/")}
    if not math.isfinite(metrics[task.headline]):
        raise FloatingPointError(f"Training diverged: {task.headline} is {metrics[task.headline]}")
    outcome = {"seconds": seconds, "metrics": metrics, "curve": points, "resamples": task.test_resamples}
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    looks = next(callback.history for callback in callbacks if isinstance(callback, SolverDiagnostics))
    outcome["diagnostics"] = {
        name: statistics.median(look[name] for look in looks) for name in (looks[0] if looks else ())
    }
    outcome["epsilon"] = getattr(task.solver, "epsilon", None)
    if run.keeps_network:
        torch.save(task.network.state_dict(), network := io.BytesIO())
        outcome["network"] = network.getvalue()
    if with_figure:
        with torch.no_grad():
            figure = task.eval().figure(next(iter(data.test_dataloader())))
        outcome["figure"] = None if figure is None else as_png(figure)
    return outcome
