import torch
from references import pulled_back

from diffopt.problems import TopK
from diffopt.solvers import IMLE


def test_imle_shares_its_noise():
    assert not pulled_back(IMLE(5, 8), TopK(2), torch.randn(10, 6), torch.zeros(10, 6)).any()


def test_the_adaptive_step_finds_a_gradient_where_a_fixed_one_is_too_short():
    scores = 100 * torch.randn(50, 6)
    upstream = 1e-4 * (2 * TopK(2).solve(scores) - 1)
    assert not pulled_back(IMLE(step=10.0), TopK(2), scores, upstream).any()
    gradient = pulled_back(IMLE(step=10.0, adaptive=True), TopK(2), scores, upstream)
    assert ((gradient * upstream).sum(1) > 0).all()
