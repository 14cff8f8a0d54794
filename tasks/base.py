"""The training skeleton that every task shares."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pandas as pd
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric

from diffopt.arguments import one_of, real_number
from diffopt.losses import StructuredLoss
from diffopt.problems import Problem
from diffopt.solvers import DifferentiableSolver

from .callbacks import SolverDiagnostics
from .config import check_format
from .data import Batch, Schema, TaskData
from .specs import as_spec, build, class_path, describe, find_class, plain
from .tables import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKPOINT_FORMAT = 1

LossSpec = str | dict[str, Any]


@dataclass(frozen=True)
class Optimizer:
    """AdamW's settings.

    Args:
        lr: The learning rate, or its peak.
        weight_decay: Decoupled weight decay.
        schedule: "one-cycle" warms up over the first 15% of the steps and then falls to zero.
    """

    lr: float = 1e-3
    weight_decay: float = 0.0
    schedule: Literal["one-cycle", "constant"] = "one-cycle"

    def __post_init__(self) -> None:
        real_number("lr", self.lr, 0)
        real_number("weight_decay", self.weight_decay, 0)
        one_of("schedule", self.schedule, ("one-cycle", "constant"))


class Task(LightningModule):
    """A network trained through a solver and a loss, and scored on exact answers.

    A subclass writes `build_network`, `batch_loss`, `make_metrics`, `evaluate` and `predictions`, and keeps each of
    its own constructor arguments as an attribute of the same name. The network is built once the data's schema is
    known, from the data module or from a checkpoint.

    Args:
        solver: Gives the loss its gradient. None for a baseline that needs none.
        loss: The name of a class in `diffopt.losses`, a dotted path, or a mapping with a dotted `class_path` and
            `init_args`. It is given the solver.
        optimizer: AdamW's settings.
        loss_defaults: Arguments for any loss that takes them.
    """

    headline: ClassVar[str]
    """The metric that studies report as the score."""

    higher_is_better: ClassVar[bool] = True
    prediction_file: ClassVar[str] = "predictions.csv"

    network: nn.Module

    def __init__(
        self,
        solver: DifferentiableSolver | None,
        loss: LossSpec,
        optimizer: Optimizer,
        loss_defaults: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        # Checkpoints and studies give these as plain data.
        self.solver: DifferentiableSolver | None = build(solver) if isinstance(solver, str | dict) else solver
        self.optimizer = (
            build({"class_path": class_path(Optimizer), "init_args": optimizer})
            if isinstance(optimizer, dict)
            else optimizer
        )
        self.loss = class_path(loss) if isinstance(loss, type) else loss
        if isinstance(self.loss, dict):  # In a mapping, the command's parser needs the full path.
            self.loss = as_spec(self.loss) | {"class_path": class_path(find_class(as_spec(self.loss)["class_path"]))}
        self.criterion: nn.Module = build(self.loss, solver=self.solver, **loss_defaults or {})
        self._solver_spec = None if self.solver is None else describe(self.solver)
        self.schema: Schema | None = None
        self.test_resamples: list[float] | None = None
        self.validation_metrics, self.test_metrics = self.make_metrics(), self.make_metrics()

    def build_network(self, schema: Schema) -> nn.Module:
        """The network for data of this description."""
        raise NotImplementedError

    def batch_loss(self, batch: Batch) -> Tensor:
        """The training loss, usually through `apply_loss`."""
        raise NotImplementedError

    def make_metrics(self) -> Metric:
        """A metric whose `compute` gives values by name, the headline among them.

        If it has a method `resamples`, which gives the headline on seeded bootstrap samples of the test set, a study
        of one seed takes its intervals from those.
        """
        raise NotImplementedError

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        """The arguments for the metric's `update`, from exact answers."""
        raise NotImplementedError

    def predictions(self, batch: Batch) -> pd.DataFrame:
        """A row for each input row."""
        raise NotImplementedError

    def write_predictions(self, table: pd.DataFrame, path: Path) -> None:
        write_csv(table, path)

    def figure(self, batch: Batch) -> "Figure | None":
        """A picture of what was learned, for a study's report."""
        return None

    def apply_loss(self, problem: Problem, scores: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        """Call the configured loss, with the problem if it is a loss that takes one."""
        arguments = (problem,) if isinstance(self.criterion, StructuredLoss) else ()
        loss: Tensor = self.criterion(*arguments, scores, target, mask)
        return loss

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(inputs)
        return outputs

    @property
    def data(self) -> TaskData:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, TaskData):
            raise TypeError(f"{type(self).__name__} needs its data module: pass datamodule= to the trainer")
        return data

    def setup(self, stage: str) -> None:
        if self.schema is None:
            if stage != "predict":
                self.adopt(self.data.splits.schema)
        elif isinstance(getattr(self.trainer, "datamodule", None), TaskData):  # A built task also takes plain loaders.
            self.data.load_state_dict({"schema": self.schema})

    def adopt(self, schema: Schema) -> None:
        """Build a fresh network for data of this description."""
        self.network = self.build_network(schema).to(self.device)
        self.schema = schema

    def training_step(self, batch: Batch, index: int) -> Tensor:
        loss = self.batch_loss(batch)
        if not loss.isfinite():
            raise FloatingPointError(
                f"Training diverged: the loss is {loss.item()} at step {self.global_step}. Lower optimizer.lr."
            )
        if self.trainer.loggers or self.trainer.progress_bar_callback:
            self.log("train/loss", loss, prog_bar=True, batch_size=1)
        else:  # Only callbacks can read it, and `log` would take a quarter of a small step.
            self.trainer.callback_metrics["train/loss"] = loss.detach()
        return loss

    def validation_step(self, batch: Batch, index: int) -> None:
        self.validation_metrics.update(*self.evaluate(batch))

    def test_step(self, batch: Batch, index: int) -> None:
        self.test_metrics.update(*self.evaluate(batch))

    def predict_step(self, batch: Batch, index: int) -> pd.DataFrame:
        return self.predictions(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_metrics("val", self.validation_metrics)

    def on_test_epoch_end(self) -> None:
        self.test_resamples = getattr(self.test_metrics, "resamples", lambda: None)()
        self._log_metrics("test", self.test_metrics)

    def _log_metrics(self, stage: str, metrics: Metric) -> None:
        for name, value in metrics.compute().items():
            self.log(f"{stage}/{name}", value, prog_bar=name == self.headline, sync_dist=True)
        metrics.reset()

    def configure_callbacks(self) -> list[Callback]:
        given = self.trainer.callbacks  # type: ignore[attr-defined]
        return [] if any(isinstance(callback, SolverDiagnostics) for callback in given) else [SolverDiagnostics()]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.optimizer
        # A baseline without weights still passes through the trainer.
        parameters = list(self.parameters()) or [nn.Parameter(torch.zeros(0, device=self.device))]
        optimizer = torch.optim.AdamW(parameters, settings.lr, weight_decay=settings.weight_decay, fused=True)
        if settings.schedule == "constant" or self.trainer.max_epochs == 0:
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise ValueError("The one-cycle schedule needs trainer.max_epochs or trainer.max_steps")
        warm_up = max(1.0, 0.15 * steps)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: max(0.0, min((step + 1) / warm_up, (steps - step) / max(1.0, steps - warm_up), 1.0))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        names = [name for name in inspect.signature(type(self)).parameters if name != "solver" and hasattr(self, name)]
        settings = {name: plain(getattr(self, name)) for name in names}
        if self._solver_spec is not None or self.solver is None:
            settings["solver"] = self._solver_spec
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = settings
        data = getattr(self.trainer, "datamodule", None)
        checkpoint["diffopt"] = {
            "format": CHECKPOINT_FORMAT,
            "task": class_path(type(self)),
            "data": describe(data),
            "fingerprint": getattr(data, "fingerprint", None),
            "schema": self.schema,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        schema = checkpoint_stamp(checkpoint)["schema"]
        if self.schema is None or self.schema != schema:
            self.adopt(schema)
        stored = checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]
        if stored.get("solver") != self._solver_spec or as_spec(stored.get("loss", self.loss)) != as_spec(self.loss):
            # The caller chose another method or epsilon, which the stored one must not overwrite.
            method = ("solver.", "criterion.")
            kept = {name: value for name, value in checkpoint["state_dict"].items() if not name.startswith(method)}
            own = {name: value for name, value in self.state_dict().items() if name.startswith(method)}
            checkpoint["state_dict"] = kept | own


def checkpoint_stamp(checkpoint: Any) -> dict[str, Any]:
    """What diffopt adds to a Lightning checkpoint."""
    if not isinstance(checkpoint, dict) or "diffopt" not in checkpoint:
        raise ValueError("This checkpoint was not written by a diffopt task")
    stamp: dict[str, Any] = checkpoint["diffopt"]
    check_format(stamp["format"], CHECKPOINT_FORMAT, "This checkpoint")
    return stamp
