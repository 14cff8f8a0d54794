"""How a problem's input, answer and own tensors are laid out."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..arguments import ArgumentTypeError, suggestion
from ..kernels.runtime import moved, widest

INSTANCE_NUMBERS = "instance_numbers"
"""The tensor in which a problem may remember which instance each row is, for its messages. It changes no answer."""


def per_instance(name: str, values: Tensor, batch_shape: Sequence[int], own_dims: int = 0) -> Tensor:
    """Broadcast an argument to the batch shape, and flatten that. The last `own_dims` dimensions are an instance's."""
    if values.ndim < own_dims:
        raise ValueError(f"{name} needs {own_dims} dimension(s) for each instance, but has shape {tuple(values.shape)}")
    given, own = values.shape[: values.ndim - own_dims], values.shape[values.ndim - own_dims :]
    sizes = zip(given[::-1], tuple(batch_shape)[::-1], strict=False)
    if len(given) > len(batch_shape) or any(size != 1 and size != wanted for size, wanted in sizes):
        raise ValueError(
            f"{name} is given for a batch of shape {tuple(given)}; it must broadcast to the input's batch "
            f"shape, {tuple(batch_shape)}"
        )
    return values.expand((*batch_shape, *own)).reshape(math.prod(batch_shape), *own)


def as_numbers(name: str, values: Any) -> Tensor:
    """A problem's constants as a floating-point tensor, with all the digits that they were given in."""
    try:
        tensor = values.detach() if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{name} must be a number or an array of numbers, got {values!r}") from error
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.to(widest(tensor.device))


class Layout:
    """The half of `Problem` that is about shapes, which is all that `Rows` needs to know of a problem."""

    event_dims = 1
    """How many trailing dimensions of the input make one instance."""

    instance_tensors: ClassVar[Mapping[str, int]] = {}
    """The attributes that may differ between instances, each with the number of dimensions that one instance's has.

    With `{"capacity": 0, "weights": 1}`, both are broadcast over the batch, and `exact` finds them shaped (rows,) and
    (rows, n). Any other tensor is shared by all instances, and is left as it is.
    """

    declares_tensors: ClassVar[bool] = True
    """False for a subclass that has not set `instance_tensors`. Its tensors are then told apart by their length."""

    def __init_subclass__(cls) -> None:
        outside = [kind for kind in cls.__mro__[:-1] if not kind.__module__.startswith("diffopt.")]
        cls.declares_tensors = not outside or any("instance_tensors" in vars(kind) for kind in outside)

    @property
    def absent(self) -> float:
        """The input that means the same as a False in the mask."""
        return -math.inf

    def given(self, **tensors: Any) -> Self:
        """The same problem with other values for some of its `instance_tensors`, such as those of the next batch."""
        for name in tensors:
            if name not in self.instance_tensors:
                advice = suggestion(name, list(self.instance_tensors)) if self.instance_tensors else "It has none."
                raise ValueError(f"{type(self).__name__} has no {name} for each instance. {advice}")
        return self.replace(**{name: torch.as_tensor(values) for name, values in tensors.items()})

    def bind(self, scores: Tensor, mask: Tensor | None) -> Self:
        """The problem for a user's input: its tensors on the input's device, and each instance's in a row.

        Override this to check arguments against the input's shape.
        """
        changes = {}
        for name, value in self.__dict__.items():
            if isinstance(value, Tensor):
                changes[name] = moved(value, scores.device)
                if name in self.instance_tensors:
                    batch_shape = scores.shape[: scores.ndim - self.event_dims]
                    changes[name] = per_instance(name, changes[name], batch_shape, self.instance_tensors[name])
        return self.replace(**changes) if changes else self

    def checked(self, scores: Tensor, mask: Tensor, batch_shape: tuple[int, ...]) -> Tensor:
        """Hand back a user's rows, or raise if their values have no answer."""
        return scores

    def answer_mask(self, mask: Tensor) -> Tensor:
        """Which entries of the rows' answers are real."""
        return mask

    def answer_size(self, shape: Sequence[int]) -> int:
        """About how many entries the answer to one instance of this shape has."""
        return math.prod(shape)

    def answer_dtype(self, scores: Tensor) -> torch.dtype:
        """The precision in which a user gets the answer to this input."""
        return scores.dtype

    def row_tensors(self, rows: int) -> list[str]:
        """The names of the tensors that have an entry for each row, once the problem is bound to this many."""
        tensors = {name: value for name, value in self.__dict__.items() if isinstance(value, Tensor)}
        declared = [name for name in tensors if name in self.instance_tensors]
        if self.declares_tensors:
            return declared
        guessed = [name for name, value in tensors.items() if name not in declared and value.shape[:1] == (rows,)]
        if guessed and not torch.compiler.is_compiling():
            warnings.warn(
                f"{type(self).__name__}.{guessed[0]} is as long as the batch, so it is taken to have an entry for each "
                "instance. Set the class's `instance_tensors` to say so, or to {} if all instances share it.",
                stacklevel=1,
            )
        return declared + guessed

    def for_rows(self, rows: int, select: Callable[[Tensor], Tensor]) -> Self:
        """The bound problem for other rows, which `select` makes from the present `rows`."""
        changes = {name: select(getattr(self, name)) for name in self.row_tensors(rows)}
        return self.replace(**changes) if changes else self

    def repeated(self, rows: int, count: int) -> Self:
        """The bound problem for rows that are each repeated `count` times in succession."""
        return self.for_rows(rows, lambda tensor: tensor.repeat_interleave(count, 0))

    def replace(self, **changes: Any) -> Self:
        """A shallow copy with other values for some attributes."""
        changed = object.__new__(type(self))
        for name, value in (self.__dict__ | changes).items():
            setattr(changed, name, value)
        return changed
