"""Its answers are held against enumeration beside the marginals, in the tests of `Gibbs`."""

import pytest
import torch
from torch.testing import assert_close

from diffopt.losses import FenchelYoungLoss
from diffopt.problems import Chain, Segmentation
from diffopt.solvers import Gibbs


def test_with_segments_of_one_step_it_is_a_chain():
    scores, mask = torch.randn(2, 9, 3), Chain.mask_of(torch.arange(6) < torch.tensor([[6], [2]]), 3)
    assert_close(Gibbs()(Segmentation(1), scores, mask), Gibbs()(Chain(), scores, mask))


def test_a_target_is_made_from_lengths_and_labels_and_must_cover_the_steps():
    problem, labels = Segmentation(3), torch.tensor([1, 0, 0, 0, 0])
    target = problem.answer(torch.tensor([2, 0, 3, 0, 0]), labels, 2)
    segments, transitions = problem.split(target)
    assert segments.nonzero().tolist() == [[0, 1, 1], [2, 2, 0]]
    assert transitions.tolist() == [[0, 0], [1, 0]]
    assert FenchelYoungLoss(Gibbs())(problem, problem.join(50 * segments, 0 * transitions), target) < 1e-6
    with pytest.raises(ValueError, match="each real step must lie in one segment"):
        FenchelYoungLoss(Gibbs())(problem, target, problem.answer(torch.tensor([1, 0, 3, 0, 0]), labels, 2))
    with pytest.raises(ValueError, match="transitions must be those between"):
        FenchelYoungLoss(Gibbs())(problem, target, problem.join(segments, transitions.T))
