"""The values are held against enumeration beside the marginals, in the tests of `Gibbs`."""

import pytest
import torch
from torch.testing import assert_close

from diffopt.losses import FenchelYoungLoss, PartialAnswerLoss
from diffopt.problems import Chain
from diffopt.solvers import Gibbs, Hard


@pytest.mark.parametrize("solver", [Gibbs(), Hard()], ids=repr)
def test_it_runs_from_the_full_loss_to_nothing_as_tags_go_missing(solver):
    scores, tags = torch.randn(3, 5 + 4, 4), torch.randint(4, (3, 5))
    steps = torch.arange(5) < torch.tensor([[5], [2], [0]])
    mask, loss = Chain.mask_of(steps, 4), PartialAnswerLoss(solver, "none")
    whole = FenchelYoungLoss(solver, "none")(Chain(), scores, Chain.answer(tags, 4, steps), mask)
    values = [loss(Chain(), scores, Chain.allowed(tags.where(torch.arange(5) >= n, -1), 4), mask) for n in (0, 1, 5)]
    assert_close(values[0], whole)
    assert (values[1] <= whole + 1e-6).all()
    assert values[1][0] > 0
    assert not values[2].any()


def test_a_step_that_allows_no_tag_is_refused_and_not_skipped():
    with pytest.raises(ValueError, match="each real step must have one tag"):
        PartialAnswerLoss()(Chain(), torch.randn(5, 2), Chain.allowed(torch.tensor([0, 7, -1]), 2))
