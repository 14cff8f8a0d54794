"""Imports, compiling, other devices and stored state."""

import copy
import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt.kernels import GradientRule, Kernel
from diffopt.kernels.runtime import torch_internals
from diffopt.kernels.runtime.threads import run_together
from diffopt.losses import FenchelYoungLoss
from diffopt.problems import Quantiles, Ranks, SortedTopK, TopK
from diffopt.solvers import EntropicOT, Perturbed, Projection, SoftTopK, StraightThrough


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def test_the_library_loads_neither_lightning_nor_the_compiler():
    program = (
        "import sys, torch, diffopt, diffopt.testing;"
        "diffopt.topk_mask(torch.randn(5, requires_grad=True), 2)[0].backward();"
        "print([name for name in ('lightning', 'diffopt.tasks', 'torch._dynamo') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("solver", [SoftTopK(), EntropicOT(), Perturbed(samples=4)], ids=repr)
@pytest.mark.compiles
def test_annealing_and_new_sizes_do_not_exhaust_the_compiler(solver):
    function = compiled(lambda scores: solver(TopK(2), scores))
    for step in range(12):
        solver.epsilon, scores = 1 / (step + 1), torch.randn(2 + step, 5 + step)
        torch.manual_seed(step)
        actual = function(scores)
        torch.manual_seed(step)
        assert_close(actual, solver(TopK(2), scores))


@pytest.mark.compiles
def test_problems_solvers_and_losses_can_be_built_inside_a_compiled_function():
    def function(scores):
        loss = FenchelYoungLoss(SoftTopK(0.5))(TopK(2), scores, TopK(2).solve(-scores))
        return loss, diffopt.quantile(scores, [0.2, 0.5]), diffopt.topk_mask(scores, torch.tensor([1, 2, 3]))

    scores = torch.randn(3, 6, requires_grad=True)
    assert_close(compiled(function)(scores), function(scores))


@pytest.mark.compiles
def test_compiled_calls_warn_and_draw_fresh_noise():
    starved, noisy = EntropicOT(max_iterations=1), Perturbed()
    with pytest.warns(diffopt.ConvergenceWarning):
        compiled(lambda scores: starved(Ranks(), scores))(torch.randn(2, 30))
    first, second = compiled(lambda x: (noisy(TopK(2), x), noisy(TopK(2), x)))(torch.randn(4, 9, requires_grad=True))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("solver", [EntropicOT(), Perturbed(samples=4)], ids=repr)
@pytest.mark.parametrize("problem", [TopK(2), SortedTopK(2), Ranks(), Quantiles(0.5)], ids=repr)
def test_tensors_stay_on_their_device(solver, problem):
    scores = torch.empty(3, 5, device="meta", requires_grad=True)
    solver(problem, scores).sum().backward()
    assert scores.grad.is_meta


def test_threads_give_the_same_before_and_after_a_fork():
    scores = torch.randn(9, 1000)
    expected = Projection()(Ranks(), scores)
    torch.set_num_threads(3)
    assert torch.equal(Projection()(Ranks(), scores), expected)
    with pytest.raises(ZeroDivisionError):
        run_together([lambda: None, lambda: 1 / 0])

    def child():  # It keeps three threads, as the tensors are too small for torch itself to use them.
        assert np.array_equal(Projection()(Ranks(), scores), expected)
        assert threading.active_count() > 1

    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_a_forked_child_can_be_the_first_to_import_the_library():
    program = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        torch.randn(2**22).exp().sum()
        if os.fork() == 0:
            signal.alarm(60)
            import diffopt
            from diffopt.kernels.runtime.threads import run_together
            done = []
            run_together([lambda: done.append(1), lambda: done.append(2)])
            os._exit(sum(done))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3\n"


def test_this_torch_has_every_private_name():
    assert torch_internals.MISSING == []


@pytest.mark.slow
def test_answers_are_the_same_if_torch_drops_its_private_names():
    program = """if True:
        import pkgutil, torch
        pkgutil.resolve_name = lambda name: getattr(torch, "gone")
        import diffopt
        from diffopt.kernels.runtime import torch_internals
        assert len(torch_internals.MISSING) == 7
        scores = torch.load("scores.pt")
        value = diffopt.topk_mask(scores, 2) + diffopt.rank(scores, solver=diffopt.solvers.Projection())
        nest = torch_internals.map_leaves(abs, {"a": [-1, (-2,)]})
        torch.save((value, torch.autograd.grad(value[0, 0], scores)[0], nest), "results.pt")
    """
    torch.save(scores := torch.randn(3, 5, requires_grad=True), "scores.pt")
    subprocess.run([sys.executable, "-c", program], check=True)
    value = diffopt.topk_mask(scores, 2) + diffopt.rank(scores, solver=Projection())
    assert_close(torch.load("results.pt"), (value, torch.autograd.grad(value[0, 0], scores)[0], {"a": [1, (2,)]}))


def test_kernels_and_rules_of_one_name_stay_apart():
    def scaling(factor):
        kernel = Kernel("scale", allocate=lambda x: [torch.empty_like(x)], portable=lambda x: [factor * x])
        return GradientRule("scale", kernel, lambda arguments, outputs, upstream: [factor * upstream[0]])

    rules, ones = [scaling(2), scaling(3)], torch.ones(2, 1)
    for rule, factor in zip([*rules, copy.deepcopy(rules[0])], (2, 3, 2), strict=True):
        assert_close(torch.func.vmap(rule)(ones)[0], factor * ones)
        assert_close(torch.func.grad(lambda x, rule=rule: rule(x)[0].sum())(ones), factor * ones)


def test_batched_upstream_gradients():
    scores = torch.randn(5, dtype=torch.float64)
    for solver in (SoftTopK(1), EntropicOT(0.1)):

        def function(x, solver=solver):
            return solver(TopK(2), x)

        jacobian = torch.autograd.functional.jacobian
        assert_close(jacobian(function, scores, vectorize=True), jacobian(function, scores))


def test_epsilon_survives_a_half_precision_checkpoint():
    solver, restored = StraightThrough(SoftTopK(1.0)).half(), StraightThrough(SoftTopK(1.0))
    solver.epsilon = 1e-8
    restored.load_state_dict(solver.state_dict())
    assert restored.epsilon == restored.inner.epsilon == 1e-8
    with pytest.raises(ValueError, match="newer diffopt"):
        SoftTopK().load_state_dict({"_extra_state": torch.tensor([99.0, 1.0])})


@pytest.mark.slow
def test_compiling_is_announced_once_and_loading_from_the_cache_is_not(tmp_path):
    program = "import torch, diffopt; diffopt.problems.TopK(1).solve(torch.rand(3))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for notices in (1, 0):
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)
        assert done.stderr.count(b"is compiling") == notices
