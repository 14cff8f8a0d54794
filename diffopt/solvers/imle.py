"""Implicit maximum likelihood estimation."""

from typing import Literal

import torch
from torch import Tensor

from ..arguments import boolean, one_of, real_number, whole_number
from ..kernels.noise import draw_seeds, sample_noise, sum_of_gamma
from ..kernels.runtime import is_exporting
from ..problems import LinearProblem, Problem
from .base import DifferentiableSolver
from .blackbox import interpolated
from .records import Solution, Traits


class IMLE(DifferentiableSolver):
    """`Blackbox` at noisy scores, with the same noise in the forward and the backward solve, averaged over samples.

    Args:
        epsilon: Scale of the noise, in the units of the scores.
        samples: Noisy copies of each row. With 1 the value is an exact answer to noisy scores.
        noise: "gumbel" (centred), "normal", or the paper's "sum-of-gamma", of which `kappa` draws add up to a Gumbel.
        step: Length of the backward step, which is `Blackbox`'s epsilon.
        adaptive: Choose the step for each row instead: the shortest that changes its answer, of five from 1/64 to
            4 times |scores| / |upstream|. This needs no tuning and keeps no state, at five solves for each backward
            pass, and it ignores the loss's scale. A fixed step needs `loss_scale`, as `Blackbox` does.
        kappa: For Sum-of-Gamma noise. The paper takes the number of ones in an answer.

    Example:
        >>> from diffopt.problems import TopK
        >>> IMLE(epsilon=0.1, adaptive=True)(TopK(1), torch.tensor([0.0, 9.0, 3.0]))
        tensor([0., 1., 0.])

    Reference:
        Niepert, Minervini and Franceschi 2021, Implicit MLE.
    """

    problems = (LinearProblem,)

    loss_scale = 1.0
    """The factor by which training multiplies the loss. The step is divided by it."""

    def __init__(
        self,
        epsilon: float = 1.0,
        samples: int = 1,
        noise: Literal["gumbel", "normal", "sum-of-gamma"] = "gumbel",
        *,
        step: float = 10.0,
        adaptive: bool = False,
        kappa: float = 5.0,
    ) -> None:
        super().__init__(real_number("epsilon", epsilon, 0))
        self.samples = whole_number("samples", samples, 1)
        self.noise = one_of("noise", noise, ("gumbel", "normal", "sum-of-gamma"))
        self.kappa = real_number("kappa", kappa, 1e-3)
        self.step = real_number("step", step, 1e-12)
        self.adaptive = boolean("adaptive", adaptive)

    def traits(self, problem: Problem) -> Traits:
        return Traits(deterministic=False, true_gradient=False)

    def largest_array(self, problem: Problem, scores: Tensor) -> int:
        return scores.numel() * self.samples

    def relax(self, problem: LinearProblem, scores: Tensor, mask: Tensor) -> Solution:
        if self.noise == "sum-of-gamma":
            noise = sum_of_gamma(scores, draw_seeds(scores), self.samples, self.kappa)
        else:
            noise = sample_noise(scores, draw_seeds(scores), 0, self.samples, self.noise == "gumbel")
        inputs = scores[:, None] + self.epsilon_tensor() * noise
        # The mean hands each sample a share of the upstream gradient, which a longer step makes up for.
        step = (
            None
            if self.adaptive
            else torch.ones((), dtype=torch.float64) * (self.step * self.samples / self.loss_scale)
        )
        masks = mask.repeat_interleave(self.samples, 0)
        answers = interpolated(problem.repeated(scores.shape[0], self.samples), inputs.flatten(0, 1), masks, step)
        return Solution(answers.reshape(inputs.shape).mean(1))

    def solve_at_zero(self, problem: Problem, scores: Tensor, mask: Tensor) -> Tensor:
        """Without noise the step still gives a gradient."""
        assert isinstance(problem, LinearProblem)
        if scores.requires_grad and not is_exporting():
            return self.relax(problem, scores, mask).value
        return problem.exact(scores, mask)
