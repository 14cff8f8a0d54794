"""Matching the rows of a matrix to its columns."""

import torch
from torch import Tensor

from ..kernels.matching import best_matching
from .base import LinearProblem, Problem, example_input
from .rows import is_known_to_be_full, row_sums
from .shares import SLACK, are_shares, is_near


class Assignment(LinearProblem):
    """The matching of rows to columns with the largest total, for scores (..., n, m).

    It has min(n, m) pairs. A masked entry, or a score of `-inf`, forbids that pair; the answer then has as many
    pairs as are still possible.

    Example:
        >>> Assignment().solve(torch.tensor([[5.0, 4.0, 0.0], [9.0, 1.0, 0.0]]))
        tensor([[0., 1., 0.],
                [1., 0., 0.]])
    """

    event_dims = 2
    solves_on_host = True

    @classmethod
    def example(cls, n: int = 6) -> tuple[Problem, Tensor]:
        problem = cls()
        return problem, example_input(problem, n, n + 1)

    def exact(self, scores: Tensor, mask: Tensor) -> Tensor:
        if scores.shape[1] > scores.shape[2]:
            return self.exact(scores.mT, mask.mT).mT.contiguous()
        columns, _ = best_matching(scores, mask)
        return ((columns[:, :, None] == torch.arange(scores.shape[2], device=scores.device)) & mask).to(scores.dtype)

    def conditions(self, answers: Tensor, mask: Tensor, mixtures: bool) -> dict[str, Tensor]:
        if is_known_to_be_full(mask):
            pairs = answers.new_full(answers.shape[:1], min(answers.shape[1:]))
        else:
            pairs = row_sums(self.exact(torch.zeros_like(answers), mask))
        most_uses = torch.cat([answers.sum(1), answers.sum(2)], 1).amax(1)
        return {
            **are_shares(answers, mixtures),
            "no row or column may be used twice": most_uses <= 1 + SLACK,
            "it must have as many pairs as can be, none of them masked or forbidden": is_near(row_sums(answers), pairs),
        }
