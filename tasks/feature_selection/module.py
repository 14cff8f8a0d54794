"""The feature-selection task."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd
import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from diffopt.arguments import boolean, whole_number
from diffopt.solvers import DifferentiableSolver

from ..core.data.batches import Batch
from ..core.data.class_balance import is_unbalanced
from ..core.data.task_data import Schema
from ..core.settings.building import build
from ..core.training.class_metrics import ClassAccuracy, class_headline
from ..core.training.classifier import probability_columns
from ..core.training.estimators import EstimatorSpec
from ..core.training.kept_rows import keep_rows
from ..core.training.networks import Standardise
from ..core.training.optimizers import Optimizer, OptimizerSpec, SchedulerSpec, training_steps
from ..core.training.task import Task
from .baselines import Baseline
from .data import ColumnData, feature_owners
from .forest import ForestCheck
from .importances import estimator_selector
from .refit import Fit, KernelRidge, fit_kernel_ridge
from .selectors import Masked, Selector, Sizes


class RSquared(Metric):
    """R squared: one minus the mean squared error over the variance of the scored targets."""

    full_state_update = False
    pairs: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("pairs", [], "cat")

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        keep_rows(self.pairs, torch.cat([outputs, targets], 1).float())

    def compute(self) -> dict[str, Tensor]:
        outputs, targets = dim_zero_cat(self.pairs).T
        return {"r2": 1 - (outputs - targets).square().mean() / targets.var(correction=0)}


class _Network(nn.Module):
    def __init__(self, schema: Schema, selector: Selector) -> None:
        super().__init__()
        self.standardise, self.selector, self.refit = Standardise(schema), selector, KernelRidge()
        self.check = ForestCheck(selector.sizes)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.refit(self.standardise(inputs))
        return outputs


class FeatureSelection(Task):
    """Choose k columns, which `columns` then names. Scores and predictions come from a refit on those alone.

    The refit is kernel ridge regression, for every method. Its score is `accuracy` for classes, `balanced_accuracy` if
    one of them is rare, and `r2` for a number.

    Args:
        solver: A solver that supports `TopK`, for `SelectFeatures`. None takes that layer's own.
        optimizer: AdamW's settings, or any torch optimizer.
        k: How many columns to choose. A column of text counts as one.
        hidden: Widths of the hidden layers of the network that is trained to choose them.
        baseline: Choose them with no solver: by `Stepwise`, `GroupLasso`, `ForestImportance` or `Concrete`.
            `AllColumns` and `NoColumns` make no choice.
        scheduler: Any torch scheduler.
        estimator: Choose them by their importance to this scikit-learn estimator, with no solver and no steps.
        forest_check: Whether a forest's choice replaces the solver's, unless the solver's refit is better by more than
            luck. In a study this is off by default, so that a solver gets no credit for what a forest found.
    """

    headline = "accuracy"
    score_range = (-math.inf, 1.0)
    calls_solver = True
    settings_in_studies: ClassVar[dict[str, Any]] = {"forest_check": False}

    network: _Network
    _rival: Fit | None = None  # The refit on the forest's columns.
    _refitted_for: list[int] | None = None  # The selector's features at the last refit.

    def __init__(
        self,
        solver: DifferentiableSolver | None = None,
        optimizer: OptimizerSpec = Optimizer(lr=0.01),
        k: int = 10,
        hidden: Sequence[int] = (64,),
        *,
        baseline: Baseline | str | dict[str, Any] | None = None,
        scheduler: SchedulerSpec = None,
        estimator: EstimatorSpec = None,
        forest_check: bool = True,
    ) -> None:
        super().__init__(solver, nn.CrossEntropyLoss(), optimizer, scheduler=scheduler, estimator=estimator)
        self.k, self.hidden = whole_number("k", k, 1), hidden
        self.baseline = build(baseline, "model.baseline", (Baseline,)) if isinstance(baseline, str | dict) else baseline
        self.forest_check = boolean("forest_check", forest_check)
        if baseline is not None and estimator is not None:
            raise ValueError("model.baseline and model.estimator each choose the columns. Give only one of them.")
        if baseline is not None and solver is not None:
            raise ValueError(f"{type(self.baseline).__name__} would ignore the solver. Set model.solver to null.")

    def build_network(self, schema: Schema) -> nn.Module:
        self.names: list[str] = [each["name"] for each in schema["columns"]]
        self.classes: list[str] | None = schema.get("classes")
        self.target = schema["target"]
        if self.k > len(self.names):
            raise ValueError(
                f"model.k is {self.k}, but the data has only {len(self.names)} columns to choose from. Ask for fewer, "
                "as in --model.k=1."
            )
        self.rebalance = is_unbalanced(schema)
        self.class_counts: list[int] = schema["class_counts"] if self.rebalance else [1] * len(self.classes or [0])
        self.headline = "r2" if self.classes is None else class_headline(schema)
        if self.classes is None:
            self.criterion, self.validation_metrics, self.test_metrics = nn.MSELoss(), RSquared(), RSquared()
        outputs = len(self.class_counts)
        sizes = Sizes(feature_owners(schema), len(self.names), self.k, self.hidden, outputs, self.rebalance)
        if self.has_estimator:
            return _Network(schema, estimator_selector(self._estimator, schema, sizes))
        return _Network(schema, Masked(sizes, self.solver) if self.baseline is None else self.baseline.selector(sizes))

    @property
    def columns(self) -> list[str]:
        """The names of the chosen columns, best first."""
        check, selector = self.network.check, self.network.selector
        return [self.names[place] for place in (check if check.has_won else selector).chosen().tolist()]

    def selection(self) -> list[str]:
        return self.columns if len(self.columns) == self.k else []

    def findings(self) -> str:
        if not (columns := self.selection()):
            return ""
        note = ["A forest chose the columns, since the solver's were not clearly better."] * bool(
            self.network.check.has_won
        )
        return "\n".join([*note, "Chosen columns, best first:", *(f"  {name}" for name in columns)])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if isinstance(data := getattr(self.trainer, "datamodule", None), ColumnData):
            data.needed_columns = lambda: self.columns  # A checkpoint's weights are loaded only after this.

    def on_fit_start(self) -> None:
        super().on_fit_start()
        selector, rows = self.network.selector, self._training_rows()
        steps = training_steps(self.trainer, "Feature selection", least=0) if selector.is_trained else 0
        if selector.counts_batches:
            steps *= self.trainer.accumulate_grad_batches
        selector.prepare(*rows, max(1, steps), self.data.seed)
        if not selector.is_trained:
            self.trainer.should_stop = True
        self._rival = self._refitted_for = None
        if self.forest_check and isinstance(selector, Masked) and self.k < len(self.names):
            self._rival = self.network.check.grow(*rows, self.data.seed)

    def _training_rows(self) -> tuple[Tensor, Tensor]:
        features, targets = self.data.splits.train
        return Standardise(self.data.splits.schema)(features), self._encoded(targets)

    def _encoded(self, targets: Tensor) -> Tensor:
        if self.classes is None:
            return torch.sub(targets[:, None], self.target["mean"]).div(self.target["deviation"])
        return nn.functional.one_hot(targets, len(self.classes)).float()

    def _refit(self) -> None:
        """Refit on the columns that are chosen now. Only training does so, since a test may have other rows."""
        if self.trainer.state.fn != TrainerFn.FITTING:
            return
        network, features = self.network, self.network.selector.features_of(self.network.selector.chosen())
        if self._refitted_for != features.tolist():
            fit = fit_kernel_ridge(*self._training_rows(), features, self.rebalance)
            network.refit.take(network.check.better_of(fit, self._rival))
            self._refitted_for = features.tolist()

    on_validation_start = on_fit_end = _refit

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._refit()
        checkpoint["state_dict"] = self.state_dict()
        super().on_save_checkpoint(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        state, layer = checkpoint["state_dict"], "network.selector.select."
        # Formats 1 and 2 have neither a forest's check nor a calibration.
        for name, value in self.network.check.state_dict(prefix="network.check.").items():
            state.setdefault(name, torch.zeros_like(value))
        state.setdefault("network.refit.calibration", torch.zeros(0))
        if f"{layer}calls" in state and f"{layer}_extra_state" not in state:
            # The layer's first format counted batches, of which a step may have accumulated several.
            state[f"{layer}calls"] = state[f"{layer}calls"].clamp(max=checkpoint["global_step"])
        # The layer holds the task's solver too, and must not bring back the state of one that the caller replaced.
        if self.solver is not None:
            kept = {name: value for name, value in state.items() if not name.startswith(f"{layer}solver.")}
            checkpoint["state_dict"] = kept | {layer + name: kept[name] for name in kept if name.startswith("solver.")}

    def make_metrics(self) -> Metric:
        return ClassAccuracy()

    def batch_loss(self, batch: Batch) -> Tensor:
        selector = self.network.selector
        loss: Tensor = self.criterion(selector(self.network.standardise(batch[0])), self._encoded(batch[1]))
        return loss + selector.penalty()

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        outputs = self(batch[0])
        return (self._classes_of(outputs), batch[1]) if self.classes else (outputs, self._encoded(batch[1]))

    def _classes_of(self, outputs: Tensor) -> Tensor:
        return (self.network.refit.calibrated(outputs) if self.rebalance else outputs).argmax(1)

    def predictions(self, batch: Batch) -> pd.DataFrame:
        outputs, target, refit = self(batch[0]), self.target, self.network.refit
        if self.classes is None:
            values = outputs[:, 0].cpu().double() * target["deviation"] + target["mean"] + target["offset"]
            return pd.DataFrame({target["name"]: values.tolist()})
        table = pd.DataFrame({target["name"]: [self.classes[label] for label in self._classes_of(outputs).tolist()]})
        if not len(refit.calibration):
            return table
        logits = refit.calibrated(outputs).cpu() + torch.tensor(self.class_counts).clamp(min=1).log()
        return pd.concat([table, probability_columns(logits.softmax(1), self.classes)], axis=1)
