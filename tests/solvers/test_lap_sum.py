"""LapSum against its definition, by SciPy's Laplace distribution and a root finder."""

import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import laplace
from torch.testing import assert_close

from diffopt.problems import Ranks, Sort, TopK
from diffopt.solvers import LapSum


@pytest.mark.parametrize("epsilon", [0.05, 3.0])
def test_against_the_definition(backend, epsilon):
    scores, solver = torch.randn(12, dtype=torch.float64).round(decimals=1), LapSum(epsilon)
    distributions = laplace(scores.numpy(), epsilon)

    def crossing(level):
        return brentq(lambda t: distributions.cdf(t).sum() - level, -99, 99, xtol=1e-14)

    assert_close(solver(Ranks(), scores), scores.new_tensor([distributions.cdf(x).sum() + 0.5 for x in scores]))
    assert_close(solver(Sort(), scores), scores.new_tensor([crossing(place + 0.5) for place in range(12)]))
    for k in (1, 5, 11):
        assert_close(solver(TopK(k), scores), torch.from_numpy(distributions.sf(crossing(12 - k))))


def test_top_k_sums_to_k_among_huge_equal_scores():
    assert_close(LapSum(1e-3)(TopK(1), torch.full((4,), 1e30)), torch.full((4,), 0.25))
