import pytest
import torch
from references import distributions, places_among, with_gradient
from torch.testing import assert_close

import diffopt
from diffopt.beam.log_weights import logarithm_of_weights
from diffopt.problems import SortedTopK
from diffopt.solvers import SoftTopK


@pytest.mark.parametrize("is_largest", [True, False])
@pytest.mark.parametrize("n", [20, 700])
def test_top_values_are_the_weights_times_the_scores(backend, n, is_largest):
    scores, sign = torch.randn(4, n, dtype=torch.float64), 1 if is_largest else -1
    mask = torch.arange(n) < torch.tensor([[n], [n // 2], [3], [0]])

    def by_weights(x):
        return (logarithm_of_weights(SoftTopK(), SortedTopK(5), sign * x, mask).exp() * x[:, :, None]).sum(1)

    found = with_gradient(lambda x: diffopt.topk(x, 5, largest=is_largest, mask=mask, solver=SoftTopK()).values, scores)
    assert_close(found, with_gradient(by_weights, scores))


def test_top_values_have_the_scores_own_scale():
    values, indices = diffopt.topk(torch.tensor([[0.001, 0.002, 0.003, 0, -0.006]] * 2), 2)
    assert_close(values, torch.tensor([[0.003, 0.002]] * 2), atol=2e-5, rtol=0)
    assert indices.tolist() == [[2, 1]] * 2


@pytest.mark.parametrize("k", [1, 2, 5, 30])
def test_top_values_lie_within_k_places(k):
    x = distributions(100)
    for largest, sign in ((True, -1), (False, 1)):
        places = places_among(sign * diffopt.topk(x, k, largest=largest).values, sign * x)
        assert (places - torch.arange(k)).abs().max() <= k


def test_nan_shows_in_its_own_row():
    x = torch.randn(2, 50)
    x[0, 40] = torch.nan
    for largest in (False, True):
        assert diffopt.topk(x, 2, largest=largest).values.isnan().tolist() == [[True] * 2, [False] * 2]


@pytest.mark.parametrize("dim", [(0, 2), (-1, 1), None])
def test_a_mask_over_several_dimensions(dim):
    x = torch.randn(3, 4, 5)
    dims = dim or (0, 1, 2)
    exact = diffopt.topk_mask(x, 3, dim, solver=diffopt.solvers.Hard())
    assert (exact.sum(dims) == 3).all()
    assert (x.masked_fill(exact == 0, torch.inf).amin(dims) > x.masked_fill(exact == 1, -torch.inf).amax(dims)).all()
    assert_close(diffopt.topk_mask(x, 3, dim).sum(dims), exact.sum(dims))


def test_k_may_be_a_share_of_each_row():
    x, mask = torch.randn(3, 10), torch.arange(10) < torch.tensor([[10], [4], [0]])
    for solver in (None, SoftTopK(), diffopt.solvers.Hard(), diffopt.solvers.NeuralSort()):
        expected = diffopt.topk_mask(x, torch.tensor([3, 2, 0]), mask=mask, solver=solver)
        assert_close(diffopt.topk_mask(x, 0.3, mask=mask, solver=solver), expected)
        assert_close(diffopt.topk_mask(x.masked_fill(~mask, -torch.inf), 0.3, solver=solver), expected)
        assert_close(diffopt.topk(x, 0.25, solver=solver), diffopt.topk(x, 3, solver=solver))
    assert diffopt.nn.SelectItems(0.25)(x, x[..., None]).shape == (3, 3, 1)
    with pytest.raises(ValueError, match="as a share"):
        diffopt.topk_mask(x, 2.0)
