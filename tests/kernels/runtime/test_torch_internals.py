import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt.kernels.runtime import torch_internals
from diffopt.solvers import Projection


def test_this_torch_has_every_private_name():
    assert torch_internals.MISSING == []


@pytest.mark.slow
def test_answers_are_the_same_if_torch_drops_its_private_names():
    program = """if True:
        import pkgutil, torch
        pkgutil.resolve_name = lambda name: getattr(torch, "gone")
        import diffopt
        from diffopt.kernels.runtime import torch_internals
        assert len(torch_internals.MISSING) == 8
        scores = torch.load("scores.pt")
        value = diffopt.topk_mask(scores, 2) + diffopt.rank(scores, solver=diffopt.solvers.Projection())
        nest = torch_internals.map_leaves(abs, {"a": [-1, (-2,)]})
        torch.save((value, torch.autograd.grad(value[0, 0], scores)[0], nest), "results.pt")
    """
    torch.save(scores := torch.randn(3, 5, requires_grad=True), "scores.pt")
    subprocess.run([sys.executable, "-c", program], check=True)
    value = diffopt.topk_mask(scores, 2) + diffopt.rank(scores, solver=Projection())
    assert_close(torch.load("results.pt"), (value, torch.autograd.grad(value[0, 0], scores)[0], {"a": [1, (2,)]}))
