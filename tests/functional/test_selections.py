import pytest
import torch
from references import with_gradient
from torch.testing import assert_close

import diffopt
from diffopt.problems import SortedTopK
from diffopt.solvers import SoftTopK


@pytest.mark.parametrize("is_largest", [True, False])
@pytest.mark.parametrize("n", [20, 700])
def test_top_values_are_the_weights_times_the_scores(backend, n, is_largest):
    scores, sign = torch.randn(4, n, dtype=torch.float64), 1 if is_largest else -1
    mask = torch.arange(n) < torch.tensor([[n], [n // 2], [3], [0]])
    unpruned = SoftTopK().log_weights

    def by_weights(x):
        return (unpruned(SortedTopK(5), sign * x, mask).exp() * x[:, :, None]).sum(1)

    found = with_gradient(lambda x: diffopt.topk(x, 5, largest=is_largest, mask=mask), scores)
    assert_close(found, with_gradient(by_weights, scores))
