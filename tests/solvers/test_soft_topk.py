"""SoftTopK against its authors' demo, POT, a root finder and its bound."""

import math

import numpy as np
import ot
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import expit
from torch.testing import assert_close

import diffopt
from diffopt.problems import SortedTopK, TopK
from diffopt.solvers import SoftTopK


@pytest.mark.parametrize("algorithm", ["newton", "sinkhorn"])
def test_the_authors_demo(backend, algorithm):
    scores = torch.tensor([5.0, 2, 3, 4, 1, 6], requires_grad=True)
    weights = SoftTopK(0.05, normalize=True, algorithm=algorithm)(TopK(3), scores)
    weights[1:4].sum().backward()
    expected = torch.tensor([0.841131, 0.158869, 0.364577, 0.635424, 0.058537, 0.941463])
    assert_close(weights, expected, rtol=0, atol=2e-6)
    gradient = torch.tensor([-0.105416, 0.043062, 0.074652, 0.074651, -0.043474, -0.043475])
    assert_close(scores.grad, gradient, rtol=0, atol=2e-6)


@pytest.mark.parametrize("k", [1, 47, 48, 150, 199])
def test_against_a_root_finder(backend, k):
    scores = torch.randn(200, dtype=torch.float64).round(decimals=1)
    threshold = brentq(lambda t: expit((2 * scores.numpy() - t) / 0.3).sum() - k, -50, 50, xtol=1e-14)
    assert_close(SoftTopK(0.3)(TopK(k), scores), ((2 * scores - threshold) / 0.3).sigmoid(), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-11)])
@pytest.mark.parametrize("k", [1, 3, 1000, 1999])
def test_both_kernels_converge_on_clusters_of_ties(k, dtype, tolerance):
    sizes = torch.rand(300, 1, 5) ** 8
    clusters = (torch.rand(300, 2000, 1) > sizes.cumsum(2) / sizes.sum(2, keepdim=True)).sum(2)
    scores = (10 ** (3.3 * torch.rand(300, 6) - 2)).cumsum(1).gather(1, clusters).to(dtype)
    with diffopt.backend("torch"):
        solution = SoftTopK(2.0).solve(TopK(k), scores)
    assert solution.residual.max() <= tolerance
    assert_close(solution.value, SoftTopK(2.0)(TopK(k), scores), rtol=0, atol=10 * tolerance)


def test_a_call_on_raw_scores_equals_solve_and_has_its_derivatives():
    scores, solver = torch.randn(5, 9, dtype=torch.float64, requires_grad=True), SoftTopK(0.5)
    assert torch.equal(solver(TopK(3), scores), solver.solve(TopK(3), scores).value)
    assert torch.autograd.gradcheck(lambda x: solver(TopK(3), x), scores, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: solver(TopK(3), x), scores)
    with pytest.warns(diffopt.ConvergenceWarning):
        SoftTopK(5.0, max_iterations=1)(TopK(1), scores)


def test_the_kernel_treats_padding_and_nan_as_the_base_class_does(backend):
    scores, mask = torch.randn(2, 4, 9), torch.rand(2, 4, 9) > 0.3
    scores[0, 0, 0], scores[0, 1, 1], scores[0, 2, 2], scores[1, 1] = math.nan, math.inf, -math.inf, -math.inf
    mask[0, :, :3], mask[1, 0], mask[1, 2, 2:] = True, False, False
    scores = scores.masked_fill(~mask, math.nan).requires_grad_()
    upstream = torch.randn(2, 4, 9).masked_fill(~mask, math.inf)
    raw, clean = SoftTopK(0.5)(TopK(3), scores, mask), SoftTopK(0.5).solve(TopK(3), scores, mask).value
    assert_close(raw, clean, equal_nan=True)
    assert_close(*(torch.autograd.grad(weights, scores, upstream) for weights in (raw, clean)), equal_nan=True)


def test_sorted_against_pot(backend):
    scores = torch.randn(8, dtype=torch.float64)
    cost = (scores.numpy()[:, None] - np.arange(4)) ** 2
    plan = ot.sinkhorn(np.full(8, 1 / 8), np.array([5, 1, 1, 1]) / 8, cost, 0.7, "sinkhorn_log", 100_000, stopThr=1e-13)
    assert_close(SoftTopK(0.7)(SortedTopK(3), scores), 8 * torch.from_numpy(plan)[:, [3, 2, 1]])


@pytest.mark.parametrize("epsilon", [1, 1e-2, 1e-5, 1e-8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_twins_agree_and_sum_to_k(awkward_rows, epsilon, dtype):
    scores = awkward_rows(3000).to(dtype).requires_grad_()
    k, upstream, results = torch.randint(1, 100, (len(scores),)), torch.randn_like(scores), []
    for name in ("numba", "torch"):
        with diffopt.backend(name):
            weights = SoftTopK(epsilon)(TopK(k), scores)
            results.append((weights, epsilon * torch.autograd.grad(weights, scores, upstream)[0]))
        assert_close(weights.double().sum(1), k.double(), rtol=1e-5, atol=0)
    assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("epsilon", [1e-1, 1e-2, 1e-3])
def test_distance_from_the_exact_answer_is_bounded(epsilon):
    scores, n, k = torch.randn(200, 12, dtype=torch.float64), 12, 4
    gap = -scores.topk(k + 1).values[:, -2:].diff()[:, 0]
    entropy = -(k / n) * math.log(k / n) - (1 - k / n) * math.log(1 - k / n)
    distance = (SoftTopK(epsilon)(TopK(k), scores) - TopK(k).solve(scores)).abs().sum(1)
    assert (distance <= n * epsilon * entropy / gap).all()


@pytest.mark.parametrize("epsilon", [2, 0.05, 1e-3])
def test_skipping_low_scores_changes_nothing(epsilon):
    """`vmap` takes the path that keeps every score."""
    scores, mask = torch.randn(3, 2000, dtype=torch.float64), torch.rand(3, 2000) < 0.8
    mask[2, 3:] = False
    upstream = torch.randn(3, 2000, 5, dtype=torch.float64)

    def solve(scores, mask):
        return SoftTopK(epsilon)(SortedTopK(5), scores, mask)

    results = []
    for function in (solve, torch.func.vmap(solve)):
        weights = function(scores.requires_grad_(), mask)
        results.append((weights, *torch.autograd.grad(weights, scores, upstream)))
    assert_close(*results)


def test_a_float32_row_of_ten_million_sums_to_k():
    scores = torch.randn(10**7).abs_().requires_grad_()
    solution = SoftTopK(10.0).solve(TopK(10**5), scores)
    assert solution.converged
    assert float(solution.value.detach().sum(dtype=torch.float64)) == pytest.approx(10**5, rel=2e-6)
    # The sum is constant, so it has no gradient. Each of the two terms that cancel is about 2e-3.
    assert torch.autograd.grad(solution.value.sum() / 3, scores)[0].abs().max() < 1e-8
