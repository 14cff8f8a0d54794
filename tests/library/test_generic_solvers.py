"""The generic solvers and the margin losses against their definitions."""

import itertools
import math

import networkx as nx
import pytest
import torch
from scipy import optimize, stats
from torch.testing import assert_close

from diffopt import losses
from diffopt.problems import Argmax, Assignment, GraphPath, GridPath, Oracle, Ranks, TopK
from diffopt.solvers import IMLE, Blackbox, Hard, Identity, Perturbed, Projection, SparseMAP


def pulled_back(solver, problem, scores, upstream):
    scores = scores.detach().requires_grad_()
    return torch.autograd.grad(solver(problem, scores), scores, upstream)[0]


def test_blackbox_and_noiseless_imle():
    scores, upstream = torch.randn(2, 10, 6)
    expected = (Ranks().solve(scores) - Ranks().solve(scores - 3 * upstream)) / 3
    for solver in (Blackbox(3), IMLE(1e-9, samples=4, step=3), IMLE(0, step=3)):
        assert_close(pulled_back(solver, Ranks(), scores, upstream), expected)
    upstream[0, 0] = math.inf
    assert pulled_back(Blackbox(), Ranks(), scores, upstream).isnan().all(1).tolist() == [True] + [False] * 9


def test_imle_shares_its_noise():
    assert not pulled_back(IMLE(5, 8), TopK(2), torch.randn(10, 6), torch.zeros(10, 6)).any()


def test_the_adaptive_step_finds_a_gradient_where_a_fixed_one_is_too_short():
    scores = 100 * torch.randn(50, 6)
    upstream = 1e-4 * (2 * TopK(2).solve(scores) - 1)
    assert not pulled_back(IMLE(), TopK(2), scores, upstream).any()
    gradient = pulled_back(IMLE(adaptive=True), TopK(2), scores, upstream)
    assert ((gradient * upstream).sum(1) > 0).all()


def test_identity():
    costs, upstream = torch.rand(2, 4, 4)
    assert_close(pulled_back(Identity(), GridPath(), costs, upstream), -upstream)
    scores, upstream = torch.randn(2, 6)
    _, pull_back = torch.func.vjp(lambda x: torch.nn.functional.normalize(x - x.mean(), dim=0), scores)
    assert_close(pulled_back(Identity(center=True, normalize=True), TopK(2), scores, upstream), pull_back(upstream)[0])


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


def all_paths():
    graph = nx.grid_2d_graph(3, 3)
    routes = [{frozenset(step) for step in path} for path in nx.all_simple_edge_paths(graph, (0, 0), (2, 2))]
    vertices = torch.tensor([[frozenset(edge) in route for edge in graph.edges] for route in routes]).double()
    return GraphPath(graph, (0, 0), (2, 2)), vertices


def all_matchings():
    return Assignment(), torch.eye(4).double()[torch.tensor(list(itertools.permutations(range(4), 3)))]


enumerated = pytest.mark.parametrize(
    ("problem", "vertices"), [all_paths(), all_matchings()], ids=["paths", "matchings"]
)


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


@enumerated
def test_margin_losses_against_enumeration(problem, vertices):
    scores, truth = (1 + torch.rand_like(vertices[0])).requires_grad_(), torch.rand_like(vertices[0])
    target = problem.solve(truth)

    def leads(scores):
        return problem.sign * ((vertices - target) * scores).flatten(1).sum(1)

    missed = (target * (1 - vertices)).flatten(1).sum(1)
    for loss, given, expected in (
        (losses.PerceptronLoss(), target, leads(scores).max()),
        (losses.FenchelYoungLoss(Hard()), target, leads(scores).max()),
        (losses.MaxMarginLoss(0.7), target, (leads(scores) + 0.7 * missed).max()),
        (losses.SPOPlusLoss(), truth, leads(2 * scores - truth).max()),
    ):
        actual = loss(problem, scores, given)
        assert_close((actual, *torch.autograd.grad(actual, scores)), (expected, *torch.autograd.grad(expected, scores)))
    assert losses.HammingLoss(Hard())(problem, scores, target) == (problem.solve(scores) != target).sum()
    assert losses.SPOPlusLoss()(problem, scores, truth) >= -leads(truth)[leads(scores).argmax()]


def test_multiplicative_noise_against_its_closed_form():
    """Of two parallel edges the first is cheaper with probability Phi(log(b / a) / (epsilon sqrt 2))."""
    problem, solver = GraphPath(nx.MultiDiGraph([(0, 1), (0, 1)]), 0, 1), Perturbed(0.5, 400_000, "multiplicative")
    costs = torch.tensor([1.0, 1.4], dtype=torch.float64, requires_grad=True)
    lead, spread = (costs[1] / costs[0]).log(), 0.5 * math.sqrt(2)
    expected, actual = torch.special.ndtr(lead / spread), solver(problem, costs)[0]
    assert_close(
        (actual, *torch.autograd.grad(actual, costs)),
        (expected, *torch.autograd.grad(expected, costs)),
        atol=4e-3,
        rtol=0,
    )

    # The expected cheaper cost, by Margrabe's formula.
    shares = torch.tensor(stats.norm.cdf([lead.item() / spread - spread / 2, -lead.item() / spread - spread / 2]))
    target = torch.tensor([0.0, 1.0])
    loss = losses.FenchelYoungLoss(solver)(problem, costs, target)
    assert_close(
        (loss, *torch.autograd.grad(loss, costs)), (costs @ (target - shares), target - shares), atol=4e-3, rtol=0
    )
