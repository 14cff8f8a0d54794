"""The one `autograd.Function` behind the hand-written gradients, apart from `soft_topk_shortcut.py`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .dispatch import is_plain
from .handles import handles_among

Gradients = Sequence[Tensor | None]

_RULES: dict[str, "GradientRule"] = {}


class GradientRule:
    """A function with its own backward pass, which works under `torch.func` and `torch.compile`.

    Args:
        name: Unique among rules.
        forward: Maps tensors and plain constants to a sequence of new tensors.
        backward: Maps (arguments, outputs, output gradients) to the gradients of the leading arguments. The
            gradient of an unused output is None, and one at least is not.
        differentiable_outputs: How many leading outputs carry a gradient.
        twice: Whether autograd may differentiate `backward` in turn. If not, trying raises.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Sequence[Tensor]],
        backward: Callable[[Sequence[Any], Sequence[Tensor], Sequence[Any]], Gradients],
        *,
        differentiable_outputs: int = 1,
        twice: bool = True,
    ) -> None:
        self.name = name
        self.forward = forward
        self.backward = backward
        self.differentiable_outputs = differentiable_outputs
        self.twice = twice
        _RULES[name] = self

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        if is_plain(*arguments):
            outputs: tuple[Tensor, ...] = _Eager.apply(self.name, *arguments)  # type: ignore[no-untyped-call]
            return outputs
        if torch.compiler.is_compiling():
            from . import compile_support  # noqa: F401
        return apply_transformed(self.name, *arguments)


def apply_transformed(name: str, *arguments: Any) -> tuple[Tensor, ...]:
    outputs: tuple[Tensor, ...] = _Transformed.apply(name, *arguments)  # type: ignore[no-untyped-call]
    return outputs


def is_last_derivative(*gradients: Tensor | None) -> bool:
    """Whether a backward pass may use a kernel, since autograd will not have to see through it."""
    batched_by_autograd = any(g is not None and torch._C._functorch.is_legacy_batchedtensor(g) for g in gradients)
    return not torch.is_grad_enabled() and not batched_by_autograd


def _remember(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    ctx.rule, arguments = _RULES[inputs[0]], inputs[1:]
    ctx.constants = [... if isinstance(argument, Tensor) else argument for argument in arguments]
    ctx.handles = handles_among(ctx.constants)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*outputs[ctx.rule.differentiable_outputs :])
    ctx.save_for_backward(*[argument for argument in arguments if isinstance(argument, Tensor)], *outputs)


def _backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
    rule: GradientRule = ctx.rule
    upstream = upstream[: rule.differentiable_outputs]
    gradients: Gradients = ()
    if any(gradient is not None for gradient in upstream):
        saved = iter(ctx.saved_tensors)
        arguments = [next(saved) if constant is ... else constant for constant in ctx.constants]
        gradients = rule.backward(arguments, list(saved), upstream)
        if not rule.twice and torch.is_grad_enabled():
            gradients = [g if g is None else without_derivative(g, arguments[0], rule.name) for g in gradients]
    return (None, *gradients, *[None] * (len(ctx.constants) - len(gradients)))


class _Transformed(torch.autograd.Function):
    generate_vmap_rule = True
    setup_context = staticmethod(_remember)  # type: ignore[assignment]
    backward = staticmethod(_backward)

    @staticmethod
    def forward(name: str, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(_RULES[name].forward(*arguments))


class _Eager(torch.autograd.Function):
    """The same without `setup_context`, for which torch inspects a signature on every call."""

    backward = staticmethod(_backward)

    @staticmethod
    def forward(ctx: Any, name: str, *arguments: Any) -> tuple[Tensor, ...]:
        outputs = tuple(_RULES[name].forward(*arguments))
        _remember(ctx, (name, *arguments), outputs)
        return outputs


def _refuse(arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> Gradients:
    raise NotImplementedError(
        f"The {arguments[2]} gradient has no derivative of its own. For second derivatives use a deterministic "
        "smooth solver, such as SoftTopK or EntropicOT."
    )


_REFUSAL = GradientRule("refusal", lambda gradient, scores, name: (gradient.clone(),), _refuse)


def without_derivative(gradient: Tensor, scores: Tensor, name: str) -> Tensor:
    """A copy of `gradient` that raises if differentiated with respect to `scores`, rather than giving zeros."""
    return _REFUSAL(gradient, scores, name)[0]
