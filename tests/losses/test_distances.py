import pytest
import torch

from diffopt import losses, solvers
from diffopt.problems import Oracle


@pytest.mark.parametrize("answer", [[0.0, 2, 3], [0.5, 0.5, 0], [-1.0, 1, 1]])
def test_hamming_on_answers_that_are_not_binary(answer):
    answer, loss = torch.tensor(answer), losses.HammingLoss(solvers.Blackbox())
    problem = Oracle(lambda scores: answer.expand_as(scores))
    for target in (answer, torch.ones(3), torch.zeros(3)):
        assert loss(problem, torch.ones(3), target) == (answer - target).abs().sum()
