"""Choose between a kernel's two implementations, and carry it through `vmap` and `torch.compile`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .handles import Handle, Named, handles_among, lasting_target
from .opaque import opaque_to_compiler
from .torch_internals import is_readable

Implementation = Callable[..., Sequence[Tensor]]

_BACKEND = ContextVar("backend", default="numba")
_KEPT_FOR_GRAPHS: set[Handle] = set()  # A compiled graph holds only their keys.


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


def uses_numba(tensor: Tensor) -> bool:
    """Whether this tensor goes to the Numba loops."""
    return tensor.is_cpu and _BACKEND.get() == "numba"


class Kernel(Named):
    """A computation on rows that autograd and the compiler do not look into.

    Every tensor that goes in or comes out has rows as its first dimension, and the first argument is such a tensor.
    Other arguments are numbers, strings, None, or sequences of them. Results are new tensors without a gradient.

    Args:
        name: For error messages and compiled graphs.
        allocate: Returns empty tensors shaped like the results.
        portable: Computes the results with torch, on any device.
        cpu: Computes them faster on a CPU.
        has_shared_tensors: For a kernel that may also take tensors without rows: tells from the arguments whether
            this call does. `vmap` then makes a call for each of its inputs, instead of one call with more rows.
    """

    def __init__(
        self,
        name: str,
        *,
        allocate: Implementation,
        portable: Implementation,
        cpu: Implementation | None = None,
        has_shared_tensors: Callable[..., bool] | None = None,
    ) -> None:
        super().__init__(name)
        self.allocate = allocate
        self.portable = portable
        self.cpu = cpu or portable
        self.has_shared_tensors = has_shared_tensors

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if is_readable(*arguments):
            return self.run(*arguments)
        if is_compiling():
            from . import graph_registration  # noqa: F401
        return _call_as_operator(self.key, *arguments)

    def run(self, *arguments: Any) -> Sequence[Tensor]:
        """Call the right implementation, on tensors that are known to be readable."""
        implementation = self.cpu if uses_numba(arguments[0]) else self.portable
        if not torch.is_grad_enabled():
            return implementation(*arguments)
        with torch.no_grad():
            return implementation(*arguments)


@opaque_to_compiler
def _call_as_operator(key: str, *arguments: Any) -> Sequence[Tensor]:
    """Call a kernel through the one custom operator, which takes the tensors in a list and the rest as JSON."""
    tensors: list[Tensor] = []

    def encode(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            tensors.append(argument.detach())
            return {}
        return int(argument) if isinstance(argument, torch.SymInt) else float(argument)

    constants = json.dumps(arguments, default=encode)
    results: list[Tensor] = _operator(key, tensors, constants)
    return results


def _decode(tensors: list[Tensor], constants: str) -> list[Any]:
    remaining = iter(tensors)
    arguments: list[Any] = json.loads(constants, object_hook=lambda _: next(remaining))
    return arguments


@torch.library.custom_op("diffopt::kernel", mutates_args=())
def _operator(key: str, tensors: list[Tensor], constants: str) -> list[Tensor]:
    return [result.contiguous() for result in lasting_target(key).run(*_decode(tensors, constants))]


@_operator.register_fake
def _trace(key: str, tensors: list[Tensor], constants: str) -> list[Tensor]:
    arguments = _decode(tensors, constants)
    _KEPT_FOR_GRAPHS.update(handles_among(arguments))
    return list(lasting_target(key).allocate(*arguments))


def _map(info: Any, dims: Any, key: str, tensors: list[Tensor], constants: str) -> tuple[list[Tensor], list[int]]:
    """The rule for `vmap`: its inputs become more rows."""
    stacks = [
        tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(tensors, dims[1], strict=True)
    ]
    kernel: Kernel = lasting_target(key)
    if kernel.has_shared_tensors and kernel.has_shared_tensors(*_decode(tensors, constants)):
        calls = [_operator(key, list(inputs), constants) for inputs in zip(*stacks, strict=True)]
        results = [torch.stack(parts) for parts in zip(*calls, strict=True)]
    else:
        flat = _operator(key, [stack.flatten(0, 1) for stack in stacks], constants)
        results = [result.unflatten(0, stacks[0].shape[:2]) for result in flat]
    return results, [0] * len(results)


_operator.register_vmap(_map)
