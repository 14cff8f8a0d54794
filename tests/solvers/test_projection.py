import itertools

import pytest
import torch
from scipy import optimize
from torch.testing import assert_close

import diffopt
from diffopt.problems import Argmax, Quantiles, Ranks, Sort, TopK
from diffopt.solvers import Projection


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
