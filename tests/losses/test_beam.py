"""Losses through the beam, against enumeration of all sequences."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt.losses import BeamCostLoss, BeamLikelihoodLoss, BeamWeightLoss
from diffopt.solvers import SoftTopK, StraightThrough

TARGET = torch.tensor([[1, 0, 2], [0, 2, 2], [2, 2, 2]])


class Decoder(torch.nn.Module):
    """Its scores are not normalised."""

    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.out = torch.nn.Embedding(4, 5), torch.nn.GRUCell(5, 5), torch.nn.Linear(5, 3)

    def step(self, inputs, state):
        state = self.cell(inputs, state)
        return 4 * self.out(state) + 1, state

    def total(self, state, tokens):
        total, state = 0, state[None]
        for earlier, token in itertools.pairwise([3, *tokens]):
            scores, state = self.step(self.embed(torch.tensor([earlier])), state)
            total = total + scores[0, token]
        return total


def every_sequence(length, end):
    whole = itertools.product(range(3), repeat=3 if end else length)
    return sorted({tokens[: tokens.index(end) + 1] if end in tokens else tokens for tokens in whole})


def likelihood_by_hand(model, state, gold, beam, end, longest, length_penalty=0):
    def total(tokens):
        return model.total(state, tokens)

    def score(tokens):
        return total(tokens) * (len(gold) / len(tokens)) ** length_penalty

    loss, rivals, finished = 0, [], []
    for length in range(1, longest + 1):
        own = tuple(gold[:length]) if length <= len(gold) else None
        grown = [(*each, token) for each in ([own[:-1]] if own else []) + rivals for token in range(3)]
        loss = loss + (torch.stack([*map(total, grown)]).logsumexp(0) - total(own) if own else 0)
        others = sorted(set(grown) - {own}, key=total, reverse=True)
        finished += [each for each in others[:beam] if end in each or length == longest]
        finished = sorted(finished, key=score, reverse=True)[:beam]
        rivals = [each for each in others if end not in each][:beam]
        if length >= len(gold) and len(finished) == beam and score(rivals[0]) <= score(finished[-1]):
            break
    return loss if end is None else loss + torch.stack([*map(score, [gold, *finished])]).logsumexp(0) - total(gold)


@pytest.mark.parametrize("end", [None, 2])
@pytest.mark.parametrize("solver", [None, SoftTopK(1e-5)], ids=["hard", "nearly hard"])
def test_a_beam_that_prunes_nothing_is_exact(end, solver):
    model, states, lengths = Decoder(), torch.randn(3, 5), [3, 2, 1]
    mask = None if end else torch.arange(3) < torch.tensor(lengths)[:, None]
    likelihoods, costs, bests = [], [], []

    def cost(tokens, target, step):
        return (step + 1) * (tokens - target[:, step, None]).abs()

    for state, gold, length in zip(states, TARGET.tolist(), lengths, strict=True):
        every = every_sequence(length, end)
        totals = torch.stack([model.total(state, tokens) for tokens in every])
        likelihoods.append(likelihood_by_hand(model, state, gold[:length], 27, end, 3))
        padded = [(*tokens, 2, 2)[:3] if end else tokens for tokens in every]
        own = [sum((step + 1) * abs(token - gold[step]) for step, token in enumerate(tokens)) for tokens in padded]
        costs.append(totals.softmax(0) @ torch.tensor(own).float())
        bests.append(totals.max())
    search = {"beam": 27, "start": 3, "end": end}
    for loss, expected in ((BeamLikelihoodLoss(solver), likelihoods), (BeamCostLoss(solver, cost), costs)):
        values = loss(model, states, TARGET, mask, **search), sum(expected) / 3
        assert_close(*values, rtol=1e-4, atol=1e-4)
        assert_close(
            *(torch.autograd.grad(each, model.out.weight, retain_graph=True) for each in values), rtol=1e-3, atol=1e-4
        )
    found = diffopt.beam_search(model, states, max_length=3, lengths=None if end else torch.tensor(lengths), **search)
    assert_close(found.scores[:, 0], torch.stack(bests))


def test_the_likelihood_under_a_wide_beam_sums_that_of_each_prefix_among_all():
    model, states = Decoder(), torch.randn(1, 5)
    expected = sum(
        torch.stack([model.total(states[0], each) for each in every_sequence(length, None)]).logsumexp(0)
        - model.total(states[0], TARGET[0, :length].tolist())
        for length in (1, 2, 3)
    )
    assert_close(BeamLikelihoodLoss()(model, states, TARGET[:1], beam=8, start=3), expected)


@pytest.mark.parametrize(("end", "length_penalty"), [(None, 0), (2, 0), (2, 1)])
@pytest.mark.parametrize(
    "options", [{}, {"solver": SoftTopK(1e-6)}, {"solver": SoftTopK(1e-6), "shortlist": 2}], ids=str
)
def test_the_likelihood_under_a_narrow_beam(end, length_penalty, options):
    model, states, golds = Decoder().double(), torch.randn(3, 5).double(), [[1, 0, 0, 1, 2], [0, 1, 2], [2]]
    target = torch.tensor([[*gold, 2, 2, 2, 2][:5] for gold in golds])
    mask = torch.arange(5) < torch.tensor([5, 3, 1])[:, None]
    search = {
        "beam": 2,
        "start": 3,
        "end": end,
        "length_penalty": length_penalty,
        "shortlist": options.get("shortlist"),
    }
    ours = BeamLikelihoodLoss(options.get("solver"), "none")(model, states, target, mask, **search)
    expected = [likelihood_by_hand(model, *each, 2, end, 5, length_penalty) for each in zip(states, golds, strict=True)]
    assert_close(ours, torch.stack(expected))
    assert_close(*(torch.autograd.grad(each, model.out.weight) for each in (ours.sum(), sum(expected))))


@pytest.mark.parametrize("merge", ["mean", "logsumexp", "scores"])
@pytest.mark.parametrize("solver", [None, SoftTopK(0.5)], ids=["hard", "soft"])
def test_the_likelihood_stays_above_zero_however_long_it_is_trained(solver, merge):
    model, states, target = Decoder(), torch.randn(2, 5), torch.randint(3, (2, 6))
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.1), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append(BeamLikelihoodLoss(solver, "none")(model, states, target, beam=1, start=3, merge=merge))
        losses[-1].sum().backward()
        optimizer.step()
    assert torch.stack(losses).min() >= 0
    assert losses[-1].sum() < losses[0].sum() / 2


def test_a_target_that_cannot_be_taken_is_refused():
    loss, given = BeamLikelihoodLoss(), (Decoder(), torch.zeros(3, 5))
    with pytest.raises(ValueError, match=r"target\[1, 0\] is a token that is forbidden"):
        loss(*given, TARGET, beam=2, start=3, forbidden=[0])
    with pytest.raises(ValueError, match="target holds -100"):
        loss(*given, TARGET.masked_fill(TARGET == 0, -100), beam=2, start=3)


@pytest.mark.parametrize(
    ("loss", "merge"),
    [
        (BeamLikelihoodLoss(), "mean"),
        (BeamLikelihoodLoss(SoftTopK(0.3)), "logsumexp"),
        (BeamCostLoss(StraightThrough(SoftTopK(2.0))), "mean"),
        (BeamCostLoss(SoftTopK(2.0)), "logsumexp"),
        (BeamWeightLoss(SoftTopK(1.0)), "mean"),
    ],
)
def test_training_nears_the_targets(loss, merge):
    model, states, search = Decoder(), 2 * torch.eye(5)[:3], {"beam": 3, "start": 3, "end": 2}
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def mistakes():
        tokens = diffopt.beam_search(model, states, max_length=3, **search).tokens[:, 0]
        return (torch.nn.functional.pad(tokens, (0, 3 - tokens.shape[1]), value=2) != TARGET).sum()

    before = mistakes()
    for _ in range(80):
        optimizer.zero_grad()
        loss(model, states, TARGET, merge=merge, **search).backward()
        optimizer.step()
    # Only the likelihood pulls on a target that no beam comes near.
    assert mistakes() == 0 if isinstance(loss, BeamLikelihoodLoss) else mistakes() < before


def test_the_weight_loss_is_soft_by_default():
    model, states, search = Decoder(), torch.randn(3, 5, requires_grad=True), {"beam": 2, "start": 3, "end": 2}
    default, soft = (
        torch.autograd.grad(BeamWeightLoss(solver)(model, states, TARGET, **search), states)[0]
        for solver in (None, SoftTopK())
    )
    assert default.any()
    assert torch.equal(default, soft)


def test_a_mask_with_a_gap_is_refused():
    with pytest.raises(ValueError, match="real tokens first"):
        BeamCostLoss()(Decoder(), torch.zeros(3, 5), TARGET, TARGET != 0, beam=2, start=3)
