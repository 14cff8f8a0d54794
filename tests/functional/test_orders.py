"""The functions against torch's own."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt import solvers
from diffopt.solvers import EntropicOT, Hard

exact_solvers = pytest.mark.parametrize("solver", [Hard(), EntropicOT(1e-9)], ids=["hard", "nearly hard"])


dims = pytest.mark.parametrize("dim", [0, 1, -1])


@exact_solvers
@dims
@pytest.mark.parametrize("descending", [False, True])
def test_orders(solver, dim, descending):
    x, values = torch.randn(4, 5, 6).double(), torch.randn(4, 5, 6, 2).double()
    expected, order = x.sort(dim, descending)
    assert_close(diffopt.sort(x, dim, descending, solver=solver), expected)
    assert_close(diffopt.rank(x, dim, descending, solver=solver), order.argsort(dim).double() + 1)
    assert_close(diffopt.permutation(x, dim, descending, solver=solver).argmax(-2), order.movedim(dim, -1))
    by_keys = values.take_along_dim(order[..., None], dim % 3)
    assert_close(diffopt.sort_by(values, x, dim, descending, solver=solver), by_keys)
    top = x.topk(3, dim, descending)
    assert_close(diffopt.topk(x, 3, dim, descending, solver=solver), top.values)
    assert_close(diffopt.topk_mask(x, 3, dim, descending, solver=solver), (0 * x).scatter(dim, top.indices, 1))


@exact_solvers
@dims
@pytest.mark.parametrize("keepdim", [False, True])
def test_quantiles(solver, dim, keepdim):
    x, levels = torch.randn(4, 5, 6).double(), torch.tensor([0, 0.3, 0.31, 1]).double()
    assert_close(diffopt.quantile(x, levels, dim, keepdim, solver=solver), x.quantile(levels, dim, keepdim))
    assert_close(diffopt.median(x, dim, keepdim, solver=solver), x.quantile(0.5, dim, keepdim))
    assert_close(diffopt.argmax(x, dim, solver=solver).argmax(dim), x.argmax(dim))


@exact_solvers
def test_quantile_normalize(solver):
    x, reference = torch.randn(5, 3).double(), torch.randn(11).double()
    expected = reference.quantile(torch.linspace(0, 1, 5).double())[x.argsort(0).argsort(0)]
    assert_close(diffopt.quantile_normalize(x, reference, dim=0, solver=solver), expected)


FUNCTIONS = {
    "rank": lambda x, **more: diffopt.rank(x, descending=True, **more),
    "sort": lambda x, **more: diffopt.sort(x, descending=True, **more),
    "sort_by": lambda x, **more: diffopt.sort_by(2 * x, x, **more),
    "topk": lambda x, **more: diffopt.topk(x, 2, largest=False, **more),
    "topk_mask": lambda x, **more: diffopt.topk_mask(x, 2, **more),
    "median": lambda x, **more: diffopt.median(x, keepdim=True, **more),
    "normalize": lambda x, **more: diffopt.quantile_normalize(x, torch.arange(9.0), **more),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_padding_and_gradients_with_the_default_solver(function):
    x = (torch.randn(4).double() / 10).requires_grad_()
    assert torch.autograd.gradcheck(function, x)
    expected = function(x)
    for filler, mask in ((math.nan, torch.arange(6) < 4), (-math.inf, None)):
        padded = function(torch.cat([x, torch.full((2,), filler)]), mask=mask)
        assert_close(padded[: len(expected)], expected)
        assert not padded[len(expected) :].any()
        assert torch.autograd.grad(padded.square().sum(), x)[0].isfinite().all()


def test_positive_infinity_is_the_same_in_both_directions():
    x = torch.tensor([1.0, math.inf, 2.0])
    for descending in (False, True):
        assert torch.equal(diffopt.sort(x, descending=descending, solver=Hard()), x.sort(descending=descending).values)
        assert diffopt.rank(x, descending=descending).isnan().all()


@pytest.mark.parametrize("dim", [(0, 2), (-1, 1), None])
def test_quantiles_over_several_dimensions(dim):
    scores = torch.randn(3, 4, 5, dtype=torch.float64)
    for keepdim in (False, True):
        expected = torch.tensor(np.quantile(scores.numpy(), [0.2, 0.5], dim, keepdims=keepdim))
        assert_close(diffopt.quantile(scores, [0.2, 0.5], dim, keepdim, solver=solvers.Hard()), expected)


def test_indices():
    scores = torch.randn(4, 6, 3).round()
    for descending in (False, True):
        values, indices = diffopt.sort(scores, 1, descending, solver=solvers.Hard(), return_indices=True)
        assert_close((values, indices), tuple(scores.sort(dim=1, descending=descending, stable=True)))
        assert_close(diffopt.topk(scores, 2, 1, descending, return_indices=True).indices, indices[:, :2])
