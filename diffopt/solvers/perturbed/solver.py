"""The perturbed optimiser."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from torch import Tensor

from ...arguments import one_of, real_number, whole_number
from ...kernels.noise import draw_seeds
from ...kernels.runtime import widest
from ...problems import LinearProblem, Problem, Ranks
from ...problems.rows import Rows, row_sums
from ..base import DifferentiableSolver
from ..records import Optima, Solution, Traits
from . import closed_forms
from .estimators import sample_mean
from .sampling import Sampler


class Perturbed(DifferentiableSolver):
    """The mean exact answer under noise, `E solve(x + epsilon Z)`, for any problem or user's oracle.

    Samples are solved in batches of bounded size. When they take more than one batch, the backward pass solves them
    again instead of keeping them.

    Args:
        epsilon: Scale of the noise, in the units of the scores.
        samples: Noisy copies of each row.
        noise: "normal", centred "gumbel", or "multiplicative", `x exp(epsilon Z - epsilon^2 / 2)` with normal Z,
            which keeps costs positive.
        estimator: "plain" is the paper's. "auto" is the best unbiased one that the problem allows: a closed form
            for `Ranks` of up to 512 scores and for Gumbel `Argmax`, conditioning for `TopK`, each sample's own
            gradient for `Sort` and `Quantiles`, and otherwise a leave-one-out baseline.

    Example:
        >>> import torch
        >>> Perturbed(epsilon=1.0)(Ranks(), torch.tensor([0.3, -1.0, 2.0]))
        tensor([1.9357, 1.1959, 2.8684])

    Reference:
        Berthet et al. 2020, Learning with differentiable perturbed optimizers.
    """

    problems = (Problem,)

    def __init__(
        self,
        epsilon: float = 1.0,
        samples: int = 100,
        noise: Literal["normal", "gumbel", "multiplicative"] = "normal",
        estimator: Literal["auto", "plain"] = "auto",
    ) -> None:
        super().__init__(real_number("epsilon", epsilon, 0))
        self.samples = whole_number("samples", samples, 1)
        self.noise = one_of("noise", noise, ("normal", "gumbel", "multiplicative"))
        self.estimator = one_of("estimator", estimator, ("auto", "plain"))

    def traits(self, problem: Problem) -> Traits:
        # Noise can push sorted values outside the range of the scores.
        return Traits(deterministic=self._has_closed_form(problem, 1), feasible=not problem.answers_are_scores)

    def largest_array(self, problem: Problem, scores: Tensor) -> int:
        is_pairwise = isinstance(problem, Ranks) and self._has_closed_form(problem, scores.shape[1])
        return scores.numel() * scores.shape[1] if is_pairwise else 0

    def bytes_per_entry(self, problem: Problem) -> float:
        return 40

    def relax(self, problem: Problem, scores: Tensor, mask: Tensor) -> Solution:
        if self._has_closed_form(problem, scores.shape[1]):
            return Solution(closed_forms.expected_answer(problem, self.noise, scores, mask, self.epsilon_tensor()))
        return Solution(sample_mean(self._sampler(problem, scores, mask), self.estimator))

    def _has_closed_form(self, problem: Problem, n: int) -> bool:
        return self.estimator == "auto" and closed_forms.exists(problem, self.noise, n)

    def _sampler(self, problem: Problem, scores: Tensor, mask: Tensor) -> Sampler:
        return Sampler(scores, mask, draw_seeds(scores), self.epsilon_tensor(), self.samples, self.noise, problem)

    def report_optima(self, rows: Rows[LinearProblem], receive: Callable[[Optima], None]) -> None:
        if self.is_exact:
            super().report_optima(rows, receive)
        elif self._has_closed_form(rows.problem, rows.scores.shape[1]):
            receive(self._closed_form_optima(rows))
        else:
            self(rows.problem, rows.scores, rows.given_mask(), relax=partial(self._report_samples, receive))

    def _closed_form_optima(self, rows: Rows[LinearProblem]) -> Optima:
        answer = self(rows.problem, rows.scores, rows.given_mask())
        scores = rows.scores.detach().to(widest(rows.scores.device))
        epsilon = self.epsilon_tensor()
        maximum = closed_forms.expected_maximum(rows.problem, self.noise, scores, rows.mask, epsilon)
        optima = Optima(scores[:, None], answer[:, None], penalty=row_sums(scores * answer.detach()) - maximum)
        if isinstance(rows.problem, Ranks):
            return optima
        return optima._replace(regulariser=lambda shares: epsilon * row_sums(shares.to(scores.dtype).xlogy(shares)))

    def _report_samples(
        self, receive: Callable[[Optima], None], problem: Problem, scores: Tensor, mask: Tensor
    ) -> Solution:
        sampler, summed = self._sampler(problem, scores.detach(), mask), scores.new_zeros(())
        for noise, inputs, answers in sampler.chunks():
            slopes = sampler.factors(noise) if self.noise == "multiplicative" else None
            receive(Optima(inputs, answers, samples=self.samples, input_slopes=slopes))
            summed = summed + answers.sum(1)
        return Solution(summed / self.samples)
