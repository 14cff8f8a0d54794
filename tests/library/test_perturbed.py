"""Perturbed against closed forms and quadrature."""

import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import diffopt
from diffopt.kernels.noise import sample_noise
from diffopt.problems import Argmax, Oracle, Ranks, Sort, TopK
from diffopt.solvers import Perturbed
from diffopt.solvers.perturbed import sampling


def gradients(solver, problem, row, upstream, draws):
    scores = row.expand(draws, -1).clone().requires_grad_()
    value = solver(problem, scores)
    return value.detach(), torch.autograd.grad(value, scores, upstream.expand_as(value))[0]


def assert_unbiased(draws, expected):
    assert ((draws.mean(0) - expected).abs() <= 4.5 * draws.std(0) / math.sqrt(len(draws))).all()


@pytest.mark.parametrize(("gumbel", "law"), [(False, stats.norm()), (True, stats.gumbel_r(-0.5772156649))])
def test_noise_has_its_law_on_both_backends(gumbel, law):
    arguments = torch.empty(50, 7), torch.arange(50), 3, 400, gumbel
    noise = sample_noise(*arguments)
    assert stats.kstest(noise.flatten(), law.cdf).pvalue > 0.01
    for columns in (noise.flatten(0, 1).T, noise.transpose(0, 2).flatten(0, 1).T[:7]):
        assert (columns.corrcoef() - torch.eye(7)).abs().max() < 4.5 / math.sqrt(columns.shape[1])
    with diffopt.backend("torch"):
        assert_close(sample_noise(*arguments), noise, rtol=1e-5, atol=1e-5)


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
