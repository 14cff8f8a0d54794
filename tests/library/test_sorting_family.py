"""The sorting solvers against SciPy's isotonic regression and their plain definitions."""

import itertools
import math

import pytest
import torch
from scipy import optimize
from torch.testing import assert_close

import diffopt
from diffopt.problems import Argmax, Permutation, Quantiles, Ranks, Sort, SortedTopK, TopK
from diffopt.solvers import IteratedSoftmax, NeuralSort, Projection, SigmoidThreshold, SoftSort, SortingNetwork


def on_permutahedron(points, weights):
    ascending, order = points.sort()
    pooled = torch.from_numpy(optimize.isotonic_regression(ascending - weights.sort().values).x)
    return (ascending - pooled)[order.argsort()]


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 20])
def test_projection_against_scipy(backend, epsilon):
    scores, places = torch.randn(50, dtype=torch.float64).round(decimals=1), torch.arange(1.0, 51).double()
    assert_close(Projection(epsilon)(Ranks(), scores), on_permutahedron(scores / epsilon, places))
    assert_close(Projection(epsilon)(TopK(7), scores), on_permutahedron(scores / epsilon, (places > 43).double()))
    assert_close(Projection(epsilon)(Sort(), scores), on_permutahedron(places / epsilon, scores))


@pytest.mark.parametrize(("problem", "vertex"), [(Ranks(), [1, 2, 3, 4]), (TopK(2), [0, 0, 1, 1])], ids=repr)
def test_kl_projection_is_optimal_over_all_vertices(backend, problem, vertex):
    scores = torch.randn(30, 4, dtype=torch.float64)
    answer = Projection(0.7, "kl")(problem, scores)
    slope, vertices = scores / 0.7 - answer.log(), torch.tensor(list(itertools.permutations(vertex))).double()
    assert_close((slope @ vertices.T).amax(1), (slope * answer).sum(1))
    assert_close(Projection(0.7, "kl")(Argmax(), scores), (scores / 0.7).softmax(1))


@pytest.mark.parametrize("regularization", ["l2", "kl"])
@pytest.mark.parametrize("problem", [Ranks(), Sort(), TopK(5), Quantiles([0.1, 0.5])], ids=repr)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_projection_twins_agree(awkward_rows, regularization, problem, dtype):
    scores = awkward_rows(40).to(dtype)
    mask, solver = torch.rand(scores.shape) < 0.9, Projection(0.3, regularization)
    with diffopt.backend("torch"):
        expected = solver(problem, scores, mask)
    assert_close(solver(problem, scores, mask), expected)


@pytest.mark.parametrize("regularization", ["l2", "kl"])
def test_projection_equals_torchsort(regularization):
    torchsort = pytest.importorskip("torchsort", reason="torchsort needs a compiler; `make bench` installs it")
    scores, upstream = torch.randn(2, 8, 20, dtype=torch.float64)
    for problem, theirs, epsilon in ((Ranks(), torchsort.soft_rank, 0.3), (Sort(), torchsort.soft_sort, 4.0)):
        values = (
            Projection(epsilon, regularization)(problem, scores.requires_grad_()),
            theirs(scores, regularization, epsilon),
        )
        assert_close(*values)
        if regularization == "l2":
            assert_close(*(torch.autograd.grad(value, scores, upstream) for value in values))


def test_projection_ranks_a_million_scores():
    scores = torch.randn(1_000_000, requires_grad=True)
    ranks = Projection(1e-5)(Ranks(), scores)
    assert_close(
        ranks.double(),
        on_permutahedron(scores.detach().double() / 1e-5, torch.arange(1.0, 1e6 + 1).double()),
        rtol=1e-6,
        atol=0,
    )
    assert torch.autograd.grad(ranks.square().sum(), scores)[0].isfinite().all()


def test_neuralsort_and_softsort_by_their_formulas():
    x, n = torch.randn(7, dtype=torch.float64).round(decimals=1), 7
    descending = (x[:, None] * (n + 1 - 2 * torch.arange(1, n + 1)) - (x[:, None] - x).abs().sum(1, keepdim=True)) / 0.6
    for solver, logits in (
        (NeuralSort(0.6), descending.flip(1)),
        (SoftSort(0.6), -(x[:, None] - x.sort().values).abs() / 0.6),
    ):
        matrix = logits.softmax(0)
        assert_close(solver(Permutation(), x), matrix)
        assert_close(solver(SortedTopK(3), x), matrix.flip(1)[:, :3])
        assert_close(solver(TopK(3), x), matrix[:, -3:].sum(1))
        assert_close(solver(Ranks(), x), matrix @ torch.arange(1.0, n + 1).double())
        assert_close(solver(Quantiles(0.25), x)[0], (x @ matrix)[1:3].mean())


@pytest.mark.parametrize("solver", [NeuralSort(), SoftSort()], ids=repr)
def test_top_k_needs_no_square_array(solver):
    """An n x n array would take 160 GB."""
    scores = torch.randn(200_000, requires_grad=True)
    weights = solver(TopK(3), scores)
    assert weights.sum().item() == pytest.approx(3, abs=1e-3)
    assert torch.autograd.grad(weights @ scores, scores)[0].isfinite().all()


@pytest.mark.parametrize("sigmoid", ["logistic", "cauchy"])
def test_the_odd_even_network_is_a_product_of_swaps(sigmoid):
    scores, matrix = torch.randn(5, dtype=torch.float64), torch.eye(5, dtype=torch.float64)
    for layer in range(5):
        for wire in range(layer % 2, 4, 2):
            excess = -(scores @ matrix)[wire : wire + 2].diff() / 0.4
            swap = excess.sigmoid() if sigmoid == "logistic" else excess.atan() / math.pi + 0.5
            matrix[:, wire : wire + 2] = matrix[:, wire : wire + 2].lerp(matrix[:, [wire + 1, wire]], swap)
    solver = SortingNetwork(0.4, sigmoid=sigmoid)
    assert_close(solver(Permutation(), scores), matrix)
    assert_close(solver(Sort(), scores), scores @ matrix)
    assert_close(solver(Ranks(), scores), matrix @ torch.arange(1.0, 6).double())


@pytest.mark.parametrize("network", ["odd-even", "bitonic"])
@pytest.mark.parametrize("n", [2, 3, 8, 11])
def test_networks_sort_every_row_of_zeros_and_ones(network, n):
    rows = torch.tensor(list(itertools.product([0.0, 1.0], repeat=n)))
    assert_close(SortingNetwork(1e-3, network, "logistic")(Sort(), rows), rows.sort().values)


def test_iterated_softmax_and_threshold_by_their_formulas():
    scores = adjusted = torch.randn(6, dtype=torch.float64)
    for weights in IteratedSoftmax(0.5)(SortedTopK(3), scores).T:
        assert_close(weights, (adjusted / 0.5).softmax(0))
        adjusted = adjusted + (1 - weights).log()
    threshold = scores.topk(3).values[1:].mean()
    assert_close(SigmoidThreshold(0.5)(TopK(2), scores), ((scores - threshold) / 0.5).sigmoid())
