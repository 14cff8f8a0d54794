import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from diffopt.problems import Permutation, Ranks, Sort
from diffopt.solvers import SortingNetwork


@pytest.mark.parametrize("sigmoid", ["logistic", "cauchy"])
def test_the_odd_even_network_is_a_product_of_swaps(sigmoid):
    scores, matrix = torch.randn(5, dtype=torch.float64), torch.eye(5, dtype=torch.float64)
    for layer in range(5):
        for wire in range(layer % 2, 4, 2):
            excess = -(scores @ matrix)[wire : wire + 2].diff() / 0.4
            swap = excess.sigmoid() if sigmoid == "logistic" else excess.atan() / math.pi + 0.5
            matrix[:, wire : wire + 2] = matrix[:, wire : wire + 2].lerp(matrix[:, [wire + 1, wire]], swap)
    solver = SortingNetwork(0.4, sigmoid=sigmoid)
    assert_close(solver(Permutation(), scores), matrix)
    assert_close(solver(Sort(), scores), scores @ matrix)
    assert_close(solver(Ranks(), scores), matrix @ torch.arange(1.0, 6).double())


@pytest.mark.parametrize("network", ["odd-even", "bitonic"])
@pytest.mark.parametrize("n", [2, 3, 8, 11])
def test_networks_sort_every_row_of_zeros_and_ones(network, n):
    rows = torch.tensor(list(itertools.product([0.0, 1.0], repeat=n)))
    assert_close(SortingNetwork(1e-3, network, "logistic")(Sort(), rows), rows.sort().values)
