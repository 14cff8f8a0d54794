"""Trees over the words of a sentence."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor

from ..arguments import boolean
from ..kernels.runtime import guard
from ..kernels.trees import best_tree, tree_marginals
from .base import LinearProblem
from .rows import is_known_to_be_full


class DependencyTree(LinearProblem):
    """The arcs of the best tree, for scores (..., n, n). Arcs may cross.

    Entry [h, d] is for word d's head being h, and the diagonal for its being the root. A score of `-inf` forbids an
    arc. A word with no head left is padding, and heads no other.

    Args:
        single_root: Whether exactly one word hangs from the root, or any number.

    Example:
        >>> import torch
        >>> DependencyTree().solve(torch.tensor([[5.0, 1.0], [2.0, 5.0]]))
        tensor([[0., 0.],
                [1., 1.]])
    """

    event_dims = 2
    solves_on_host = True

    def __init__(self, single_root: bool = True) -> None:
        self.single_root = boolean("single_root", single_root)

    def bind(self, scores: Tensor, mask: Tensor | None) -> Self:
        if scores.shape[-2] != scores.shape[-1]:
            raise ValueError(
                f"DependencyTree needs (..., n, n) scores, with the root's on the diagonal; got {tuple(scores.shape)}"
            )
        return self

    def checked(self, scores: Tensor, mask: Tensor, batch_shape: tuple[int, ...]) -> Tensor:
        if is_known_to_be_full(mask):
            return scores
        message = (
            f"DependencyTree: the arcs that {{instance}} allows make no tree{' with one root' * self.single_root}."
        )
        return guard(scores, best_tree(scores.detach(), mask, self.single_root)[1], "error", message, batch_shape)

    def exact(self, scores: Tensor, mask: Tensor) -> Tensor:
        return best_tree(scores.detach(), mask, self.single_root)[0]

    @property
    def has_marginals(self) -> bool:
        return True

    def marginals(self, scores: Tensor, mask: Tensor, scale: Tensor) -> Sequence[Tensor]:
        return tree_marginals(scores, mask, scale, self.single_root)
