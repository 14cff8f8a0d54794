"""What a solver reports: of one solve, and of its method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

CONVERGED, _NO_RESIDUAL, _NO_ITERATIONS = torch.tensor(True), torch.tensor(0.0), torch.tensor(0)


class Solution(NamedTuple):
    """A solver's answer, and how far to trust it. A solver that does not iterate returns `Solution(value)`.

    Attributes:
        value: The differentiable answer.
        converged: For each row, whether it met the solver's tolerance. False for a row that holds NaN.
        residual: For each row, the error that was compared with the tolerance.
        iterations: For each row, the steps taken.
    """

    value: Tensor
    converged: Tensor = CONVERGED
    residual: Tensor = _NO_RESIDUAL
    iterations: Tensor = _NO_ITERATIONS


class Optima(NamedTuple):
    """Answers that each maximise `<input, y> - R(y)`, or for costs minimise `<input, y> + R(y)`.

    A regularised solver has one for each row. A sampling solver has one for each noisy copy, and R is zero.

    Attributes:
        inputs: (rows, copies, ...): the scores, or noisy copies of them.
        answers: The answer to each.
        penalty: (rows,): R of the answer, in float64.
        regulariser: R of any other answer. None if it is known only on exact answers, where it is zero.
        samples: For a sampling solver, the number of copies of a row in all its `Optima` together.
        input_slopes: The derivative of each input with respect to its score, unless that is 1.
        maximum: (rows,): the best `<input, y> - R(y)`, or for costs its negative, if the solver has it at hand.
            It replaces `penalty`.
    """

    inputs: Tensor
    answers: Tensor
    penalty: Tensor | None = None
    regulariser: Callable[[Tensor], Tensor] | None = None
    samples: int | None = None
    input_slopes: Tensor | None = None
    maximum: Tensor | None = None


@dataclass(frozen=True)
class Traits:
    """The parts of the contract that a method may lack by its definition. `check_solver` tests each either way.

    Attributes:
        deterministic: Neither value nor gradient depends on the random seed.
        true_gradient: The gradient is the derivative of the value, or an unbiased estimate of its mean's.
        shares_ties: Tied scores get equal values, on average if there is noise.
        feasible: Answers lie in the convex hull of the exact ones.
        tends_to_exact: The answer becomes the exact one as epsilon falls.
    """

    deterministic: bool = True
    true_gradient: bool = True
    shares_ties: bool = True
    feasible: bool = True
    tends_to_exact: bool = True
