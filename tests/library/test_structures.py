"""Chains, alignments, trees and their marginals, against enumeration."""

import gzip
import itertools
import math

import networkx as nx
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import diffopt
from diffopt import losses, solvers
from diffopt.problems import Alignment, Chain, DependencyTree, GraphPath, TopK
from diffopt.solvers import Gibbs


def marked(shape, cells):
    answer = torch.zeros(shape, dtype=torch.float64)
    for cell in cells:
        answer[cell] += 1
    return answer


def sequences(mask):
    tags = mask.shape[1]
    steps = [step for step in range(len(mask) - tags) if mask[step].any()]
    for chosen in itertools.product(range(tags), repeat=len(steps)):
        yield [*zip(steps, chosen, strict=True), *((a - tags, b) for a, b in itertools.pairwise(chosen))]


def trees(single_root):
    def enumerate_trees(mask):
        words = [word for word in range(len(mask)) if mask[:, word].any()]
        for heads in itertools.product(words, repeat=len(words)):
            arcs = list(zip(heads, words, strict=True))
            graph = nx.DiGraph([arc for arc in arcs if arc[0] != arc[1]])
            if nx.is_directed_acyclic_graph(graph) and (not single_root or len(graph.edges) == len(words) - 1):
                yield arcs

    return enumerate_trees


def warpings(band):
    def enumerate_warpings(mask):
        (top, left), (bottom, right) = mask.nonzero().amin(0).tolist(), mask.nonzero().amax(0).tolist()
        height, width = bottom - top, right - left

        def onward(i, j):
            stray = abs(i * width - j * height) / max(height, width, 1)
            if i <= height and j <= width and (band is None or stray <= band + 0.5):
                rests = (
                    [[]] if (i, j) == (height, width) else [*onward(i + 1, j), *onward(i, j + 1), *onward(i + 1, j + 1)]
                )
                yield from ([(top + i, left + j), *rest] for rest in rests)

        return onward(0, 0)

    return enumerate_warpings


GRAPH = nx.MultiDiGraph([*itertools.combinations(range(5), 2), (1, 2), (5, 2)])


def paths(mask):
    return ([list(GRAPH.edges).index(edge) for edge in path] for path in nx.all_simple_edge_paths(GRAPH, 0, 4))


def subsets(mask):
    return itertools.combinations(range(len(mask)), min(3, int(mask.sum())))


STRUCTURES = {
    "chain": (Chain(), (7, 3), sequences),
    "chain of one step": (Chain(), (3, 2), sequences),
    "tree": (DependencyTree(), (4, 4), trees(True)),
    "forest": (DependencyTree(single_root=False), (4, 4), trees(False)),
    "alignment": (Alignment(), (4, 5), warpings(None)),
    "narrow band": (Alignment(0), (6, 3), warpings(0)),
    "band": (Alignment(1), (4, 6), warpings(1)),
    "graph": (GraphPath(GRAPH, 0, 4), (12,), paths),
    "subsets": (TopK(3), (6,), subsets),
}


@pytest.mark.parametrize(("problem", "shape", "enumerate_all"), STRUCTURES.values(), ids=STRUCTURES)
@settings(max_examples=50)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 12, 100, 1e4]), st.sampled_from([0, 0.15, 0.4]), st.booleans())
def test_against_enumeration(problem, shape, enumerate_all, seed, scale, forbidden, is_padded):
    torch.manual_seed(seed)
    scores, mask = (scale * torch.randn(shape)).double(), torch.rand(shape) >= forbidden
    if is_padded and len(shape) == 2:
        mask[(1,) if isinstance(problem, Chain) and shape[0] > 3 else (slice(None), -1)] = False
    if not mask.any():
        return
    answers = [marked(shape, cells) for cells in enumerate_all(mask)]
    answers = [answer for answer in answers if not answer[~mask].any()]
    if not answers:
        with pytest.raises(ValueError, match="instance 0"):
            Gibbs()(problem, scores, mask)
        return
    answers, direction = torch.stack(answers), torch.randn(shape).double()
    best = problem.solve(scores, mask)
    values = problem.sign * (answers * scores.requires_grad_()).flatten(1).sum(1)
    assert (answers == best).flatten(1).all(1).any()
    assert_close(problem.sign * (best * scores).sum(), values.max())

    expected = torch.tensordot((values / 0.7).softmax(0), answers, 1)
    (slope,) = torch.autograd.grad(expected, scores, direction)
    for dtype, tolerance in ((torch.float64, 1e-8), (torch.float32, 2e-5)):
        given_scores = scores.detach().to(dtype).requires_grad_()
        found, close = Gibbs(0.7)(problem, given_scores, mask), {"rtol": tolerance, "atol": tolerance}
        assert_close(found.double(), expected, **close)
        for is_differentiable in (False, True):  # By the kernel, and by the definition.
            (gradient,) = torch.autograd.grad(found, given_scores, direction.to(dtype), True, is_differentiable)
            assert_close(gradient.double(), slope, **close)
        soft_best = Gibbs(0.7).log_partition(problem, given_scores, mask)
        assert_close(soft_best.double(), problem.sign * 0.7 * (values / 0.7).logsumexp(0), **close)
        assert_close(torch.autograd.grad(soft_best, given_scores)[0].double(), expected, **close)
    loss = losses.FenchelYoungLoss(Gibbs(0.7))(problem, scores, answers[-1], mask)
    assert_close(loss, -0.7 * (values / 0.7).log_softmax(0)[-1], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("scale", [1, 30, 1e4])
def test_long_chains_with_many_tags_equal_a_plain_forward_pass(scale):
    emissions, links = (
        (scale * torch.randn(2, 60, 37)).double().requires_grad_(),
        (scale * torch.randn(37, 37)).double(),
    )
    links[torch.rand(37, 37) < 0.3] = -math.inf
    totals = best = emissions[:, 0]
    for step in emissions.unbind(1)[1:]:
        totals, best = step + (totals[:, :, None] + links).logsumexp(1), step + (best[:, :, None] + links).amax(1)
    for solver, value in ((None, totals.logsumexp(1)), (solvers.Hard(), best.amax(1))):
        (expected,) = torch.autograd.grad(value.sum(), emissions, retain_graph=True)
        assert_close(diffopt.best_sequence(emissions, links, solver=solver), expected, rtol=0, atol=1e-8)
    single = diffopt.best_sequence(emissions.float(), links.float())
    assert_close(single.double(), diffopt.best_sequence(emissions, links), rtol=0, atol=2e-5)


@pytest.mark.parametrize("scale", [1, 30, 1e4])
def test_large_trees_equal_networkxs(scale):
    scores = scale * torch.randn(40, 40, dtype=torch.float64)
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(
        (-1 if h == d else h, d, float(scores[h, d]) + 9 * scale) for h in range(40) for d in range(40)
    )
    expected = marked((40, 40), [(d if h < 0 else h, d) for h, d in nx.maximum_spanning_arborescence(graph).edges])
    assert torch.equal(DependencyTree(single_root=False).solve(scores), expected)
    marginals = diffopt.dependency_tree(scores)
    assert_close(torch.cat([marginals.sum(0), marginals.trace()[None]]), torch.ones(41, dtype=torch.float64))


def test_the_chains_converters():
    mask, tags = torch.tensor([[True, False, True, True], [False] * 4]), torch.tensor([[2, -100, 0, 0], [1, 1, 1, 1]])
    answer = Chain.answer(tags, 3, mask)
    assert torch.equal(answer[0].double(), marked((7, 3), [(0, 2), (2, 0), (3, 0), (6, 0), (4, 0)]))
    assert not answer[1].any()
    assert torch.equal(
        Chain().solve(Chain.join(Chain.split(answer)[0], torch.zeros(3, 3)), Chain.mask_of(mask, 3)), answer
    )
    with pytest.raises(ValueError, match="instance 0 is not from 0 to 2"):
        Chain.answer(tags, 3)


def test_the_margin_of_a_chain_counts_wrong_tags():
    target = Chain.answer(torch.tensor([0, 0, 0, 1, 0, 0]), 2)
    assert losses.MaxMarginLoss()(Chain(), torch.zeros_like(target), target) == 6


def test_a_mask_of_words():
    scores, words = torch.randn(2, 4, 4), torch.tensor([[True] * 4, [True, True, True, False]])
    assert_close(diffopt.dependency_tree(scores, words)[1, :3, :3], diffopt.dependency_tree(scores[1, :3, :3]))
    with pytest.raises(TypeError, match="directed and acyclic"):
        Gibbs()(GraphPath(nx.cycle_graph(3), 0, 1), torch.ones(3))


def test_soft_dtw_of_padded_series():
    x, y = 1e3 + torch.randn(3, 6, 2), 1e3 + torch.randn(3, 4, 2)
    x_mask, y_mask = torch.arange(6) < torch.tensor([[6], [3], [0]]), torch.arange(4) >= torch.tensor([[0], [2], [0]])

    def soft(first, second):
        costs = (first[:, None] - second).square().sum(2)
        totals = [sum(costs[cell] for cell in cells) for cells in warpings(1)(torch.ones_like(costs) > 0)]
        return -0.5 * (torch.stack(totals) / -0.5).logsumexp(0)

    x = x.masked_fill(~x_mask[:, :, None], math.nan).requires_grad_()
    pairs = [(x[row, x_mask[row]], y[row, y_mask[row]]) for row in range(2)]
    for divergence in (False, True):
        expected = sum(soft(a, b) - divergence * (soft(a, a) + soft(b, b)) / 2 for a, b in pairs) / 2
        found = losses.SoftDTWLoss(0.5, 1, divergence)(x, y, x_mask, y_mask)
        assert_close(
            *([each, *torch.autograd.grad(each, x, retain_graph=True)] for each in (found, expected)),
            rtol=1e-4,
            atol=1e-4,
        )
    with pytest.raises(ValueError, match="has a gap"):
        losses.SoftDTWLoss()(y, y, torch.tensor([True, False, True, True]))


@pytest.mark.parametrize(
    "name",
    [
        "Coffee",
        "ECG200",
        "ItalyPowerDemand",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("ArrowHead", "FaceFour", "GunPoint", "Plane", "SyntheticControl")
        ),
    ],
)
def test_nearest_neighbours_by_dtw_have_the_published_accuracy(real_data, name):
    def read(split):
        lines = gzip.decompress((real_data / "ucr" / f"{name}_{split}.ts.gz").read_bytes()).decode().splitlines()
        rows = [line.split(":") for line in lines if line and line[0] not in "#%@"]
        return torch.tensor([[[float(v)] for v in row[0].split(",")] for row in rows]), [row[1] for row in rows]

    (known, labels), (new, truths), dtw = read("TRAIN"), read("TEST"), losses.SoftDTWLoss(0.0, reduction="none")
    hits = [
        labels[dtw(series.expand_as(known), known).argmin()] == truth for series, truth in zip(new, truths, strict=True)
    ]
    published = pd.read_csv(real_data / "ucr" / "published.csv", index_col=[0, 1])
    assert 100 * sum(hits) / len(hits) == pytest.approx(published.loc[(name, "1nn"), "dtw"], abs=0.006)
