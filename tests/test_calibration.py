"""One softness means the same distance for every solver."""

import pytest
import torch

from diffopt import calibrate, solvers
from diffopt.problems import GridPath, Permutation, Ranks, Sort, TopK

SCORES = 30 * torch.randn(64, 8, generator=torch.Generator().manual_seed(0))


UNINFORMATIVE = [(TopK(2), 2 / 8), (Ranks(), 4.5), (Permutation(), 1 / 8), (Sort(), SCORES.mean(1, keepdim=True))]


SMOOTH = [solvers.EntropicOT(), solvers.SoftTopK(), solvers.Perturbed(), solvers.Projection(), solvers.NeuralSort()]


@pytest.mark.parametrize("softness", [0.2, 0.7])
@pytest.mark.parametrize(
    ("solver", "problem", "uninformative"), [(s, p, u) for s in SMOOTH for p, u in UNINFORMATIVE if s.supports(p)]
)
def test_the_output_lies_that_share_of_the_way(solver, problem, uninformative, softness):
    epsilon, state = solver.epsilon, torch.get_rng_state()
    calibrated = calibrate(solver, problem, SCORES, softness)
    assert solver.epsilon == epsilon
    assert torch.equal(torch.get_rng_state(), state)
    exact = problem.solve(SCORES)
    share = (calibrated(problem, SCORES) - exact).norm() / (uninformative - exact).norm()
    assert share.item() == pytest.approx(softness, abs=0.02)


def test_padding_and_scale():
    padded, mask = torch.cat([SCORES, SCORES], 1), (torch.arange(16) < 8).expand(64, 16)
    expected = calibrate(solvers.SoftTopK(), TopK(2), SCORES, 0.4).epsilon
    assert calibrate(solvers.SoftTopK(), TopK(2), padded, 0.4, mask).epsilon == pytest.approx(expected, rel=1e-2)
    costs = 1 + torch.rand(8, 5, 5)
    small, large = (calibrate(solvers.Perturbed(), GridPath(), scale * costs, 0.5).epsilon for scale in (1, 100))
    assert large == pytest.approx(100 * small, rel=0.05)


def test_solvers_that_do_not_smooth_are_refused():
    with pytest.raises(TypeError, match="no epsilon"):
        calibrate(solvers.Hard(), Ranks(), SCORES, 0.5)
    with pytest.raises(ValueError, match="stays harder"):
        calibrate(solvers.Blackbox(), Ranks(), SCORES, 0.5)
