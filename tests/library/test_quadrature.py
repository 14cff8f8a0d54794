"""EntropicOT's linear-time ranks and sorted values, against the plan to all targets."""

import pytest
import torch
from torch.testing import assert_close

from diffopt.problems import Ranks, Sort
from diffopt.solvers import EntropicOT
from diffopt.solvers.entropic_ot import solver as module

pytestmark = pytest.mark.filterwarnings("ignore:Outliers")


def awkward_scores(n):
    normal = torch.randn(n)
    clusters = normal / 20 + (torch.rand(n) > 0.3)
    return torch.stack([normal, normal.exp(), normal.round().clamp(-2, 2), normal / torch.randn(n), clusters])


def value_and_gradient(solver, problem, scores, mask, upstream):
    value = solver(problem, scores.requires_grad_(), mask)
    return value.detach().double(), torch.autograd.grad(value, scores, upstream.to(scores.dtype))[0].double()


@pytest.mark.parametrize("problem", [Ranks(), Sort()], ids=repr)
@pytest.mark.parametrize(("epsilon", "is_weighted"), [(0.01, False), (0.1, True)])
def test_it_equals_the_full_solve(monkeypatch, problem, epsilon, is_weighted):
    solver = EntropicOT(epsilon, weights=torch.rand(600) + 0.5 if is_weighted else None)
    scores, upstream = awkward_scores(600).repeat(2, 1), torch.randn(10, 600)
    mask = torch.rand(10, 600) < torch.tensor([1.0] * 5 + [0.8, 0.05, 0.9, 0.6, 0.9])[:, None]
    served, settled_answers = [], module.settled_answers

    def recorded(*arguments):
        served.extend(settled_answers(*arguments))
        return served

    monkeypatch.setattr(module, "settled_answers", recorded)
    found = value_and_gradient(solver, problem, scores.clone(), mask, upstream)
    assert 3 <= sum(len(part.rows) for part in served) < 10
    monkeypatch.setattr(module, "node_counts", lambda *_: [])
    expected = value_and_gradient(solver, problem, scores.double(), mask, upstream)
    for ours, truth, tolerance in zip(found, expected, (2e-6, 1e-3), strict=True):
        scale = truth.abs().amax(1, keepdim=True)
        assert_close(ours / scale, truth / scale, rtol=0, atol=tolerance)


@pytest.mark.parametrize("problem", [Ranks(), Sort()], ids=repr)
def test_derivatives(backend, problem):
    scores = torch.randn(1, 250, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: EntropicOT(0.3)(problem, x), scores, fast_mode=True)


def test_a_row_whose_full_plan_would_be_refused():
    scores = torch.randn(40_000)
    ranks = EntropicOT(0.1)(Ranks(), scores).double()
    assert ranks.mean().item() == pytest.approx(20_000.5, rel=1e-6)
    assert (ranks[scores.argsort()].diff() >= 0).all()
