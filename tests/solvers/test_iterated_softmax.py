import torch
from torch.testing import assert_close

from diffopt.problems import SortedTopK, TopK
from diffopt.solvers import IteratedSoftmax, SigmoidThreshold


def test_iterated_softmax_and_threshold_by_their_formulas():
    scores = adjusted = torch.randn(6, dtype=torch.float64)
    for weights in IteratedSoftmax(0.5)(SortedTopK(3), scores).T:
        assert_close(weights, (adjusted / 0.5).softmax(0))
        adjusted = adjusted + (1 - weights).log()
    threshold = scores.topk(3).values[1:].mean()
    assert_close(SigmoidThreshold(0.5)(TopK(2), scores), ((scores - threshold) / 0.5).sigmoid())
