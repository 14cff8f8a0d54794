"""Distances between a solver's answer and a target."""

from abc import abstractmethod

import torch
from torch import Tensor

from ..problems import Problem
from ..problems.rows import Rows, total
from ..solvers import DifferentiableSolver
from .base import Reduction, StructuredLoss, checked_solver, masked_like


class _Distance(StructuredLoss):
    def __init__(self, solver: DifferentiableSolver | None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.solver = None if solver is None else checked_solver(solver)

    def _rows(self, problem: Problem, scores: Tensor, mask: Tensor | None) -> Rows:
        return Rows(problem, scores, mask) if self.solver is None else self.solver._rows(problem, scores, mask)

    def row_losses(self, rows: Rows, target: Tensor) -> Tensor:
        if self.solver is None:
            answer, real = rows.scores, rows.real()
        else:
            answer = self.solver._solve_rows(rows.problem, rows.scores, rows.mask).value
            real = rows.real_entries(answer, self.solver._answer_mask).expand_as(answer)
        target = masked_like(target, real)
        return total(self.entry_losses(torch.where(real, answer, 0), target)[..., None])

    @abstractmethod
    def entry_losses(self, answer: Tensor, target: Tensor) -> Tensor: ...


class SquaredLoss(_Distance):
    """Half the squared distance between the solver's answer and the target, `|y(x) - target|^2 / 2`.

    Args:
        solver: Any solver. With None the scores themselves are compared with the target.
        reduction: "mean", "sum" or "none".

    Example:
        >>> from diffopt.problems import Ranks
        >>> from diffopt.solvers import Hard
        >>> SquaredLoss(Hard())(Ranks(), torch.tensor([0.3, -1.0, 2.0]), torch.tensor([1.0, 2.0, 3.0]))
        tensor(1.)
    """

    def entry_losses(self, answer: Tensor, target: Tensor) -> Tensor:
        return (answer - target).square() / 2
