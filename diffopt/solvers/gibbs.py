"""Exact marginals of the Gibbs distribution over a problem's answers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..arguments import ArgumentTypeError
from ..kernels.runtime import without_autocast
from ..problems import Alignment, Argmax, Chain, DependencyTree, GraphPath, LinearProblem, Problem, TopK
from ..problems.base import signed
from ..problems.rows import Rows, row_sums
from .base import DifferentiableSolver, check_size, rescaled
from .records import Conjugate, Solution, Traits
from .tensor_epsilon import Epsilon, checked_epsilon


class Gibbs(DifferentiableSolver):
    """The mean answer under p(y), proportional to `exp(<x, y> / epsilon)`; for costs, of the negative.

    Nothing is sampled or iterated. Its Fenchel-Young loss is epsilon times minus the log-likelihood of the target: on a
    `Chain`, that of a CRF. A problem of your own can join these by defining `marginals`.

    Args:
        epsilon: The temperature, in the units of the scores.

    Example:
        >>> Gibbs()(TopK(2), torch.tensor([1.0, 1.0, 2.0, 4.0]).log())
        tensor([0.3333, 0.3333, 0.5714, 0.7619])
    """

    problems = (Argmax, TopK, Chain, Alignment, DependencyTree, GraphPath)

    def __init__(self, epsilon: Epsilon = 1.0) -> None:
        super().__init__(checked_epsilon(epsilon))

    def supports(self, problem: Problem) -> bool:
        return isinstance(problem, LinearProblem) and problem.has_marginals

    def traits(self, problem: Problem) -> Traits:
        return Traits(needs_float64=True, tensor_epsilon="divides")

    def clean_rows(
        self, problem: Problem, scores: Tensor, mask: Tensor | None = None, allow_raw: bool = False
    ) -> Rows[Problem]:
        if isinstance(problem, GraphPath) and not problem.is_acyclic:
            raise ArgumentTypeError("Gibbs supports GraphPath only if the graph is directed and acyclic; use Perturbed")
        return super().clean_rows(problem, scores, mask, allow_raw)

    def largest_array(self, problem: Problem, scores: Tensor) -> int:
        is_lattice = type(problem) is TopK and not isinstance(problem.k, Tensor)
        return 4 * scores.shape[1] * problem.most_k(scores) if is_lattice else 0  # type: ignore[attr-defined]

    def relax(self, problem: LinearProblem, scores: Tensor, mask: Tensor) -> Solution:
        return Solution(self._marginals(problem, scores, mask)[0])

    def _marginals(self, problem: LinearProblem, scores: Tensor, mask: Tensor) -> Sequence[Tensor]:
        return problem.marginals(scores, mask, problem.sign / self.epsilon_tensor(scores.shape[:1], scores.device))

    def log_partition(self, problem: LinearProblem, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """For each instance, the soft optimum `epsilon log sum exp(<x, y> / epsilon)`, whose gradient is the marginals.

        For costs it is the soft minimum, which on an `Alignment` is soft-DTW. At epsilon 0 it is the exact optimum.
        """
        rows: Rows[Any] = self.clean_rows(problem, scores, mask)
        check_size(self, rows.problem, rows.scores)
        given, units = rescaled(self, rows.problem, rows.scores)
        with without_autocast(scores):
            if self.is_exact:
                best = rows.problem.exact(given, rows.mask)
                values = row_sums(torch.where(best != 0, given, 0) * best)
            else:
                unit = self.epsilon_tensor() if units is None else units
                values = self._marginals(rows.problem, given, rows.mask)[1] * (problem.sign * unit)
        return rows.unflatten(torch.where(rows.have_entries(), rows.poisoned(values.to(rows.scores.dtype)), 0))

    def conjugate(self, problem: LinearProblem, scores: Tensor, mask: Tensor) -> Conjugate:
        if self.is_exact:
            return super().conjugate(problem, scores, mask)
        marginals, log_partition = self._marginals(problem, scores, mask)
        return Conjugate(self.epsilon_tensor() * log_partition.detach(), signed(problem, marginals))
