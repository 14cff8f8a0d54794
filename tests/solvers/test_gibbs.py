import itertools
import math

import networkx as nx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from references import marked, warpings
from torch.testing import assert_close

import diffopt
from diffopt import losses, solvers
from diffopt.problems import Alignment, Chain, DependencyTree, GraphPath, TopK
from diffopt.solvers import Gibbs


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
