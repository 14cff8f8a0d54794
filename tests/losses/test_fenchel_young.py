"""The Fenchel-Young loss has its true value, and the gradient y - target."""

import math

import pytest
import torch
from torch.testing import assert_close

from diffopt import solvers
from diffopt.losses import FenchelYoungLoss, SquaredLoss
from diffopt.problems import Argmax, LinearProblem, Oracle, Permutation, Quantiles, Ranks, Sort, TopK

DETERMINISTIC = [
    (solvers.Perturbed(0.7), Ranks()),
    (solvers.Perturbed(0.7, noise="gumbel"), Ranks()),
    (solvers.Perturbed(0.7, noise="gumbel"), Argmax()),
    (solvers.SoftTopK(0.7), TopK(2)),
    (solvers.Hard(), Ranks()),
]


@pytest.mark.parametrize(("solver", "problem"), DETERMINISTIC, ids=repr)
def test_the_gradient_is_the_derivative_of_the_value(solver, problem):
    scores, mask = torch.randn(3, 5, dtype=torch.float64, requires_grad=True), torch.arange(15).view(3, 5) % 7 != 1
    target, loss = problem.solve(torch.randn_like(scores), mask), FenchelYoungLoss(solver, "none")
    assert torch.autograd.gradcheck(lambda x: loss(problem, x, target, mask), scores)
    assert torch.autograd.gradgradcheck(lambda x: loss(problem, x, target, mask), scores)
    (gradient,) = torch.autograd.grad(loss(problem, scores, target, mask).sum(), scores)
    assert_close(gradient, solver(problem, scores, mask) - target)


@pytest.mark.filterwarnings("error:A target beats")
@pytest.mark.parametrize(("solver", "problem"), [*DETERMINISTIC, (solvers.Perturbed(0.7, 1), TopK(2))], ids=repr)
def test_never_negative_and_zero_with_a_wide_margin(solver, problem):
    scores, loss = torch.randn(200, 5), FenchelYoungLoss(solver, "none")
    # The loss cuts a negative value off at zero, so only a strict bound can fail: smoothing always costs something.
    at_the_answer = loss(problem, scores / 10, problem.solve(scores))
    if solver.is_exact:
        assert (at_the_answer == 0).all()
    else:
        assert (at_the_answer > 0).float().mean() >= (1 if solver.traits(problem).deterministic else 0.7)
    assert loss(problem, scores, problem.solve(-scores)).min() > 0
    assert loss(problem, 100 * Ranks().solve(scores), problem.solve(scores)).max() < 1e-3


@pytest.mark.parametrize(("noise", "problem"), [("normal", Ranks()), ("gumbel", Ranks()), ("gumbel", Argmax())])
def test_the_sampled_value_is_unbiased(noise, problem):
    scores = torch.randn(5, dtype=torch.float64)
    target = problem.solve(torch.randn_like(scores))
    closed = FenchelYoungLoss(solvers.Perturbed(0.7, noise=noise))(problem, scores, target)
    sampled = FenchelYoungLoss(solvers.Perturbed(0.7, 2, noise, "plain"), "none")
    draws = sampled(problem, scores.expand(20_000, 5), target.expand(20_000, 5))
    assert (draws.mean() - closed).abs() < 4 * draws.std() / math.sqrt(20_000)


def test_gumbel_argmax_is_cross_entropy():
    scores, labels = torch.randn(8, 5), torch.randint(5, (8,))
    loss = FenchelYoungLoss(solvers.Perturbed(1, noise="gumbel"))(Argmax(), scores, torch.eye(5)[labels])
    assert_close(loss, torch.nn.functional.cross_entropy(scores, labels))


def test_costs_negate_the_gradient():
    cheapest = Oracle(lambda costs: costs == costs.amin(1, keepdim=True), "min")
    costs = torch.tensor([0.0, 50.0], requires_grad=True)
    loss = FenchelYoungLoss(solvers.Perturbed(0.01))(cheapest, costs, torch.tensor([0.0, 1.0]))
    loss.backward()
    assert loss.item() == pytest.approx(50, abs=0.01)
    assert costs.grad.tolist() == [-1, 1]


@pytest.mark.parametrize("kind", [FenchelYoungLoss, SquaredLoss])
def test_padding_and_nan(kind):
    scores, solver = torch.randn(3, 4), solvers.Perturbed()
    mask = torch.tensor([[True, True, True, False], [False] * 4, [True] * 4])
    target = Ranks().solve(-scores, mask).masked_fill(~mask, math.nan)
    losses = kind(solver, "none")(Ranks(), scores, target, mask)
    assert_close(losses[0], kind(solver)(Ranks(), scores[0, :3], target[0, :3]))
    assert losses[1] == 0
    assert_close(kind(solver)(Ranks(), scores, target, mask), losses.sum() / 2)
    scores[2, 0] = math.nan
    assert kind(solver, "none")(Ranks(), scores, target, mask).isnan().tolist() == [False, False, True]


def test_mistakes_are_named():
    scores, loss = torch.tensor([5.0, 6.0, 9.0]), FenchelYoungLoss(solvers.Perturbed(0.1))
    with pytest.raises(TypeError, match="inner product"):
        loss(Sort(), scores, scores)
    with pytest.raises(TypeError, match="inner product"):
        loss(Permutation(), scores, torch.eye(3))
    with pytest.raises(TypeError, match="no Fenchel-Young loss"):
        FenchelYoungLoss(solvers.EntropicOT())(Ranks(), scores, Ranks().solve(scores))
    with pytest.raises(ValueError, match="shape"):
        loss(Ranks(), scores, scores[:2])
    with pytest.raises(ValueError, match="shape"):
        SquaredLoss(solvers.Hard())(Quantiles(0.5), scores, scores)


def test_without_conditions_a_target_that_beats_the_best_answer_shows():
    class Best(LinearProblem):
        def exact(self, scores, mask):
            return Argmax().exact(scores, mask)

    scores, loss = torch.tensor([5.0, 6.0, 9.0]), FenchelYoungLoss(solvers.Perturbed(0.1))
    with pytest.raises(ValueError, match="instance 0 beats the best answer"):
        loss(Best(), scores, torch.ones(3))
    with pytest.warns(RuntimeWarning, match="the oracle is not exact"):
        loss(Oracle(Argmax().solve), scores, torch.ones(3))


class LogSumExp(solvers.DifferentiableSolver):
    problems = (Argmax,)

    def relax(self, problem, scores, mask):
        return solvers.Solution(scores.masked_fill(~mask, -math.inf).softmax(1))

    def conjugate(self, problem, scores, mask):
        return scores.masked_fill(~mask, -math.inf).logsumexp(1), self.relax(problem, scores, mask).value


def test_a_users_solver_needs_only_its_conjugate():
    scores, labels = torch.randn(8, 5, requires_grad=True), torch.randint(5, (8,))
    ours = FenchelYoungLoss(LogSumExp())(Argmax(), scores, torch.eye(5)[labels])
    theirs = torch.nn.functional.cross_entropy(scores, labels)
    assert_close((ours, *torch.autograd.grad(ours, scores)), (theirs, *torch.autograd.grad(theirs, scores)))


@pytest.mark.parametrize("solver", [solvers.SoftTopK(), solvers.Perturbed(), solvers.Gibbs()], ids=repr)
def test_the_input_is_cleaned_once(solver):
    class Counting(TopK):
        def checked(self, scores, mask, batch_shape):
            looks.append(batch_shape)
            return scores

    looks = []
    FenchelYoungLoss(solver)(Counting(1), torch.randn(2, 3), torch.eye(3)[:2])
    assert looks == [(2,)]
