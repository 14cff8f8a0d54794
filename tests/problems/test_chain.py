import pytest
import torch
from references import marked

from diffopt import losses
from diffopt.problems import Chain


def test_the_chains_converters():
    mask, tags = torch.tensor([[True, False, True, True], [False] * 4]), torch.tensor([[2, -100, 0, 0], [1, 1, 1, 1]])
    answer = Chain.answer(tags, 3, mask)
    assert torch.equal(answer[0].double(), marked((7, 3), [(0, 2), (2, 0), (3, 0), (6, 0), (4, 0)]))
    assert not answer[1].any()
    assert torch.equal(
        Chain().solve(Chain.join(Chain.split(answer)[0], torch.zeros(3, 3)), Chain.mask_of(mask, 3)), answer
    )
    with pytest.raises(ValueError, match="instance 0 is not from 0 to 2"):
        Chain.answer(tags, 3)


def test_the_margin_of_a_chain_counts_wrong_tags():
    target = Chain.answer(torch.tensor([0, 0, 0, 1, 0, 0]), 2)
    assert losses.MaxMarginLoss()(Chain(), torch.zeros_like(target), target) == 6
