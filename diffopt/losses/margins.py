"""Structured losses that need only the exact solver."""

from typing import Any

import torch
from torch import Tensor

from ..arguments import real_number
from ..problems import LinearProblem
from ..problems.rows import Rows, along, total
from .base import Reduction, StructuredLoss, linear, masked_like


def _lead(problem: LinearProblem, scores: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """By how much the best answer to `scores` beats the target."""
    best = problem.exact(scores.detach(), mask)
    lead = problem.sign * total(scores * (best - target))
    if problem.floor is not None:
        # The solver reads lower scores as the floor. Taking every such cost, and no such score, beyond the floor is
        # exact over the supersets or subsets of answers, so the result is still a convex bound.
        below = (scores - problem.floor) * ((scores < problem.floor) & mask)
        lead = lead - total(below * (best if problem.sense == "max" else 1 - best))
    return lead - lead.detach().clamp(max=0)  # Rounding on ties must not make it negative.


class MaxMarginLoss(StructuredLoss):
    """The structured hinge loss: the most, over answers y, of `<x, y - target> + margin <target, target - y>`.

    The second term counts the target's entries that y misses; for `Ranks` it is half their squared distance. For
    costs the first term is negated, and the second only ever raises a cost.

    Args:
        margin: How far the target must lead, for each missed entry.
        reduction: "mean", "sum" or "none".

    Example:
        >>> import torch
        >>> from diffopt.problems import Argmax
        >>> MaxMarginLoss(margin=1.0)(Argmax(), torch.tensor([2.0, 1.75]), torch.tensor([1.0, 0.0]))
        tensor(0.7500)
    """

    target_kinds = ("answer",)

    def __init__(self, margin: float = 1.0, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.margin = real_number("margin", margin, 0)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        problem, target = linear(rows.problem, self), masked_like(target.detach(), rows.real())
        return _lead(problem, rows.scores - problem.sign * self.margin * target, target, rows.mask)


class PerceptronLoss(MaxMarginLoss):
    """By how much the best answer beats the target: `MaxMarginLoss` without a margin.

    Example:
        >>> import torch
        >>> from diffopt.problems import Argmax
        >>> PerceptronLoss()(Argmax(), torch.tensor([1.0, 3.0]), torch.tensor([1.0, 0.0]))
        tensor(2.)
    """

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__(0.0, reduction)


class SPOPlusLoss(StructuredLoss):
    """A convex bound on regret. Its target is the true scores or costs c, not an answer.

    The loss is by how much the best answer to `2 x - c` beats the best answer to c, both judged by `2 x - c`. Where
    that is negative and the problem takes no negative costs, the best answer may add any such entry.

    Args:
        reduction: "mean", "sum" or "none".

    Example:
        >>> import torch
        >>> from diffopt.problems import Argmax
        >>> SPOPlusLoss()(Argmax(), torch.tensor([1.0, 2.0]), torch.tensor([3.0, 0.0]))
        tensor(5.)

    Reference:
        Elmachtoub and Grigas 2022, Smart "predict, then optimize".
    """

    target_kinds = ("costs",)

    def row_losses(self, rows: Rows[Any], target: Tensor) -> Tensor:
        problem, truth = linear(rows.problem, self), masked_like(target.detach(), rows.real())
        is_open = rows.mask & (truth != problem.absent)  # A wall among the true costs closes that entry for both.
        is_open = is_open | ~along(is_open.flatten(1).any(1), is_open)
        truth = problem.checked(torch.where(truth != problem.absent, truth, 0), is_open, rows.batch_shape)
        return _lead(problem, (2 * rows.scores - truth) * is_open, problem.exact(truth, is_open), is_open)
