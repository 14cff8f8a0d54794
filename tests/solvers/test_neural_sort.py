import pytest
import torch
from torch.testing import assert_close

from diffopt.problems import Permutation, Quantiles, Ranks, SortedTopK, TopK
from diffopt.solvers import NeuralSort, SoftSort


def test_neuralsort_and_softsort_by_their_formulas():
    x, n = torch.randn(7, dtype=torch.float64).round(decimals=1), 7
    descending = (x[:, None] * (n + 1 - 2 * torch.arange(1, n + 1)) - (x[:, None] - x).abs().sum(1, keepdim=True)) / 0.6
    for solver, logits in (
        (NeuralSort(0.6), descending.flip(1)),
        (SoftSort(0.6), -(x[:, None] - x.sort().values).abs() / 0.6),
    ):
        matrix = logits.softmax(0)
        assert_close(solver(Permutation(), x), matrix)
        assert_close(solver(SortedTopK(3), x), matrix.flip(1)[:, :3])
        assert_close(solver(TopK(3), x), matrix[:, -3:].sum(1))
        assert_close(solver(Ranks(), x), matrix @ torch.arange(1.0, n + 1).double())
        assert_close(solver(Quantiles(0.25), x)[0], (x @ matrix)[1:3].mean())


@pytest.mark.parametrize("solver", [NeuralSort(), SoftSort()], ids=repr)
def test_top_k_needs_no_square_array(solver):
    """An n x n array would take 160 GB."""
    scores = torch.randn(200_000, requires_grad=True)
    weights = solver(TopK(3), scores)
    assert weights.sum().item() == pytest.approx(3, abs=1e-3)
    assert torch.autograd.grad(weights @ scores, scores)[0].isfinite().all()
