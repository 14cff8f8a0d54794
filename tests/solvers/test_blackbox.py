import math

import pytest
import torch
from references import name_of, pulled_back
from torch.testing import assert_close

from diffopt import solvers
from diffopt.problems import Ranks, TopK
from diffopt.solvers import IMLE, Blackbox


def test_blackbox_and_noiseless_imle():
    scores, upstream = torch.randn(2, 10, 6)
    expected = (Ranks().solve(scores) - Ranks().solve(scores - 3 * upstream)) / 3
    for solver in (Blackbox(3), IMLE(1e-9, samples=4, step=3), IMLE(0, step=3)):
        assert_close(pulled_back(solver, Ranks(), scores, upstream), expected)
    upstream[0, 0] = math.inf
    assert pulled_back(Blackbox(), Ranks(), scores, upstream).isnan().all(1).tolist() == [True] + [False] * 9


@pytest.mark.parametrize("solver", [solvers.Blackbox(1.0), solvers.IMLE(0.1, 2, step=1.0)], ids=name_of)
def test_the_step_ignores_the_loss_scale(solver):
    scores, upstream, gradients = torch.randn(8, 6, requires_grad=True), torch.randn(8, 6), []
    for solver.loss_scale in (1.0, 65536.0):
        torch.manual_seed(0)
        value = solver(TopK(2), scores)
        gradients.append(torch.autograd.grad(value, scores, solver.loss_scale * upstream)[0] / solver.loss_scale)
    assert gradients[0].any()
    assert_close(*gradients)
