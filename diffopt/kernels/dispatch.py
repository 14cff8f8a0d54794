"""Choose between a kernel's two implementations, and carry it through `vmap` and `torch.compile`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor
from torch._C import _has_storage
from torch.compiler import is_compiling

from .handles import Handle, handles_among

Implementation = Callable[..., Sequence[Tensor]]

_ORDINARY = (Tensor, torch.nn.Parameter)
_BACKEND = ContextVar("backend", default="numba")
_KERNELS: dict[str, "Kernel"] = {}
_NAMED_IN_GRAPHS: set[Handle] = set()


@contextmanager
def backend(name: Literal["numba", "torch"]) -> Iterator[None]:
    """Choose what runs on CPU tensors in this thread: the Numba loops, or the torch code of other devices.

    Example:
        >>> import diffopt, torch
        >>> with diffopt.backend("torch"):
        ...     diffopt.topk_mask(torch.tensor([1.0, 9.0, 5.0]), 1).round()
        tensor([0., 1., 0.])
    """
    if name not in ("numba", "torch"):
        raise ValueError(f"backend must be 'numba' or 'torch', got {name!r}")
    token = _BACKEND.set(name)
    try:
        yield
    finally:
        _BACKEND.reset(token)


def is_compiled_for(tensor: Tensor) -> bool:
    """Whether this tensor goes to the Numba loops."""
    return tensor.is_cpu and _BACKEND.get() == "numba"


def is_plain(*arguments: Any) -> bool:
    """Whether Python may read these tensors' values: nothing is tracing or transforming them."""
    if is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    if torch._C._len_torch_dispatch_stack() or torch._C._get_tracing_state():
        return False
    for argument in arguments:
        if isinstance(argument, Tensor) and (
            type(argument) not in _ORDINARY or argument.is_meta or not _has_storage(argument)
        ):
            return False
    return True


class Kernel:
    """A computation on rows that autograd and the compiler do not look into.

    Every tensor that goes in or comes out has rows as its first dimension. Other arguments are numbers, strings,
    None, or sequences of them. Results are new tensors without a gradient.

    Args:
        name: Unique among kernels.
        allocate: Returns empty tensors shaped like the results.
        portable: Computes the results with torch, on any device.
        cpu: Computes them faster on a CPU.
    """

    def __init__(
        self, name: str, *, allocate: Implementation, portable: Implementation, cpu: Implementation | None = None
    ) -> None:
        self.name = name
        self.allocate = allocate
        self.portable = portable
        self.cpu = cpu or portable
        _KERNELS[name] = self

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if is_plain(*arguments):
            return self.run(*arguments)
        if is_compiling():
            from . import compile_support  # noqa: F401
        return call_as_operator(self.name, *arguments)

    def run(self, *arguments: Any) -> Sequence[Tensor]:
        implementation = self.cpu if is_compiled_for(arguments[0]) else self.portable
        if not torch.is_grad_enabled():
            return implementation(*arguments)
        with torch.no_grad():
            return implementation(*arguments)


def call_as_operator(name: str, *arguments: Any) -> Sequence[Tensor]:
    """Call a kernel through the one custom operator, which takes the tensors in a list and the rest as JSON."""
    tensors: list[Tensor] = []

    def encode(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            tensors.append(argument.detach())
            return {}
        return int(argument) if isinstance(argument, torch.SymInt) else float(argument)

    constants = json.dumps(arguments, default=encode)
    results: list[Tensor] = _operator(name, tensors, constants)
    return results


def _decode(tensors: list[Tensor], constants: str) -> list[Any]:
    remaining = iter(tensors)
    arguments: list[Any] = json.loads(constants, object_hook=lambda _: next(remaining))
    return arguments


@torch.library.custom_op("diffopt::kernel", mutates_args=())
def _operator(name: str, tensors: list[Tensor], constants: str) -> list[Tensor]:
    return [result.contiguous() for result in _KERNELS[name].run(*_decode(tensors, constants))]


@_operator.register_fake
def _trace(name: str, tensors: list[Tensor], constants: str) -> list[Tensor]:
    arguments = _decode(tensors, constants)
    _NAMED_IN_GRAPHS.update(handles_among(arguments))
    return list(_KERNELS[name].allocate(*arguments))


def _map_as_more_rows(
    info: Any, dims: Any, name: str, tensors: list[Tensor], constants: str
) -> tuple[list[Tensor], list[int]]:
    stacks = [
        tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(tensors, dims[1], strict=True)
    ]
    results = _operator(name, [stack.flatten(0, 1) for stack in stacks], constants)
    return [result.unflatten(0, stacks[0].shape[:2]) for result in results], [0] * len(results)


_operator.register_vmap(_map_as_more_rows)
