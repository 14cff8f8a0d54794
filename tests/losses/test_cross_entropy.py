import pytest
import torch
from scipy import special

from diffopt import losses
from diffopt.problems import Argmax


def test_softmax_cross_entropy_weights_items_by_relevance():
    scores, relevance = torch.randn(6, dtype=torch.float64), torch.tensor([0, 2, 1, 0, 0, 1])
    expected = -special.log_softmax(scores.numpy()) @ relevance.numpy()
    assert losses.CrossEntropyLoss()(Argmax(), scores, relevance).item() == pytest.approx(expected)
