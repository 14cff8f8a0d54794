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

import diffopt
from diffopt import losses, solvers
from diffopt.problems import Argmax, Oracle, TopK
from diffopt.solvers import Blackbox, Perturbed
from diffopt.testing import check_problem, check_solver


def largest(scores, k):
    return np.argsort(np.argsort(-scores, kind="stable"), kind="stable") < k


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_each_row_gets_its_own_instances_data(workers):
    k, scores = torch.randint(5, (2, 3)), torch.randn(2, 3, 5)
    oracle = Oracle(largest, batched=False, arrays="numpy", workers=workers).given(k=k)
    assert torch.equal(oracle.solve(scores), TopK(k).solve(scores))
    for solver in (solvers.Perturbed(1.0, 9), solvers.SparseMAP(), solvers.IMLE(samples=3)):
        torch.testing.assert_close(solver(oracle, scores).sum(-1), k.float())
    with pytest.raises(ValueError, match=r"k has shape \(3,\); it must start with the batch shape, \(2, 3\)"):
        oracle.given(k=k[0]).solve(scores)


def test_a_given_oracle_keeps_the_contracts():
    oracle = Oracle(lambda scores, bars: scores > 0 * bars).given(bars=torch.rand(3, 4))
    check_problem(oracle, scores := torch.randn(3, 4))
    check_solver(solvers.Blackbox(), cases=[(oracle, scores)])


def test_a_floor_keeps_noise_from_the_function():
    seen = []
    oracle = Oracle(lambda costs: seen.append(costs.min()) or costs == costs.amin(1, keepdim=True), "min", floor=0)
    solvers.Perturbed(5.0)(oracle, torch.rand(2, 4))
    assert min(seen) == 0
    with pytest.raises(ValueError, match="instance 1 is below the floor"):
        oracle.solve(torch.tensor([[1.0, 2], [1, -2]]))


@pytest.mark.parametrize(
    ("function", "batched", "message"),
    [
        (lambda x: (x > 0, x.sum()), False, r"\(solution, objective\)"),
        (lambda x: (list(x > 0), 3.5), False, r"\(solution, objective\)"),
        (lambda x: (x > 0, x.sum(1)), True, r"\(solution, objective\)"),
        (lambda x: {"x": x}, False, "dict that is no array"),
        (lambda x: x[x > 0], False, "answers of the shapes"),
        (lambda x: x.argmax(1, keepdim=True), True, r"shape \(3,\) with shape \(1,\)"),
    ],
)
def test_a_wrong_return_value_is_explained(function, batched, message):
    oracle, scores = Oracle(function, batched=batched), torch.tensor([[1.0, -1, 2], [1, -1, -2]])
    for call in (
        lambda: solvers.Blackbox()(oracle, scores),
        lambda: losses.SPOPlusLoss()(oracle, scores, scores),
        lambda: losses.FenchelYoungLoss(solvers.Perturbed(0.01, 2))(oracle, scores, scores),
        lambda: diffopt.regret(oracle, scores, scores),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_function_may_reuse_its_output_array():
    kept, scores = np.zeros(4), torch.randn(5, 4)
    oracle = Oracle(lambda row: np.greater(row, 0, out=kept), batched=False, arrays="numpy")
    assert torch.equal(oracle.solve(scores), (scores > 0).float())


def test_a_function_that_raises_is_called_once():
    kinds = []
    with pytest.raises(AttributeError, match='pass arrays="numpy"'):
        Oracle(lambda scores: kinds.append(type(scores)) or (scores > 0).astype(float)).solve(torch.randn(2, 3))
    assert kinds == [torch.Tensor]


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
