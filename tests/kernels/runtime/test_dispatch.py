import copy

import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt.kernels import GradientRule, Kernel
from diffopt.losses import FenchelYoungLoss
from diffopt.problems import Quantiles, Ranks, SortedTopK, TopK
from diffopt.solvers import EntropicOT, Perturbed, SoftTopK


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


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


def test_kernels_and_rules_of_one_name_stay_apart():
    def scaling(factor):
        kernel = Kernel("scale", allocate=lambda x: [torch.empty_like(x)], portable=lambda x: [factor * x])
        return GradientRule("scale", kernel, lambda arguments, outputs, upstream: [factor * upstream[0]])

    rules, ones = [scaling(2), scaling(3)], torch.ones(2, 1)
    for rule, factor in zip([*rules, copy.deepcopy(rules[0])], (2, 3, 2), strict=True):
        assert_close(torch.func.vmap(rule)(ones)[0], factor * ones)
        assert_close(torch.func.grad(lambda x, rule=rule: rule(x)[0].sum())(ones), factor * ones)
