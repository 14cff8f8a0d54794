"""Users' functions as problems."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from diffopt.problems import Argmax, Oracle
from diffopt.solvers import Blackbox, Perturbed

ONE_HOT = {
    "torch": Oracle(lambda x: torch.nn.functional.one_hot(x.argmax(1), x.shape[1])),
    "torch, one at a time": Oracle(lambda x: x == x.max(), batched=False),
    "numpy": Oracle(lambda x: (x == x.max(axis=1, keepdims=True)).astype(int), arrays="numpy"),
    "numpy, one at a time": Oracle(lambda x: np.eye(len(x))[np.argsort(x)[::-1][0]], batched=False, arrays="numpy"),
    "a list": Oracle(lambda x: [each == max(x) for each in x], batched=False, arrays="numpy"),
    "in place": Oracle(lambda x: x.sub_(x.amax(1, keepdim=True)) == 0),
}


@pytest.mark.parametrize("oracle", ONE_HOT.values(), ids=ONE_HOT)
def test_every_kind_of_function(oracle):
    scores, mask = torch.randn(2, 3, 5), torch.arange(30).view(2, 3, 5) % 4 > 0
    original = scores.clone()
    answers = []
    for problem in (oracle, Argmax()):
        torch.manual_seed(0)
        answers.append(Perturbed(samples=4)(problem, scores, mask))
    assert_close(*answers)
    assert torch.equal(scores, original)


@pytest.mark.slow
def test_a_dead_worker_is_replaced():
    marker = Path("died").resolve()

    def positives(scores):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return scores > 0

    scores = torch.randn(11, 3)
    assert_close(Oracle(positives, arrays="numpy", workers=2).solve(scores), (scores > 0).float())
    assert marker.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_no_worker_outlives_a_killed_parent():
    program = """if True:
        import os, signal, torch
        from diffopt.problems import Oracle
        oracle = Oracle(lambda scores: 0 * scores + os.getpid(), workers=1)
        print(int(oracle.solve(torch.zeros(1, dtype=torch.float64))), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # The workers share the pipe, so this returns only once they have all ended.
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert run.returncode == -signal.SIGKILL
    worker = Path(f"/proc/{int(run.stdout)}/cmdline")
    assert not worker.exists() or worker.read_bytes() == b""


def test_the_backward_pass_outlives_the_oracle():
    scores = torch.tensor([1.0, -1.0], requires_grad=True)
    value = Blackbox(2.0)(Oracle(lambda x: x > 0), scores)
    gc.collect()
    value.sum().backward()
    assert scores.grad.tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: None, "returned None"), (lambda x: x[0], "batched=False"), (lambda x: 1 / 0, "zero")],
)
def test_a_faulty_function_is_named(function, message):
    with pytest.raises((ValueError, ZeroDivisionError), match=message):
        Perturbed()(Oracle(function), torch.randn(3))


def test_a_zero_below_the_floor_is_refused_but_nan_stays_in_its_row():
    cheapest = Oracle(lambda costs: costs == costs.amin(1, keepdim=True), "min", floor=1)
    with pytest.raises(ValueError, match="instance 1 is below the floor"):
        cheapest.solve(torch.tensor([[2.0, 3.0], [2.0, 0.0]]))
    assert cheapest.solve(torch.tensor([[2.0, 3.0], [2.0, torch.nan]])).isnan().tolist() == [[False] * 2, [True] * 2]
