"""What all problems share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from torch import Tensor

from ..kernels.runtime import Handle
from .rows import Rows

_TYPES: dict[str, type["Problem"]] = {}


class Problem(ABC):
    """An exact, batched, stateless discrete answer.

    A subclass writes `exact`. Keep its attributes to tensors with one entry an instance, numbers, strings and tuples
    of them, so that compiled graphs can carry it.
    """

    event_dims = 1
    """How many trailing dimensions of the input make one instance."""

    _type_key: str

    def __init_subclass__(cls) -> None:
        cls._type_key = f"{cls.__module__}.{cls.__qualname__}"
        _TYPES[cls._type_key] = cls

    def solve(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """The exact answer.

        Args:
            scores: Floating point, with any leading batch shape.
            mask: True for real entries, in the shape of `scores`. The others get 0.
        """
        rows = Rows(self, scores, mask, allow_infinite=True)
        return rows.restore(rows.problem.exact(rows.scores, rows.mask))

    @abstractmethod
    def exact(self, scores: Tensor, mask: Tensor) -> Tensor:
        """The answers to checked rows: one batch dimension, no NaN, and a real entry in each."""

    @property
    def absent(self) -> float:
        """The input that means the same as a False in the mask."""
        return -math.inf

    def bind(self, scores: Tensor, mask: Tensor | None) -> "Problem":
        """Check the arguments against a user's input, and flatten those given for each instance."""
        return self

    def checked(self, scores: Tensor, mask: Tensor, batch_shape: tuple[int, ...]) -> Tensor:
        """Hand back a user's rows, or raise if their values have no answer."""
        return scores

    def answer_mask(self, mask: Tensor) -> Tensor:
        """Which entries of the rows' answers are real."""
        return mask

    def answer_size(self, shape: Sequence[int]) -> int:
        """About how many entries the answer to one instance of this shape has."""
        return math.prod(shape)

    def _repeat(self, count: int) -> Self:
        """The bound problem for rows that are each repeated `count` times."""
        return self._for_rows(lambda part: part.repeat_interleave(count, 0))

    def _for_rows(self, select: Callable[[Tensor], Tensor]) -> Self:
        """The bound problem for other rows, which `select` makes from the present ones."""
        return self._with(**{name: select(value) for name, value in self.__dict__.items() if isinstance(value, Tensor)})

    def _pack(self) -> tuple[Any, ...]:
        """The problem as arguments that a kernel or a gradient rule can take."""
        state = {name: value for name, value in self.__dict__.items() if not isinstance(value, Handle)}
        return (self._type_key, " ".join(state.keys()), *state.values())

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        for name, value in (self.__dict__ | changes).items():
            setattr(changed, name, value)
        return changed

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self.__dict__.items() if not name.startswith("_")]
        return f"{type(self).__name__}({', '.join(shown)})"


def unpack(type_key: str, names: str, *values: Any) -> Any:
    """The inverse of `Problem._pack`."""
    problem = object.__new__(_TYPES[type_key])
    for name, value in zip(names.split(), values, strict=True):
        setattr(problem, name, value)
    return problem


class LinearProblem(Problem):
    """A problem whose answer maximises or minimises its inner product with the input.

    Generic solvers and the structured losses need to know nothing else.
    """

    sense: Literal["max", "min"] = "max"

    @property
    def sign(self) -> int:
        """1 for scores, -1 for costs."""
        return 1 if self.sense == "max" else -1

    @property
    def absent(self) -> float:
        return -self.sign * math.inf

    @property
    def floor(self) -> float | None:
        """The least input with a meaning. `exact` reads anything lower, such as a solver's noise, as this."""
        return None
