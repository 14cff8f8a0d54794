import gzip
import math

import pandas as pd
import pytest
import torch
from references import warpings
from torch.testing import assert_close

import diffopt
from diffopt import losses
from diffopt.losses import SoftDTWLoss
from diffopt.problems import Alignment
from diffopt.solvers import Gibbs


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


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_long_ramp_keeps_its_digits(backend):
    ramp = torch.linspace(0, 3e4, 50).round()[:, None].requires_grad_()
    with diffopt.backend(backend):
        loss = losses.SoftDTWLoss()(ramp, ramp.detach() + 0.25)
        assert loss == 50 * 0.25**2
        assert (torch.autograd.grad(loss, ramp)[0] == -0.5).all()


def test_both_series_have_two_derivatives():
    series = [torch.randn(2, steps, 2, dtype=torch.float64, requires_grad=True) for steps in (3, 2)]
    assert torch.autograd.gradcheck(losses.SoftDTWLoss(), series)
    assert torch.autograd.gradgradcheck(losses.SoftDTWLoss(), series, fast_mode=True)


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


@pytest.mark.parametrize("epsilon", [0.0, 0.3])
@pytest.mark.parametrize("band", [None, 0, 1, 4])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 5), (12, 12), (7, 23), (40, 9)])
def test_all_pairs_without_a_cost_matrix_equal_those_with_one(epsilon, band, n, m):
    x, y = (torch.randn(count, steps, 2).round().double().requires_grad_() for count, steps in ((3, n), (2, m)))
    x_mask = (torch.arange(n) >= torch.tensor([0, n // 3, n]).view(3, 1, 1)).expand(3, 2, n)
    y_mask = torch.arange(m) <= torch.tensor([[m], [m // 2]])
    found = SoftDTWLoss(epsilon, band, reduction="none")(x[:, None], y, x_mask, y_mask)
    costs = (x[:, None, :, None] - y[:, None]).square().sum(4)
    expected = Gibbs(epsilon).log_partition(Alignment(band), costs, x_mask[..., None] & y_mask[:, None])
    assert_close(found, expected)
    upstream = torch.randn(3, 2).double()
    assert_close(*(torch.autograd.grad(each, (x, y), upstream) for each in (found, expected)))


def test_a_band_needs_no_room_for_all_pairs_of_steps(monkeypatch):
    monkeypatch.setenv("DIFFOPT_MAX_BYTES", "3e8")
    x = torch.randn(1, 100_000, 1, requires_grad=True)
    SoftDTWLoss(band=2)(x, x.detach().flip(1)).backward()
    assert x.grad.all()
    with pytest.raises(ValueError, match="Give it a band"):
        SoftDTWLoss()(x, x)
