"""Gumbel top-k against its closed form."""

import itertools

import torch
from torch.testing import assert_close

import diffopt
from diffopt.problems import Oracle, TopK
from diffopt.solvers import Hard, Noisy, SoftTopK


def test_it_samples_without_replacement_from_the_softmax():
    shares, expected = torch.tensor([0.5, 0.25, 0.15, 0.1]), torch.zeros(4)
    for first, second in itertools.permutations(range(4), 2):
        expected[[first, second]] += shares[first] * shares[second] / (1 - shares[first])
    cheapest = Oracle(lambda costs: TopK(2).solve(-costs), "min")
    for problem, scores in ((TopK(2), shares.log()), (cheapest, -shares.log())):
        assert_close(Noisy(Hard())(problem, scores.expand(40_000, 4)).mean(0), expected, atol=0.01, rtol=0)


def test_there_is_no_noise_in_eval_mode_or_in_exact_answers():
    scores, solver = torch.randn(20, 6), Noisy(SoftTopK())
    assert not torch.equal(solver(TopK(2), scores), solver(TopK(2), scores))
    assert torch.equal(diffopt.exact(solver)(TopK(2), scores), TopK(2).solve(scores))
    with diffopt.exact_answers():
        assert torch.equal(solver(TopK(2), scores), TopK(2).solve(scores))
    assert_close(solver.eval()(TopK(2), scores), SoftTopK()(TopK(2), scores))
