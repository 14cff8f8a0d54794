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


def test_wrong_masks_and_transitions_are_named():
    for call in (lambda mask: Chain.answer(torch.zeros(2, 3), 2, mask), lambda mask: Chain.mask_of(mask, 2)):
        with pytest.raises(TypeError, match=r"mask must be a torch\.bool"):
            call(torch.ones(2, 3, dtype=torch.long))
    for shape in ((2, 4, 3, 3), (4, 3, 3)):
        with pytest.raises(ValueError, match="cannot differ between steps"):
            Chain.join(torch.zeros(2, 5, 3), torch.zeros(shape))


def test_half_precision_does_not_round_the_counts():
    assert Chain().solve(torch.ones(261, 1, dtype=torch.bfloat16))[-1].item() == 259


@pytest.mark.parametrize("scale", [1, 1e4])
def test_the_k_best_against_enumeration(scale):
    scores = scale * torch.randn(2, 4 + 3, 3).double()
    scores[:, 4, 1], steps = -torch.inf, torch.tensor([[True] * 4, [False, True, False, True]])
    found = Chain().best(scores, 12, Chain.mask_of(steps, 3))
    for row in range(2):
        answers = Chain.answer(torch.cartesian_prod(*[torch.arange(3)] * 4), 3, steps[row]).unique(dim=0).double()
        totals = torch.where(answers > 0, answers * scores[row], 0).sum((1, 2))
        expected = answers[totals.argsort(descending=True)][: min(12, int(totals.isfinite().sum()))]
        assert torch.equal(found[: len(expected), row], expected)
        assert not found[len(expected) :, row].any()
    assert len(expected) == 8
