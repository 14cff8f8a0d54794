"""The best items, against torch's own top-k."""

import math

import pytest
import torch
from references import name_of
from torch import nn
from torch.testing import assert_close

import diffopt
from diffopt import solvers
from diffopt.nn import SelectItems

SOLVERS = [None, solvers.SoftTopK(), solvers.LapSum(), solvers.Noisy(solvers.SoftTopK()), solvers.Blackbox()]


@pytest.mark.parametrize("solver", SOLVERS, ids=name_of)
def test_eval_mode_and_exact_copies_give_the_best_real_items(solver):
    scores, items, mask = torch.randn(2, 3, 6), torch.randn(2, 3, 6, 4), torch.arange(6) < torch.tensor([[6], [2], [0]])
    best = scores.masked_fill(~mask, -math.inf).topk(3)
    expected = items.take_along_dim(best.indices[..., None], 2) * best.values.isfinite()[..., None]
    layer, items = SelectItems(3, solver), items.masked_fill(~mask[..., None], math.nan)
    assert_close(diffopt.exact(layer.train())(scores, items, mask), expected)
    assert_close(layer.eval()(scores, items, mask), expected)
    soft = layer.train()(scores.requires_grad_(), items, mask)
    (gradient,) = torch.autograd.grad(soft, scores, torch.randn_like(soft))
    assert gradient.isfinite().all()
    assert gradient[:, 0].any()
    assert not gradient[:, ~mask].any()
    assert not soft[:, 2].any()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_default_learns_which_items_matter_at_any_scale(scale):
    items, scorer, select = torch.randn(128, 12, 3), nn.Linear(3, 1), SelectItems(2)
    best = (items[..., 0] - items[..., 1]).topk(2).indices
    wanted, optimizer = items.take_along_dim(best[..., None], 1).sum(1), torch.optim.Adam(scorer.parameters(), 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        (select(scale * scorer(items)[..., 0], items).sum(1) - wanted).square().mean().backward()
        optimizer.step()
    assert (scorer(items)[..., 0].topk(2).indices == best).float().mean() > 0.9


@pytest.mark.slow
@pytest.mark.compiles
def test_it_compiles_and_exports():
    layer, given = SelectItems(2), (torch.randn(3, 6, requires_grad=True), torch.randn(3, 6, 4))
    values = torch.compile(layer, fullgraph=True, backend="aot_eager")(*given), layer(*given)
    assert_close(*((value, *torch.autograd.grad(value.square().sum(), given[0])) for value in values))
    batch, later = torch.export.Dim("batch"), (torch.randn(5, 6), torch.randn(5, 6, 4))
    program = torch.export.export(layer.eval(), given, dynamic_shapes=({0: batch}, {0: batch}))
    assert "diffopt" not in program.graph_module.code
    assert_close(program.module()(*later), layer(*later))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="items has shape"):
        SelectItems(2)(torch.randn(3, 6), torch.randn(3, 6))
    with pytest.raises(ValueError, match="k=7"):
        SelectItems(7)(torch.randn(6), torch.randn(6, 1))
    assert SelectItems(1).eval()(torch.tensor([1.0, math.nan]), torch.ones(2, 1)).isnan().all()
