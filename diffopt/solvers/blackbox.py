"""Differentiation by solving again at a moved input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..arguments import real_number
from ..kernels.runtime import GradientRule
from ..problems import LinearProblem, Problem
from ..problems.base import optimum
from ..problems.rows import by_row, row_sums
from .base import DifferentiableSolver
from .records import Solution, Traits

_RELATIVE_STEPS = (1 / 64, 1 / 16, 1 / 4, 1.0, 4.0)


class Blackbox(DifferentiableSolver):
    """The exact answer forward. Backward, for upstream G, `(solve(x) - solve(x - epsilon G)) / epsilon`.

    That is for scores; for costs both signs flip. The gradient is not linear in G, and is zero until `epsilon G`
    is large enough to change the answer. A loss that averages over a batch shrinks G, so epsilon grows with the
    batch size. Under a `GradScaler`, set `loss_scale` to `scaler.get_scale()` before each forward pass.

    Args:
        epsilon: Length of the step, the paper's lambda.

    Example:
        >>> from diffopt.problems import Argmax
        >>> scores = torch.tensor([2.0, 1.0], requires_grad=True)
        >>> Blackbox(epsilon=4.0)(Argmax(), scores)[0].backward()
        >>> scores.grad
        tensor([ 0.2500, -0.2500])

    Reference:
        Vlastelica et al. 2020, Differentiation of blackbox combinatorial solvers.
    """

    problems = (LinearProblem,)

    loss_scale = 1.0
    """The factor by which training multiplies the loss. The step is divided by it."""

    def __init__(self, epsilon: float = 10.0) -> None:
        super().__init__(real_number("epsilon", epsilon, 0))

    def traits(self, problem: Problem) -> Traits:
        return Traits(true_gradient=False, shares_ties=False)

    def relax(self, problem: LinearProblem, scores: Tensor, mask: Tensor) -> Solution:
        return Solution(interpolated(problem, scores, mask, self.epsilon_tensor() / self.loss_scale))


def interpolated(problem: Problem, scores: Tensor, mask: Tensor, step: Tensor | None) -> Tensor:
    """The exact answer with the blackbox gradient. Without a step, each row takes the shortest that changes it."""
    return _RULE(scores, mask, step, *problem.pack())[0]


def _forward(scores: Tensor, mask: Tensor, step: Tensor | None, *packed: Any) -> list[Tensor]:
    return [optimum(Problem.unpack(*packed), scores, mask)]


def _backward(arguments: Sequence[Any], outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
    scores, mask, step, *packed = arguments
    problem: LinearProblem = Problem.unpack(*packed)
    scores, answer, given = scores.detach(), outputs[0].detach(), upstream[0].detach() * mask
    direction = given.nan_to_num(0, 0, 0)

    def difference(step: Tensor) -> Tensor:
        moved = problem.exact((scores - problem.sign * step * direction).nan_to_num(), mask)
        return (answer - moved) * (problem.sign / step)

    if step is not None:
        gradient = difference(step)
    else:
        score_size, direction_size = (torch.linalg.vector_norm(each.flatten(1), dim=1) for each in (scores, direction))
        ratio = by_row(
            torch.where(score_size > 0, score_size, 1) / torch.where(direction_size > 0, direction_size, 1), scores
        )
        gradient = torch.zeros_like(scores)
        for relative in _RELATIVE_STEPS:
            gradient = torch.where(by_row(row_sums(gradient != 0) > 0, scores), gradient, difference(relative * ratio))
    # An upstream NaN or overflow must show, for example to a gradient scaler.
    return [gradient + by_row(row_sums(given * 0), gradient)]


_RULE = GradientRule("Blackbox", _forward, _backward, twice=False)
