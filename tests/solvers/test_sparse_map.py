import pytest
import torch
from references import enumerated, pulled_back
from scipy import optimize
from torch.testing import assert_close

from diffopt.problems import Argmax, Oracle, Ranks, TopK
from diffopt.solvers import Projection, SparseMAP


@pytest.mark.parametrize("problem", [Argmax(), TopK(4), Ranks()], ids=repr)
@pytest.mark.parametrize("epsilon", [0.1, 1, 10])
def test_sparsemap_equals_the_isotonic_projection(problem, epsilon):
    scores, upstream = torch.randn(2, 20, 30, dtype=torch.float64)
    assert_close(SparseMAP(epsilon)(problem, scores), Projection(epsilon)(problem, scores))
    # Behind an oracle, the same problem goes through the active set.
    opaque = Oracle(lambda x: problem.solve(x.double()).to(x.dtype))
    pairs = (SparseMAP(epsilon), opaque), (Projection(epsilon), problem)
    assert_close(*(solver(each, scores) for solver, each in pairs))
    assert_close(*(pulled_back(*pair, scores, upstream) for pair in pairs))
    assert_close(*(pulled_back(*pair, scores.float(), upstream.float()) for pair in pairs), atol=1e-4, rtol=0)


@enumerated
def test_sparsemap_against_least_squares_over_all_vertices(problem, vertices):
    scores = torch.rand_like(vertices[0])
    system = torch.cat([vertices.flatten(1).T, torch.full((1, len(vertices)), 1e5)])
    weights, _ = optimize.nnls(
        system, torch.cat([problem.sign * scores.flatten() / 2, torch.tensor([1e5])]), maxiter=10_000
    )
    assert_close(
        SparseMAP(2)(problem, scores).flatten(), torch.from_numpy(weights) @ vertices.flatten(1), atol=1e-5, rtol=0
    )
