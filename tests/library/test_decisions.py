"""Data for each instance, regret, pools of answers, and the losses for predicted costs."""

import io
import itertools
import math

import networkx as nx
import numpy as np
import pytest
import torch

import diffopt
from diffopt import losses, solvers
from diffopt.metrics import NormalisedRegret
from diffopt.problems import AnswerPool, GraphPath, Knapsack, Oracle, TopK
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


def test_endpoints_for_each_instance(monkeypatch):
    graph, costs = nx.grid_2d_graph(4, 5), torch.rand(6, 31, dtype=torch.float64)
    sources, targets = (torch.stack([torch.randint(4, (6,)), torch.randint(5, (6,))], 1) for _ in range(2))
    problem = GraphPath(graph, (0, 0), (3, 4))
    lengths = []
    for own, source, target in zip(costs.tolist(), sources.tolist(), targets.tolist(), strict=True):
        nx.set_edge_attributes(graph, dict(zip(graph.edges, own, strict=True)), "weight")
        lengths.append(nx.dijkstra_path_length(graph, tuple(source), tuple(target)))
    built = GraphPath(graph, [tuple(each) for each in sources.tolist()], targets.numpy())
    graph.clear()  # `given` does not read it again.
    for each in (built, problem.given(source=sources, target=targets)):
        assert (each.solve(costs) * costs).sum(1).tolist() == pytest.approx(lengths)
        check_problem(each, costs)


def test_bad_endpoints_are_named():
    problem = GraphPath(nx.DiGraph(["ab", "bc"]), "a", "c")
    with pytest.raises(ValueError, match="instance 1 missing or closed edges"):
        problem.given(source=["a", "c"], target="b").solve(torch.ones(2, 2))
    with pytest.raises(ValueError, match="target 'z' is not a node"):
        problem.given(target=["c", "z"])


PAIRS = torch.tensor([row for row in itertools.product([0.0, 1.0], repeat=5) if sum(row) == 2])
CHEAPEST_PAIR = Oracle(lambda costs: PAIRS[(costs.nan_to_num(posinf=1e9) @ PAIRS.T).argmin(1)], "min")


@pytest.mark.parametrize("problem", [TopK(2), CHEAPEST_PAIR], ids=["scores", "costs"])
def test_regret_and_losses_equal_their_formulas(problem):
    predicted, true = torch.randn(7, 5), torch.randn(7, 5)
    p, c = (-problem.sign * each @ PAIRS.T for each in (predicted, true))  # As costs, of every answer.
    at_best, chosen = (lambda values: values.gather(1, c.argmin(1, keepdim=True))[:, 0]), p.argmin(1, keepdim=True)
    regret = c.gather(1, chosen)[:, 0] - c.amin(1)
    torch.testing.assert_close(diffopt.regret(problem, predicted, true), regret)
    metric = NormalisedRegret(problem)
    for part in (slice(2), slice(2, None)):
        metric.update(predicted[part], true[part])
    torch.testing.assert_close(metric.compute(), regret.sum() / c.amin(1).abs().sum())

    pool = AnswerPool(problem, 1.0)
    pool.add(PAIRS)
    for loss, expected in (
        (losses.SPOPlusLoss(), at_best(2 * p - c) - (2 * p - c).amin(1)),
        (losses.RegretLoss(solvers.Blackbox()), regret),
        (losses.PerturbationGradientLoss(0.5), (p.amin(1) - (p - c / 2).amin(1)) * 2),
        (losses.PerturbationGradientLoss(0.5, central=True), (p + c / 2).amin(1) - (p - c / 2).amin(1)),
        (losses.ContrastiveLoss("mean", subtract_true=False), at_best(p) - p.mean(1)),
        (losses.ContrastiveLoss(), at_best(p - c) - (p - c).amin(1)),
        (losses.ListwiseLoss(2.0), -((-c / 2).softmax(1) * (-p / 2).log_softmax(1)).sum(1)),
    ):
        for optima in (None, problem.solve(true)):
            torch.testing.assert_close(loss(pool.problem, predicted, true, optima=optima), expected.mean())


def test_regret_with_masks_and_nan():
    true = torch.tensor([[1.0, math.nan, 3], [math.nan, 1, 2], [5, 5, 5]])
    mask = torch.tensor([[True, False, True], [True] * 3, [False] * 3])
    found = diffopt.regret(TopK(1), torch.tensor([3.0, 9, 1]).expand(3, 3), true, mask)
    torch.testing.assert_close(found, torch.tensor([2, math.nan, 0]), equal_nan=True)


@pytest.fixture
def counted():
    solved = []
    return Oracle(lambda scores: solved.append(len(scores)) or TopK(2).solve(scores)), solved


def test_known_optima_are_not_solved_again(counted):
    oracle, solved = counted
    true = torch.randn(4, 5)
    losses.SPOPlusLoss()(oracle, torch.randn(4, 5), true, optima=TopK(2).solve(true))
    assert solved == [4]


def test_a_pool_solves_its_share_and_survives_a_checkpoint(counted):
    oracle, solved = counted
    pool = AnswerPool(oracle, 0.1)
    pool.add(PAIRS[:1])
    for _ in range(25):
        assert (pool.problem.solve(torch.randn(7, 5)).sum(1) == 2).all()
    assert (sum(solved), 1 < len(pool) <= 10) == (17, True)

    torch.save(pool.state_dict(), stored := io.BytesIO())
    restored, scores = AnswerPool(oracle, 0.1), torch.randn(50, 5)
    restored.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    assert torch.equal(restored.problem.solve(scores), pool.problem.solve(scores))
    assert torch.equal(AnswerPool(oracle, 0.0).eval().problem.solve(scores), TopK(2).solve(scores))


def test_a_pool_never_lends_an_answer_that_might_not_fit():
    weights, pool = torch.tensor([3.0, 2, 2, 1, 4]), AnswerPool(Knapsack([3, 2, 2, 1, 4], 1), 0.3)
    for _ in range(10):
        capacity, mask = torch.randint(2, 9, (16,)), torch.rand(16, 5) > 0.1
        for solver in (solvers.Hard(), solvers.Perturbed(1.0, 3)):
            chosen = solver(pool.problem.given(capacity=capacity), torch.rand(16, 5), mask)
            assert (chosen @ weights <= capacity + 1e-6).all()


def test_a_ranking_loss_asks_for_a_pool():
    with pytest.raises(TypeError, match="AnswerPool"):
        losses.ListwiseLoss()(TopK(1), torch.randn(3), torch.randn(3))
