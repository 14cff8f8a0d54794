import pytest
import torch
from references import with_gradient
from torch.testing import assert_close

import diffopt
from diffopt.problems import Sort, TopK
from diffopt.solvers import LapSum, Perturbed


@pytest.mark.parametrize(
    ("solver", "problem"),
    [(LapSum(), Sort()), (LapSum(), TopK(9)), (Perturbed(0.5, 8), TopK(9)), (Perturbed(0.5, 8, "gumbel"), TopK(9))],
    ids=repr,
)
def test_compiled_loops_equal_their_torch_definitions(awkward_rows, solver, problem):
    scores = awkward_rows(40)[:10]
    mask = torch.rand(scores.shape) < torch.linspace(1, 0.1, 10)[:, None]
    compiled = with_gradient(lambda x: solver(problem, x, mask), scores)
    with diffopt.backend("torch"):
        assert_close(compiled, with_gradient(lambda x: solver(problem, x, mask), scores), rtol=1e-5, atol=1e-5)
