"""Each compiled road gives what a plain definition does, in value and gradient."""

import math

import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt.attention import topk_softmax
from diffopt.kernels.selection import largest
from diffopt.problems import Assignment, Sort, SortedTopK, TopK
from diffopt.solvers import LapSum, Perturbed, SoftTopK, SparseMAP


def with_gradient(function, scores):
    torch.manual_seed(1)
    scores = scores.clone().requires_grad_()
    value = function(scores)
    return value, torch.autograd.grad(value, scores, torch.arange(value.numel()).sin().view_as(value).to(value))[0]


@pytest.mark.parametrize("k", [1, 7, 60, 149])
def test_selection_equals_a_stable_sort(backend, awkward_rows, k):
    scores = torch.cat([awkward_rows(150), 10 ** torch.linspace(-300, 300, 150, dtype=torch.float64)[None]])
    scores[0, :9] = math.inf
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :k]
    assert torch.equal(largest(scores, k), best)
    assert torch.equal(TopK(k).solve(scores), torch.zeros_like(scores).scatter(1, best, 1))


@pytest.mark.parametrize("is_largest", [True, False])
@pytest.mark.parametrize("n", [20, 700])
def test_top_values_are_the_weights_times_the_scores(backend, n, is_largest):
    scores, sign = torch.randn(4, n, dtype=torch.float64), 1 if is_largest else -1
    mask = torch.arange(n) < torch.tensor([[n], [n // 2], [3], [0]])
    unpruned = SoftTopK().log_weights

    def by_weights(x):
        return (unpruned(SortedTopK(5), sign * x, mask).exp() * x[:, :, None]).sum(1)

    found = with_gradient(lambda x: diffopt.topk(x, 5, largest=is_largest, mask=mask), scores)
    assert_close(found, with_gradient(by_weights, scores))


def test_topk_softmax_is_a_softmax_of_scores_plus_log_weights(backend):
    scores, mask = torch.randn(2, 3, 10, dtype=torch.float64), torch.arange(10) < torch.tensor([[10], [7], [5]])
    k = torch.tensor([3, 3, 2])

    def plainly(x):
        products = SoftTopK(1.0)(TopK(k), x, mask) * x.exp()
        return products / products.sum(-1, keepdim=True)

    assert_close(
        with_gradient(lambda x: topk_softmax(x, 0.3, SoftTopK(1.0), mask), scores), with_gradient(plainly, scores)
    )
    assert torch.autograd.gradgradcheck(lambda x: topk_softmax(x, 2, SoftTopK(1.0)), scores[0].requires_grad_())


@pytest.mark.parametrize(
    ("solver", "problem"),
    [(LapSum(), Sort()), (LapSum(), TopK(9)), (Perturbed(0.5, 8), TopK(9)), (Perturbed(0.5, 8, "gumbel"), TopK(9))],
    ids=repr,
)
def test_compiled_loops_equal_their_torch_definitions(awkward_rows, solver, problem):
    scores = awkward_rows(40)[:10]
    mask = torch.rand(scores.shape) < torch.linspace(1, 0.1, 10)[:, None]
    compiled = with_gradient(lambda x: solver(problem, x, mask), scores)
    with diffopt.backend("torch"):
        assert_close(compiled, with_gradient(lambda x: solver(problem, x, mask), scores), rtol=1e-5, atol=1e-5)


class PlainAssignment(Assignment):
    """SparseMAP knows a subclass only by its oracle."""


@pytest.mark.parametrize("shape", [(6, 6), (4, 7), (7, 4)])
@pytest.mark.parametrize("epsilon", [1e-6, 0.3, 1.0, 30.0])
def test_newton_on_assignments_equals_the_active_set(shape, epsilon):
    scores = torch.randn(8, *shape, dtype=torch.float64)
    mask = torch.rand(scores.shape) < torch.linspace(1.3, 0.3, 8)[:, None, None]
    fast, plain = (
        with_gradient(lambda x, p=p: SparseMAP(epsilon)(p, x, mask), scores) for p in (Assignment(), PlainAssignment())
    )
    assert_close(fast, plain, rtol=1e-6, atol=1e-6)
    assert SparseMAP(epsilon).solve(Assignment(), scores).iterations.max() < 30
