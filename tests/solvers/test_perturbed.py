"""Perturbed against closed forms and quadrature."""

import math

import networkx as nx
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from diffopt import losses
from diffopt.problems import Argmax, GraphPath, Oracle, Ranks, Sort, TopK
from diffopt.solvers import Perturbed
from diffopt.solvers.perturbed import sampling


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


def gradients(solver, problem, row, upstream, draws):
    scores = row.expand(draws, -1).clone().requires_grad_()
    value = solver(problem, scores)
    return value.detach(), torch.autograd.grad(value, scores, upstream.expand_as(value))[0]


def assert_unbiased(draws, expected):
    assert ((draws.mean(0) - expected).abs() <= 4.5 * draws.std(0) / math.sqrt(len(draws))).all()


@pytest.mark.parametrize("estimator", ["auto", "plain"])
@pytest.mark.parametrize("problem", [TopK(1), Oracle(lambda x: x == x.amax(1, keepdim=True))], ids=["topk", "oracle"])
def test_gumbel_argmax_is_softmax(problem, estimator):
    row, upstream = torch.randn(2, 5, dtype=torch.float64)
    values, estimates = gradients(Perturbed(0.7, 8, "gumbel", estimator), problem, row, upstream, 20_000)
    expected, pull_back = torch.func.vjp(lambda x: (x / 0.7).softmax(0), row)
    assert_unbiased(values, expected)
    assert_unbiased(estimates, pull_back(upstream)[0])
    assert_close(Perturbed(0.7, noise="gumbel")(Argmax(), row), expected)


@pytest.mark.parametrize("noise", ["normal", "gumbel"])
@pytest.mark.parametrize("longest_pairwise_row", [0, 512])
def test_sampled_ranks_meet_their_closed_form(noise, longest_pairwise_row, monkeypatch):
    row, upstream = torch.randn(2, 5, dtype=torch.float64)
    expected, gradient = gradients(Perturbed(0.7, noise=noise), Ranks(), row, upstream, 1)
    monkeypatch.setattr("diffopt.solvers.perturbed.closed_forms.LONGEST_PAIRWISE_ROW", longest_pairwise_row)
    estimator = "plain" if longest_pairwise_row else "auto"
    values, estimates = gradients(Perturbed(0.7, 4, noise, estimator), Ranks(), row, upstream, 20_000)
    assert_unbiased(values, expected[0])
    assert_unbiased(estimates, gradient[0])


def test_conditioning_is_unbiased_and_cuts_the_error():
    row, upstream = torch.randn(2, 20, dtype=torch.float64)
    _, conditional = gradients(Perturbed(0.5, 32), TopK(5), row, upstream, 4000)
    _, leave_one_out = gradients(Perturbed(0.5, 32), Oracle(TopK(5).solve), row, upstream, 4000)
    _, plain = gradients(Perturbed(0.5, 32, estimator="plain"), TopK(5), row, upstream, 4000)
    assert_unbiased(conditional - plain, 0)
    assert 30 * conditional.var(0).sum() < leave_one_out.var(0).sum() < plain.var(0).sum()


@pytest.mark.parametrize("problem", [TopK(2), Sort(), Oracle(lambda x: x > 0)], ids=["topk", "sort", "oracle"])
def test_chunks_give_the_same_as_one_batch(problem, monkeypatch):
    row, upstream = torch.randn(2, 6, dtype=torch.float64)
    results = []
    for entries in (10**6, 130):
        monkeypatch.setattr(sampling, "_ENTRIES_PER_CHUNK", entries)
        torch.manual_seed(1)
        results.append(gradients(Perturbed(1, 50), problem, row, upstream, 3))
    assert_close(*results)


def test_a_function_that_optimises_nothing():
    row = torch.randn(3, dtype=torch.float64)
    first_is_positive = Oracle(lambda x: x[:, :1] > 0)
    values, estimates = gradients(Perturbed(1, 8), first_is_positive, row, torch.ones(1).double(), 10_000)
    assert_unbiased(values, stats.norm.cdf(row[0]))
    assert_unbiased(estimates, torch.tensor([stats.norm.pdf(row[0]), 0, 0]))


def test_second_derivatives_raise_rather_than_vanish():
    def first_weight(scores):
        return Perturbed()(TopK(2), scores)[0]

    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.hessian(first_weight, torch.randn(4))
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.func.jacrev(torch.func.grad(first_weight))(torch.randn(4))
