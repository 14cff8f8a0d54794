"""Prune a model's weights while it trains."""

import copy
import math
import re
import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from ..arguments import ArgumentTypeError, real_number, whole_number
from ..kernels.runtime import at_least_float32
from ..problems import TopK
from ..solvers import DifferentiableSolver, SoftTopK
from ..solvers.base import EXACT_CALLS, checked_solver
from .prunable import prunable_weights

_SOFT_PART = 0.75  # The share of the steps after which the mask is fixed.
_ANNEALING = 0.1  # The last epsilon, as a share of the first.
_RESERVE = 0.1  # A layer keeps at least this much of the share that all layers together keep.
_LOOKS_AT_THE_LAYERS = 20


def checked_sparsity(sparsity: float | str) -> tuple[float, int | None]:
    """The share of weights that are kept, and the size of the groups that each keep that share, if there are any."""
    if not isinstance(sparsity, str):
        if real_number("sparsity", sparsity, 0) < 1:
            return 1 - float(sparsity), None
    elif (match := re.fullmatch(r"(\d+):(\d+)", sparsity)) and 0 < int(match[1]) < int(match[2]):
        return int(match[1]) / int(match[2]), int(match[2])
    raise ValueError(f'sparsity must be a share below 1, such as 0.9, or a pattern such as "2:4"; got {sparsity!r}')


def _kth_largest(values: Tensor, k: int) -> float:
    return float(values.kthvalue(len(values) - k + 1).values)


class Pruner(nn.Module):
    """Prunes a model's linear, convolution and attention weights while it trains.

    In each call of the model, or of a part of it, a weight w acts as `w * solver(TopK(k), |w| / scale)`, where the
    scale is the root mean square of all those weights. Over three quarters of the steps, k falls on a cubic schedule
    and epsilon falls to a tenth. The exact mask is then fixed, and the weights that remain train on. A layer whose
    weights are far smaller than the others' has its magnitudes lifted, so that it keeps a tenth of its fair share.

    In eval mode, in `diffopt.exact` and in `exact_answers`, the model answers as it would after `finish`. Its
    parameters and their names never change, so the optimizer may be built before or after. To resume a run, save and
    load the pruner's `state_dict` beside the model's.

    Args:
        model: Any module. Weights that take no gradient are left alone.
        sparsity: The share of those weights that become zero, by one mask over all layers. Or a pattern such as "2:4",
            which keeps two of every four neighbouring inputs, and leaves a layer dense if its inputs do not divide so.
        steps: How many optimizer steps the training takes.
        solver: Any solver of `TopK`, which is copied. By default `SoftTopK(3.0)`. `Hard()` gives gradual magnitude
            pruning, and `Identity()` a straight-through mask.

    Example:
        >>> model = nn.Linear(8, 5)
        >>> optimizer, pruner = torch.optim.Adam(model.parameters()), Pruner(model, 0.9, steps=20)
        >>> for _ in range(20):
        ...     optimizer.zero_grad()
        ...     model(torch.randn(16, 8)).square().mean().backward()
        ...     optimizer.step()
        ...     pruner.step()
        >>> pruner.finish().weight.count_nonzero()
        tensor(4)
    """

    steps_taken: Tensor
    fixed_mask: Tensor
    lifts: Tensor
    _model: nn.Module

    def __init__(
        self, model: nn.Module, sparsity: float | str, *, steps: int, solver: DifferentiableSolver | None = None
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise ArgumentTypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
        self.solver = SoftTopK(3.0) if solver is None else copy.deepcopy(checked_solver(solver))
        if not self.solver.supports(TopK(1)):
            raise ArgumentTypeError(f"Pruner needs a solver of TopK, which {type(solver).__name__} is not")
        if isinstance(getattr(self.solver, "epsilon", None), Tensor):
            raise ArgumentTypeError("Pruner anneals its solver's epsilon, which must be a number and not a tensor")
        self.sparsity = sparsity
        share, self._group = checked_sparsity(sparsity)
        self._weights = prunable_weights(model, self._group)
        count = sum(weight.parameter.numel() for weight in self._weights)
        self._width = self._group or count
        self._final_k = round(share * self._width)
        if self._final_k == 0:
            raise ValueError(f"A sparsity of {sparsity} would leave none of the model's {count} weights")
        self.register_buffer("steps_taken", torch.tensor(0))
        self.register_buffer("fixed_mask", torch.zeros(count // self._width, self._width, dtype=torch.bool))
        self.register_buffer("lifts", torch.ones(len(self._weights)))
        self._is_fixed, self.steps = False, steps
        self.register_load_state_dict_post_hook(self._resume)  # type: ignore[no-untyped-call]

        # Set by `vars`, so that neither the model nor the pruner becomes a submodule of the other.
        vars(self)["_model"] = model
        for module in self._holders():
            if "_pruner" in vars(module):  # As when a notebook's cell is run again.
                vars(module)["_pruner"].release()
            vars(module)["_pruner"] = self
        self._outermost: str | None = None
        self._hooks = []
        pruned = {weight.parameter for weight in self._weights}
        for name, module in model.named_modules():
            if not pruned.isdisjoint(module.parameters()):
                self._hooks.append(module.register_forward_pre_hook(partial(self._enter, name)))
                self._hooks.append(module.register_forward_hook(partial(self._leave, name), always_call=True))

    @property
    def steps(self) -> int:
        """The length of the schedule. Assign to it if that is known only once training starts."""
        return self._steps

    @steps.setter
    def steps(self, value: int) -> None:
        self._steps = whole_number("steps", value, 1)
        self._set_k()

    def step(self) -> None:
        """Advance the schedule. Call it after each optimizer step."""
        if not self._hooks:
            raise RuntimeError("This pruner has finished, or a newer one has its model. Make a new one to go on.")
        before = self._progress()
        self.steps_taken += 1
        self._set_k()
        if hasattr(self.solver, "epsilon"):
            self.solver.epsilon *= _ANNEALING ** (self._progress() - before)
        if int(self._progress() * _LOOKS_AT_THE_LAYERS) > int(before * _LOOKS_AT_THE_LAYERS):
            self._lift_small_layers(int(self._k))
        if self._progress() == 1 and not self._is_fixed:
            self.fixed_mask, self._is_fixed = self._exact_mask(self._final_k), True
        if self._is_fixed:  # An optimizer's momentum moves even the weights that get no gradient.
            self._zero_the_rest()

    def finish(self) -> nn.Module:
        """Set the pruned weights to zero, and let go of the model, which is returned."""
        self._lift_small_layers(self._final_k)
        self._zero_the_rest()
        self.release()
        if not self._is_fixed:
            message = f"Pruning ended after {int(self.steps_taken)} of {self.steps} steps, so the rest was cut at once."
            warnings.warn(f"{message} Call step() after each optimizer step, or lower `steps`.", stacklevel=2)
        return self._model

    def release(self) -> None:
        """Let go of the model, and leave its weights as they are."""
        self._leave(self._outermost)
        if self._hooks:
            for module in self._holders():
                del vars(module)["_pruner"]
        while self._hooks:
            self._hooks.pop().remove()

    def masks(self, exact: bool = False) -> dict[str, Tensor]:
        """The mask of each pruned parameter, by name: the one in training now, or the `exact` one of `finish`."""
        if self._is_fixed:
            rows = self.fixed_mask
        elif exact or EXACT_CALLS.depth > 0:
            rows = self._exact_mask(self._final_k)
        else:
            # A number would be baked into a compiled graph, which would then be compiled again at every step.
            k = self._k.to(self._weights[0].parameter.device) if torch.compiler.is_compiling() else int(self._k)
            rows = self._exact_mask(k) if self.solver.is_exact else self.solver(TopK(k), self._scores())
        parts = rows.flatten().split([weight.parameter.numel() for weight in self._weights])
        return {
            weight.name: weight.from_rows(part, self._group).to(weight.parameter)
            for weight, part in zip(self._weights, parts, strict=True)
        }

    def _holders(self) -> set[nn.Module]:
        return {module for weight in self._weights for module, _ in weight.places}

    def _progress(self) -> float:
        return min(1.0, int(self.steps_taken) / (_SOFT_PART * self.steps))

    def _set_k(self) -> None:
        self._k = torch.tensor(self._final_k + round((self._width - self._final_k) * (1 - self._progress()) ** 3))

    def _resume(self, *_: Any) -> None:
        """A loaded mask holds only if it was fixed, and at this sparsity."""
        self._is_fixed = int(self.fixed_mask.sum()) == self._final_k * len(self.fixed_mask)
        self._set_k()

    def _lift_small_layers(self, k: int) -> None:
        """One mask over all layers could otherwise empty a layer, and cut the model in two."""
        if self._group is not None or self._is_fixed:
            return
        self.lifts.fill_(1)
        sizes, magnitudes = [weight.parameter.numel() for weight in self._weights], self._magnitudes().detach()
        reserves = [math.ceil(_RESERVE * size * k / self._width) for size in sizes]
        cut, above_the_reserves = (_kth_largest(magnitudes, max(1, each)) for each in (k, k - sum(reserves)))
        for layer, (own, reserve) in enumerate(zip(magnitudes.split(sizes), reserves, strict=True)):
            if 0 < (last_reserved := _kth_largest(own, reserve)) < cut:
                self.lifts[layer] = above_the_reserves / last_reserved

    def _magnitudes(self) -> Tensor:
        """All weights' lifted magnitudes in one vector, in float32 at least."""
        device = self._weights[0].parameter.device
        layers = [weight.as_rows(self._group).abs().flatten().to(device) for weight in self._weights]
        dtype, lifts = at_least_float32(layers[0].dtype), self.lifts.to(device)
        return torch.cat([layer.to(dtype).mul_(lift) for layer, lift in zip(layers, lifts.unbind(), strict=True)])

    def _scores(self) -> Tensor:
        magnitudes = self._magnitudes()
        scale = magnitudes.detach().norm() / len(magnitudes) ** 0.5
        return magnitudes.div_(torch.where(scale > 0, scale, 1)).view(-1, self._width)

    def _exact_mask(self, k: int | Tensor) -> Tensor:
        with torch.no_grad():
            return TopK(k).solve(self._magnitudes().view(-1, self._width)).bool()

    def _zero_the_rest(self) -> None:
        masks = self.masks(exact=True)
        for weight in self._weights:
            weight.parameter.detach().masked_fill_(masks[weight.name] == 0, 0)

    def _enter(self, name: str, *_: Any) -> None:
        """The outermost call solves once for all layers. An attribute then hides each parameter until it returns."""
        if self._outermost is not None and self._outermost != name:
            return
        # Activation checkpointing calls a part again on its own, and must not count what this second solve saves.
        is_part = name != "" and not torch.compiler.is_compiling()
        with saved_tensors_hooks(Tensor.detach, Tensor.detach) if is_part else nullcontext():
            masks = self.masks(exact=not self._model.training)
            for weight in self._weights:
                masked = weight.parameter * masks[weight.name]
                for module, attribute in weight.places:
                    module.__dict__[attribute] = masked
        self._outermost = name

    def _leave(self, name: str | None, *_: Any) -> None:
        if self._outermost is not None and self._outermost == name:
            self._outermost = None
            for weight in self._weights:
                for module, attribute in weight.places:
                    del module.__dict__[attribute]

    def extra_repr(self) -> str:
        return f"sparsity={self.sparsity!r}, steps={self.steps}"
