"""Paths against networkx and against maps with known lengths."""

import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import diffopt
from diffopt.problems import GraphPath, GridPath
from diffopt.solvers import Blackbox, Hard, Perturbed
from diffopt.testing import check_problem


def test_endpoints_for_each_instance(monkeypatch):
    graph, costs = nx.grid_2d_graph(4, 5), torch.rand(6, 31, dtype=torch.float64)
    sources, targets = (torch.stack([torch.randint(4, (6,)), torch.randint(5, (6,))], 1) for _ in range(2))
    problem = GraphPath(graph, (0, 0), (3, 4))
    lengths = []
    for own, source, target in zip(costs.tolist(), sources.tolist(), targets.tolist(), strict=True):
        nx.set_edge_attributes(graph, dict(zip(graph.edges, own, strict=True)), "weight")
        lengths.append(nx.dijkstra_path_length(graph, tuple(source), tuple(target)))
    built = GraphPath(graph, [tuple(each) for each in sources.tolist()], targets.numpy())
    graph.clear()  # `given` does not read it again.
    for each in (built, problem.given(source=sources, target=targets)):
        assert (each.solve(costs) * costs).sum(1).tolist() == pytest.approx(lengths)
        check_problem(each, costs)


def test_bad_endpoints_are_named():
    problem = GraphPath(nx.DiGraph(["ab", "bc"]), "a", "c")
    with pytest.raises(ValueError, match="instance 1 missing or closed edges"):
        problem.given(source=["a", "c"], target="b").solve(torch.ones(2, 2))
    with pytest.raises(ValueError, match="target 'z' is not a node"):
        problem.given(target=["c", "z"])


def grid_graph(height, width, neighbors):
    graph = nx.grid_2d_graph(height, width)
    if neighbors == 8:
        for y, x in itertools.product(range(height - 1), range(width - 1)):
            graph.add_edges_from([((y, x), (y + 1, x + 1)), ((y + 1, x), (y, x + 1))])
    return graph


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([4, 8]), st.sampled_from([1, 37]), st.integers(0, 99))
def test_grids_against_networkx(height, width, neighbors, count, seed):
    """One instance takes the heap, and 37 the sweep. Costs are few and include 0, so ties abound."""
    torch.manual_seed(seed)
    costs = torch.randint(3, (count, height, width)).float()
    start, goal = (torch.stack([torch.randint(side, (count,)) for side in (height, width)], 1) for _ in range(2))
    problem, graph = GridPath(neighbors, start, goal), grid_graph(height, width, neighbors)
    paths = problem.solve(costs)
    with diffopt.backend("torch"):
        assert torch.equal(problem.solve(costs), paths)
    for cost, path, first, last in zip(costs.numpy(), paths, start.tolist(), goal.tolist(), strict=True):
        ends, cells = (tuple(first), tuple(last)), [tuple(cell) for cell in path.nonzero().tolist()]
        best = nx.shortest_path(graph, *ends, weight=lambda _, cell, __, cost=cost: 1000 * cost[cell] + 1)
        assert (sum(cost[cell] for cell in cells), len(cells)) == (sum(cost[cell] for cell in best), len(best))
        assert nx.has_path(graph.subgraph(cells), *ends)


def test_a_winding_maze_among_open_grids(backend):
    costs = torch.rand(40, 121, 3) + 1
    costs[3, 1::4, :2] = costs[3, 3::4, 1:] = math.inf
    paths = GridPath(4).solve(costs.mT)
    assert torch.equal(paths[3].T, costs[3].isfinite().float())
    assert torch.equal(paths[5], GridPath(4).solve(costs[5].T))


@given(st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiDiGraph, "acyclic"]), st.integers(0, 999))
def test_graphs_against_networkx(kind, seed):
    random = np.random.default_rng(seed)
    labels = ["start", 7, (1, 2), frozenset(), 2.5, "x", -1, "end"]
    pairs = [*random.integers(8, size=(20, 2)).tolist(), (0, 3), (3, 7)]
    pairs = [sorted(pair) for pair in pairs if pair[0] != pair[1]] if kind == "acyclic" else pairs
    graph = (nx.DiGraph if kind == "acyclic" else kind)([(labels[u], labels[v]) for u, v in pairs])
    costs = torch.tensor(random.integers(-3 if kind == "acyclic" else 0, 4, len(graph.edges))).float()
    nx.set_edge_attributes(graph, dict(zip(graph.edges, costs.tolist(), strict=True)), "weight")
    problem = pickle.loads(pickle.dumps(GraphPath(graph, "start", "end")))
    path = problem.solve(costs)
    assert path @ costs == nx.bellman_ford_path_length(graph, "start", "end")
    used = graph.edge_subgraph(edge for edge, on in zip(graph.edges, path, strict=True) if on)
    assert nx.shortest_path_length(used, "start", "end") == path.sum()
    with diffopt.backend("torch"):
        assert torch.equal(problem.solve(costs), path)


def test_known_mazes(real_data):
    arrays = np.load(real_data / "paths/mazes_032_moore_c8.npz")
    free, goals, steps = (torch.from_numpy(arrays[f"arr_{n}"]).reshape(-1, 32, 32) for n in (8, 9, 11))
    steps = (-steps).masked_fill(steps == -1024, -1)
    start, goal = (torch.stack(torch.unravel_index(each.flatten(1).argmax(1), (32, 32)), 1) for each in (steps, goals))
    paths = GridPath(8, start, goal).solve(torch.where(free == 1, 1.0, math.inf))
    assert_close(paths.sum((1, 2)) - 1, steps.amax((1, 2)).float())


def test_known_arena(real_data):
    rows = (real_data / "paths/arena.map").read_text().splitlines()[4:]
    free = {(y, x) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell == "."}
    graph = nx.Graph((a, b) for a, b in grid_graph(49, 49, 8).edges if {a, b, (a[0], b[1]), (b[0], a[1])} <= free)
    costs = torch.tensor([math.dist(*edge) for edge in graph.edges], dtype=torch.float64)
    for line in (real_data / "paths/arena.map.scen").read_text().splitlines()[1::2]:
        x, y, goal_x, goal_y, length = map(float, line.split()[4:])
        assert GraphPath(graph, (y, x), (goal_y, goal_x)).solve(costs) @ costs == pytest.approx(length, abs=1e-4)


@pytest.mark.parametrize("solver", [Hard(), Perturbed(samples=3)], ids=repr)
def test_errors_name_the_instance(backend, solver):
    costs = torch.ones(2, 3, 4, 4)
    costs[1, 2, 2] = math.inf
    with pytest.raises(ValueError, match=r"instance \(1, 2\) walls"):
        solver(GridPath(), costs)
    costs[0, 1, 0, 3] = -1
    with pytest.raises(ValueError, match=r"instance \(0, 1\) has a negative cost"):
        solver(GridPath(), costs)
    with pytest.raises(ValueError, match="goal of instance 1 lies outside"):
        solver(GridPath(goal=torch.tensor([[1, 1], [1, 4]])), costs[:, 0])
    line = GraphPath(nx.path_graph(3), 0, 2)
    with pytest.raises(ValueError, match="instance 1 walls"):
        solver(line, torch.tensor([[1, 1], [1, math.inf]]))
    with pytest.raises(ValueError, match="instance 0 has a negative"):
        solver(line, torch.tensor([[1.0, -1]]))
    with pytest.raises(ValueError, match="2 edges"):
        solver(line, torch.ones(3))


def test_a_wall_on_the_start_is_unreachable(backend):
    with pytest.raises(ValueError, match="walls"):
        GridPath().solve(torch.tensor([[math.inf, 1], [1, 1]]))


def test_a_solvers_own_negative_costs_count_as_zero(backend):
    costs = torch.rand(3, 5, 5, requires_grad=True)
    upstream = torch.randn(3, 5, 5)
    (gradient,) = torch.autograd.grad(Blackbox(100)(GridPath(), costs), costs, upstream)
    moved = GridPath().solve((costs + 100 * upstream).clamp(min=0))
    assert_close(gradient, (moved - GridPath().solve(costs)) / 100)
    assert (diffopt.shortest_path(costs, solver=Perturbed(100, 10))[:, 0, 0] == 1).all()
