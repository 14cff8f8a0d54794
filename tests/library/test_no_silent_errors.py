"""Inputs on which a plausible answer would be wrong."""

import itertools
import math
import warnings

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torch.testing import assert_close

import diffopt
from diffopt import losses, solvers
from diffopt.problems import Argmax, Assignment, GridPath, Oracle, Ranks, TopK
from diffopt.problems.layout import absent_value
from diffopt.testing.cases import all_cases

EXACT = [solvers.Hard(), solvers.Projection(0), solvers.Blackbox(), solvers.StraightThrough(solvers.NeuralSort())]
METRIC_LOSSES = [
    losses.SpearmanLoss(solvers.Perturbed()),
    losses.KendallLoss(solvers.SoftTopK()),
    losses.NDCGLoss(solvers.NeuralSort()),
    losses.PrecisionLoss(solvers.SoftTopK(), 1),
    losses.RecallLoss(solvers.SoftTopK(), 1),
    losses.TopKClassificationLoss(solvers.Projection()),
    losses.PermutationCrossEntropyLoss(solvers.SoftSort()),
    losses.LeastQuantileLoss(solvers.SoftSort()),
    losses.LeastTrimmedSquaresLoss(solvers.SoftTopK()),
]
STRUCTURED_LOSSES = [
    losses.FenchelYoungLoss(solvers.SoftTopK()),
    losses.FenchelYoungLoss(solvers.Perturbed()),
    losses.SquaredLoss(None),
    losses.HammingLoss(solvers.Blackbox()),
    losses.MaxMarginLoss(),
    losses.SPOPlusLoss(),
    losses.CrossEntropyLoss(),
    losses.BinaryCrossEntropyLoss(),
]
ALL_SOLVERS = [kind() for kind in solvers.built_in_solvers() if kind is not solvers.StraightThrough]


def name_of(value):
    return type(value).__name__


@pytest.mark.parametrize("solver", EXACT, ids=name_of)
def test_tied_scores_get_what_scipy_and_scikit_learn_give(solver):
    scores, relevance = torch.randint(3, (12, 7)).double(), torch.randint(4, (12, 7)).double()
    rows = list(zip(scores.numpy(), relevance.numpy(), strict=True))
    ndcg = 1 - losses.NDCGLoss(solver, 3, reduction="none")(scores, relevance)
    assert ndcg.tolist() == pytest.approx([metrics.ndcg_score([r], [s], k=3) for s, r in rows])
    spearman = 1 - losses.SpearmanLoss(solver, "none")(scores, relevance)
    assert spearman.tolist() == pytest.approx([stats.spearmanr(*row).statistic for row in rows])
    if solver.is_exact:
        kendall = 1 - losses.KendallLoss(solver, "none")(scores, relevance)
        assert kendall.tolist() == pytest.approx([stats.kendalltau(*row).statistic for row in rows])


@pytest.mark.parametrize("kind", [losses.PrecisionLoss, losses.RecallLoss, losses.TopKClassificationLoss])
def test_tied_scores_get_the_mean_over_their_orders(kind):
    scores, target = torch.tensor([1.0, 2, 1, 1, 9]), torch.tensor([0.0, 0, 1, 0, 0])
    mask, loss = torch.tensor([True] * 4 + [False]), kind(solvers.Hard(), 2)
    nudged = scores + torch.tensor(list(itertools.permutations(range(5)))) / 10
    assert_close(loss(scores, target, mask), loss(nudged, target.expand_as(nudged), mask))


def test_the_conventions_of_ndcg():
    scores, relevance = torch.tensor([[3.0, 2, 1]] * 2), torch.tensor([[0, 1, 2], [0, 0, 0]])
    letor = losses.NDCGLoss(solvers.Hard(), gain="exponential", reduction="none", discount="letor")
    assert letor(scores, relevance).tolist() == pytest.approx([1 - (1 + 3 / math.log2(3)) / 4, 1])
    first = losses.NDCGLoss(solvers.Hard())(scores[0], relevance[0])
    for convention, expected in (("zero", (first + 1) / 2), ("one", first / 2), ("skip", first)):
        assert_close(losses.NDCGLoss(solvers.Hard(), no_relevant=convention)(scores, relevance), expected)


@pytest.mark.parametrize("loss", METRIC_LOSSES, ids=name_of)
def test_a_column_of_predictions_warns(loss):
    with pytest.warns(RuntimeWarning, match=r"shape \(N,\)"):
        loss(torch.randn(5, 1), torch.ones(5, 1))


def test_a_column_warns_in_functions_and_structured_losses_too():
    for call in (diffopt.rank, lambda x: STRUCTURED_LOSSES[1](Ranks(), x, torch.ones_like(x))):
        with pytest.warns(RuntimeWarning, match="squeeze"):
            call(torch.randn(5, 1))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("loss", METRIC_LOSSES + STRUCTURED_LOSSES, ids=name_of)
def test_a_nan_target_spoils_its_own_row_unless_it_is_padding(loss):
    scores, target = torch.randn(3, 4, requires_grad=True), torch.eye(4)[:3]
    mask, first = torch.arange(4) < 3, [Argmax()] * isinstance(loss, losses.StructuredLoss)
    loss.reduction, spoiled = "none", target.clone()
    spoiled[1, 0] = spoiled[2, 3] = math.nan
    values = []
    for each in (target, spoiled):
        torch.manual_seed(0)
        values.append(loss(*first, scores, each, mask))
    assert values[1].isnan().tolist() == [False, True, False]
    assert_close(values[1][::2], values[0][::2])
    assert torch.autograd.grad(values[1].sum(), scores)[0].isnan().any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("loss", METRIC_LOSSES[2:5], ids=name_of)
def test_negative_relevance_is_refused(loss):
    with pytest.raises(ValueError, match="`mask`"):
        loss(torch.randn(3), torch.tensor([2, 0, -1]))
    assert loss(torch.randn(3), torch.tensor([2, 0, -1]), torch.tensor([True, True, False])).isfinite().all()


def awkward_scores():
    normal = torch.randn(100, dtype=torch.float64)
    return {
        "one outlier": torch.tensor([1.0, 2, 3, 4, 1000]),
        "among many": torch.cat([normal, torch.tensor([1e4])]),
        "padding": torch.cat([normal[:20], torch.full((40,), -1e9)]),
        "skew": (2 * torch.randn(1000)).exp(),
    }


def test_the_robust_squash_keeps_the_order_and_the_default_warns(backend):
    robust = solvers.EntropicOT(squash="robust")
    for name, scores in awkward_scores().items():
        with pytest.warns(RuntimeWarning, match="squash='robust'"):
            flattened = diffopt.rank(scores)
        exact = torch.tensor(stats.rankdata(scores))
        assert (diffopt.rank(scores, solver=robust) - exact).abs().mean() < (flattened - exact).abs().mean() / 4, name
    skewed, levels = (2 * torch.randn(5000, dtype=torch.float64)).exp(), torch.tensor([0.1, 0.5, 0.9]).double()
    sharp = solvers.EntropicOT(1e-3, squash="robust")
    assert_close(diffopt.quantile(skewed, levels, solver=sharp), skewed.quantile(levels), rtol=0.1, atol=0)
    assert (diffopt.quantile(skewed, levels, solver=robust) - skewed.quantile(levels)).abs()[0] < 0.06


@pytest.mark.parametrize("n", [2, 3, 5, 10, 30, 300])
def test_the_default_squash_is_quiet_on_ordinary_scores(n, backend):
    normal = torch.randn(6000 // n, n)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        for scores in (normal, normal.round(), normal.sigmoid(), normal.abs(), normal.relu(), (normal / 2).exp()):
            diffopt.median(scores)


@pytest.mark.parametrize("outlier", [30.0, 1e4, 1e12])
def test_robust_losses_stay_near_the_exact_ones(outlier):
    target = torch.cat([torch.randn(95), torch.full((5,), outlier)])
    robust = solvers.EntropicOT(squash="robust")
    recommended = [(losses.LeastQuantileLoss, robust), (losses.LeastTrimmedSquaresLoss, solvers.SoftTopK())]
    others = [(losses.LeastQuantileLoss, solvers.EntropicOT()), (losses.LeastTrimmedSquaresLoss, robust)]
    for kind, solver in recommended + others * (outlier > 100):
        soft, exact = (kind(each)(torch.zeros(100), target).item() for each in (solver, solvers.Hard()))
        assert soft == pytest.approx(exact, rel=0.1 if (kind, solver) in recommended else 0.5)


def test_spo_plus_on_grids_is_a_convex_bound_on_regret():
    problem, loss = GridPath(4), losses.SPOPlusLoss("none")
    true = 10 * torch.rand(300, 3, 3, dtype=torch.float64)
    true[::2, 1, 1] = math.inf
    first, second = (torch.rand_like(true) * scale for scale in (0.5, 8))
    values = [loss(problem, each, true) for each in (first, second, (first + second) / 2)]
    for predicted, value in zip((first, second), values, strict=False):
        paths = problem.solve(predicted, true.isfinite()) - problem.solve(true)
        assert (value >= (true.nan_to_num(posinf=0) * paths).sum((1, 2)) - 1e-9).all()
    assert (values[2] <= (values[0] + values[1]) / 2 + 1e-9).all()
    assert torch.autograd.gradcheck(lambda x: loss(problem, x, true[:4]), second[:4].requires_grad_())


@pytest.mark.parametrize("answer", [[0.0, 2, 3], [0.5, 0.5, 0], [-1.0, 1, 1]])
def test_hamming_on_answers_that_are_not_binary(answer):
    answer, loss = torch.tensor(answer), losses.HammingLoss(solvers.Blackbox())
    problem = Oracle(lambda scores: answer.expand_as(scores))
    for target in (answer, torch.ones(3), torch.zeros(3)):
        assert loss(problem, torch.ones(3), target) == (answer - target).abs().sum()


@pytest.mark.parametrize(("dtype", "n"), [(torch.bfloat16, 1000), (torch.float16, 70_000)])
def test_ranks_outgrow_half_precision(dtype, n):
    scores = torch.randn(n).to(dtype)
    assert Ranks().solve(scores).sort().values.tolist() == list(range(1, n + 1))
    assert_close(diffopt.rank(scores, solver=solvers.Projection()), solvers.Projection()(Ranks(), scores.float()))
    assert Ranks().solve(scores[:256]).dtype == dtype


def test_a_mask_that_leaves_no_full_matching():
    scores, mask = torch.randn(60, 4, 5, dtype=torch.float64), torch.rand(60, 4, 5) < 0.3
    exact = Assignment().solve(scores, mask)
    assert (exact.sum((1, 2)) < torch.minimum(mask.any(1).sum(1), mask.any(2).sum(1))).any()
    soft = solvers.GumbelSinkhorn(1.0)(Assignment(), scores, mask)
    assert max(soft.sum(1).max(), soft.sum(2).max()) < 1 + 1e-6
    assert_close(soft.sum((1, 2)), exact.sum((1, 2)))
    assert_close(solvers.GumbelSinkhorn(1e-4)(Assignment(), scores, mask), exact, atol=1e-4, rtol=0)
    one_column = torch.tensor([[True, False, False], [True, False, False], [True, True, True]])
    assert torch.autograd.gradcheck(
        lambda x: solvers.GumbelSinkhorn()(Assignment(), x, one_column), scores[0, :3, :3].requires_grad_()
    )


@pytest.mark.parametrize("solver", [solvers.Blackbox(1.0), solvers.IMLE(0.1, 2, step=1.0)], ids=name_of)
def test_the_step_ignores_the_loss_scale(solver):
    scores, upstream, gradients = torch.randn(8, 6, requires_grad=True), torch.randn(8, 6), []
    for solver.loss_scale in (1.0, 65536.0):
        torch.manual_seed(0)
        value = solver(TopK(2), scores)
        gradients.append(torch.autograd.grad(value, scores, solver.loss_scale * upstream)[0] / solver.loss_scale)
    assert gradients[0].any()
    assert_close(*gradients)


def test_sums_of_gamma_noise_add_up_to_a_gumbel():
    noise = diffopt.kernels.noise.sum_of_gamma(torch.zeros(4, 5), torch.arange(4), 5000, 5.0).sum(2)
    terms = np.arange(1, 11)  # Their sum is cut off, which shifts these moments a little from the Gumbel's.
    assert noise.mean().item() == pytest.approx((1 / terms).sum() - math.log(10), abs=0.03)
    assert noise.var().item() == pytest.approx((1 / terms**2).sum(), rel=0.05)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("solver", ALL_SOLVERS, ids=name_of)
def test_the_lowest_finite_number_as_unmasked_padding(solver, dtype):
    for case in all_cases():
        if solver.supports(case.problem) and absent_value(case.problem) < 0:
            scores = case.inputs(3).to(dtype).masked_fill(~case.padding, torch.finfo(dtype).min).requires_grad_()
            value = solver(case.problem, scores)
            (gradient,) = torch.autograd.grad(value, scores, torch.rand_like(value) / 10)
            assert value.isfinite().all(), case.problem
            assert gradient.isfinite().all() or dtype == torch.float16, case.problem
            if type(case.problem) is TopK:
                assert value[:, ~case.padding].abs().max() < 0.5


def test_infinity_through_an_exact_straight_through():
    assert solvers.StraightThrough(solvers.SoftTopK(0))(Argmax(), torch.tensor([1, math.inf])).tolist() == [0, 1]
