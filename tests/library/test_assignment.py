"""Assignment against SciPy and brute force, and its entropic form against POT."""

import itertools

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torch.testing import assert_close

import diffopt
from diffopt.problems import Assignment, Permutation
from diffopt.solvers import GumbelSinkhorn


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


@pytest.mark.parametrize("shape", [(5, 5), (3, 6), (6, 3)])
def test_gumbel_sinkhorn_against_pot(shape):
    scores = torch.randn(shape, dtype=torch.float64)
    square = np.pad(scores.numpy(), [(0, max(shape) - side) for side in shape])
    ones = np.ones(max(shape))
    plan = ot.sinkhorn(ones, ones, -square, 0.4, "sinkhorn_log", numItermax=100_000, stopThr=1e-13)
    assert_close(GumbelSinkhorn(0.4)(Assignment(), scores), torch.from_numpy(plan[: shape[0], : shape[1]]))


@pytest.mark.parametrize("noise", [0, 1e-12])
def test_scores_are_matched_to_their_places(noise):
    scores = torch.randn(3, 6, dtype=torch.float64)
    expected = GumbelSinkhorn(0.5)(Assignment(), scores[:, :, None] * torch.arange(1, 7))
    assert_close(GumbelSinkhorn(0.5, noise)(Permutation(), scores), expected)


@pytest.mark.parametrize("epsilon", [1, 1e-1, 1e-2, 1e-4])
def test_larger_matrices_converge(epsilon):
    assert (GumbelSinkhorn(epsilon)(Assignment(), torch.randn(4, 40, 40)).sum(1) - 1).abs().max() < 1e-5


def test_a_mask_without_a_full_matching_gets_as_many_pairs_as_are_possible():
    mask = torch.tensor([[1, 1, 1], [1, 0, 0], [1, 0, 0]]).bool()
    solution = GumbelSinkhorn().solve(Assignment(), torch.randn(3, 3), mask)
    assert solution.converged
    assert solution.value.sum().item() == pytest.approx(2, abs=1e-5)
