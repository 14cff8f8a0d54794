import io
import itertools

import pytest
import torch

from diffopt import solvers
from diffopt.problems import AnswerPool, GridPath, Knapsack, TopK

PAIRS = torch.tensor([row for row in itertools.product([0.0, 1.0], repeat=5) if sum(row) == 2])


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


def test_a_pool_refuses_what_is_no_answer_and_other_problems():
    pool = AnswerPool(Knapsack([3, 2, 2], 4))
    for wrong, cause in (([1, 1, 0], "fit the capacity"), ([0.5, 0.5, 0], "once or not at all")):
        with pytest.raises(ValueError, match=f"instance 1 .*{cause}"):
            pool.add(torch.tensor([[0.0, 1, 1], wrong]))
    pool.add(torch.ones(3), problem=pool.inner.given(capacity=7))
    assert len(pool) == 1
    for own, other in ((pool.inner, TopK(2)), (TopK(2), TopK(3)), (GridPath(4), GridPath(8))):
        with pytest.raises(ValueError, match="make another pool"):
            AnswerPool(own).around(other)
