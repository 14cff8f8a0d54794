import pytest
import torch
from torch.testing import assert_close

from diffopt.beam.log_weights import logarithm_of_weights
from diffopt.problems import SortedTopK
from diffopt.solvers import IteratedSoftmax, NeuralSort, SoftTopK


@pytest.mark.parametrize("solver", [SoftTopK(0.5), IteratedSoftmax(), NeuralSort()], ids=repr)
def test_log_weights_are_the_logarithm(solver):
    scores, mask = torch.randn(3, 6, dtype=torch.float64), torch.arange(6) < torch.tensor([[6], [2], [0]])
    assert_close(logarithm_of_weights(solver, SortedTopK(3), scores, mask).exp(), solver(SortedTopK(3), scores, mask))
