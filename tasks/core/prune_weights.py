"""The callback that prunes any LightningModule."""

from functools import partial
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from diffopt.nn import Pruner
from diffopt.nn.pruner import checked_sparsity
from diffopt.solvers import DifferentiableSolver

from .optimizers import training_steps


class PruneWeights(Callback):
    """Prunes the module with a `diffopt.nn.Pruner` while it trains, and leaves the plain module with exact zeros.

    Validation scores the module at the full sparsity, and each checkpoint holds those same pruned weights, so it opens
    without this callback. With it, a run resumes where it stopped.

    Args:
        sparsity: The share of the linear and convolution weights that become zero, or a pattern such as "2:4".
        steps: The length of the schedule. By default it is the whole training.
        solver: Any solver of `TopK`. By default the pruner's.
    """

    def __init__(
        self, sparsity: float | str, *, steps: int | None = None, solver: DifferentiableSolver | None = None
    ) -> None:
        checked_sparsity(sparsity)
        self.sparsity, self.steps, self.solver = sparsity, steps, solver
        self.pruner: Pruner | None = None
        self._unpruned: dict[str, Tensor] = {}
        self._loaded: dict[str, Any] = {}

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        if stage == "fit":  # Lightning loads a checkpoint after this.
            self.pruner, self._loaded = None, {}

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        steps = training_steps(trainer, "Pruning") if self.steps is None else self.steps
        self.pruner = Pruner(task, self.sparsity, steps=steps, solver=self.solver)
        self._unpruned = {name: task.get_parameter(name).detach() for name in self.pruner.masks(exact=True)}
        if self._loaded:
            self.pruner.load_state_dict(self._loaded["pruner"])
            for name, weight in self._unpruned.items():
                weight.copy_(self._loaded["unpruned"][name])
        store = partial(_store_pruned, self.pruner)
        self._hook = task.register_state_dict_post_hook(store)  # type: ignore[no-untyped-call]
        self._last_step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        if self.pruner is not None and trainer.global_step > self._last_step:  # Not while gradients accumulate.
            self._last_step = trainer.global_step
            self.pruner.step()

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self.pruner is not None:
            self._hook.remove()
            self.pruner.finish()

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        if self.pruner is not None:
            self._hook.remove()
            self.pruner.release()

    def state_dict(self) -> dict[str, Any]:
        return self._loaded if self.pruner is None else {"pruner": self.pruner.state_dict(), "unpruned": self._unpruned}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loaded = state_dict


def _store_pruned(pruner: Pruner, module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    masks = {module.get_parameter(name): mask for name, mask in pruner.masks(exact=True).items()}
    for name, weight in module.named_parameters(remove_duplicate=False):
        if weight in masks:
            state[prefix + name] = weight.detach().masked_fill(masks[weight] == 0, 0)
