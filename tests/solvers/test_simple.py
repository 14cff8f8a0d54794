import itertools

import torch
from references import marked
from torch.testing import assert_close

from diffopt.problems import TopK
from diffopt.solvers import SIMPLE


def test_it_draws_subsets_and_has_the_gradient_of_their_mean():
    scores, upstream = torch.randn(5, dtype=torch.float64, requires_grad=True), torch.randn(5).double()
    subsets = torch.stack([marked(5, chosen) for chosen in itertools.combinations(range(5), 2)])
    chances = (subsets @ scores / 0.5).softmax(0)
    drawn = SIMPLE(0.5)(TopK(2), scores.expand(10_000, 5))
    assert_close((drawn[:, None] == subsets).all(2).double().mean(0), chances, atol=0.02, rtol=0)
    assert_close(*(torch.autograd.grad(each @ upstream, scores) for each in (drawn[0], chances @ subsets)))
