import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffopt.problems import Knapsack, LinearProgram, Oracle


def subsets(n):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=n)), dtype=torch.float64)


@given(st.integers(0, 10**6), st.integers(1, 11), st.booleans(), st.sampled_from(["free", "tied", "proportional"]))
def test_a_knapsack_equals_enumeration(seed, n, is_whole, family):
    torch.manual_seed(seed)
    weights, capacity = 6 * torch.rand(20, n, dtype=torch.float64), 3 * n * torch.rand(20, dtype=torch.float64)
    weights, mask = weights.round() if is_whole else weights, torch.rand(20, n) > 0.15
    free = torch.randn(20, n, dtype=torch.float64) + 1
    values = {"free": free, "tied": free.round(), "proportional": weights + 1e-9 * free}[family]
    chosen, every = Knapsack(weights, capacity).solve(values, mask), subsets(n).T
    fits = (weights @ every <= capacity[:, None]) & ((~mask).double() @ every == 0)
    assert ((chosen * weights).sum(1) <= capacity).all()
    assert not chosen[~mask].any()
    best = (values @ every).masked_fill(~fits, -1).amax(1)
    torch.testing.assert_close((chosen * values).sum(1), best, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("spread", [0, 3, 300])
def test_a_long_knapsack_equals_the_textbook_program(spread):
    weights = np.random.default_rng(0).integers(1, 100, 300)
    values, best = weights + 10.0 + spread * np.random.default_rng(1).random(300), np.zeros(5001)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    chosen = Knapsack(weights, 5000).solve(torch.tensor(values)).numpy()
    assert chosen @ weights <= 5000
    assert chosen @ values == pytest.approx(best[-1], rel=1e-12)


def test_rounding_neither_breaks_a_fit_nor_stretches_whole_weights():
    for dtype in (torch.float32, torch.float64):
        assert Knapsack(torch.tensor([0.1, 0.2], dtype=dtype), 0.3).solve(torch.ones(2)).sum() == 2
    assert Knapsack(torch.tensor([2.0**24, 1]), 2**24).solve(torch.ones(2)).sum() == 1


def test_a_knapsack_takes_hostile_values():
    values = torch.tensor([[math.inf, 1, 1], [math.nan, 1, 1], [-math.inf, 1e-45, 3e38], [0, -0.0, 0]])
    expected = torch.tensor([[1, 0, 0], [math.nan] * 3, [0, 1, 1], [0, 0, 0]])
    torch.testing.assert_close(Knapsack([2, 1, 1], 2).solve(values), expected, equal_nan=True)


@pytest.mark.parametrize("huge", [math.inf, 1e20, 1e200])
def test_a_huge_value_does_not_hide_the_others(huge):
    values = torch.tensor([3, 3, 5, huge], dtype=torch.float64)
    assert Knapsack([2, 2, 3, 1], 5).solve(values).tolist() == [1, 1, 0, 1]


def test_of_two_infinite_values_it_takes_the_one_that_leaves_room():
    assert Knapsack([4, 3, 2], 5).solve(torch.tensor([math.inf, math.inf, 1])).tolist() == [0, 1, 1]


def test_data_that_requires_a_gradient_is_refused():
    learned = torch.ones(3, requires_grad=True)
    for make in (
        lambda: Knapsack(learned, 2),
        lambda: Knapsack([1, 1, 1], 2).given(capacity=learned.sum()),
        lambda: LinearProgram(learned[None], high=1),
        lambda: LinearProgram([[1, 1, 1]], high=1, bounds=(0, learned)),
        lambda: Oracle(lambda scores, bar: scores > bar).given(bar=learned),
    ):
        with pytest.raises(ValueError, match="requires a gradient"):
            make().solve(torch.ones(3))
        with torch.no_grad():
            assert make().solve(torch.ones(3)).isfinite().all()
