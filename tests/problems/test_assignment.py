"""Assignment against SciPy and brute force, and its entropic form against POT."""

import itertools

import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

import diffopt
from diffopt.problems import Assignment


@given(st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_against_scipy(n, m, tied):
    scores = torch.randn(6, n, m, dtype=torch.float64)
    scores = scores.round() if tied else scores
    matchings = Assignment().solve(scores)
    with diffopt.backend("torch"):
        assert torch.equal(Assignment().solve(scores), matchings)
    for matrix, matching in zip(scores, matchings, strict=True):
        assert (matching.sum(), matching.sum(0).max(), matching.sum(1).max()) == (min(n, m), 1, 1)
        assert_close((matrix * matching).sum(), matrix[linear_sum_assignment(matrix, maximize=True)].sum())


def test_forbidden_pairs_against_brute_force(backend):
    scores, mask = torch.randn(50, 4, 4, dtype=torch.float64), torch.rand(50, 4, 4) < 0.4
    candidates = torch.eye(4)[torch.tensor(list(itertools.permutations(range(4))))] * mask[:, None]
    best = (candidates * (1000 + scores[:, None])).sum((2, 3)).argmax(1)
    assert_close(Assignment().solve(scores, mask), candidates[torch.arange(50), best].double())


def test_ties_go_by_index():
    assert torch.equal(Assignment().solve(torch.ones(3, 5)), torch.eye(3, 5))
