import torch
from references import pulled_back
from torch.testing import assert_close

from diffopt.problems import GridPath, TopK
from diffopt.solvers import Identity


def test_identity():
    costs, upstream = torch.rand(2, 4, 4)
    assert_close(pulled_back(Identity(), GridPath(), costs, upstream), -upstream)
    scores, upstream = torch.randn(2, 6)
    _, pull_back = torch.func.vjp(lambda x: torch.nn.functional.normalize(x - x.mean(), dim=0), scores)
    assert_close(pulled_back(Identity(center=True, normalize=True), TopK(2), scores, upstream), pull_back(upstream)[0])
