import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt import beam_search
from diffopt.problems import SortedTopK
from diffopt.solvers import EntropicOT, Hard, IteratedSoftmax, NeuralSort, SoftTopK

START, END = 0, 1


class Tiny:
    """A recurrent model with a nested state: a changing tensor, a count, and a constant that holds -inf."""

    def __init__(self, vocabulary=5, features=4):
        self.table = torch.randn(vocabulary, features, dtype=torch.float64, requires_grad=True)
        self.output = 2 * torch.randn(features, vocabulary, dtype=torch.float64)

    def first_state(self, batch):
        bias = torch.zeros(batch, len(self.table)).index_fill(1, torch.tensor(START), -math.inf)
        return {"hidden": (torch.randn(batch, self.table.shape[1]).double(), torch.zeros(batch).long()), "bias": [bias]}

    def embed(self, tokens):
        return self.table[tokens]

    def step(self, inputs, state):
        hidden, count = state["hidden"]
        hidden = (hidden.roll(1, 1) + inputs + count[:, None] / 3).tanh()
        return (hidden @ self.output + state["bias"][0]).log_softmax(1), state | {"hidden": (hidden, count + 1)}

    def log_probability(self, state, tokens):
        total = 0
        for fed, token in zip((START, *tokens), tokens, strict=False):
            log_probabilities, state = self.step(self.embed(torch.tensor([fed])), state)
            total = total + log_probabilities[:, token]
        return total


def search(model, state, **options):
    return beam_search(model, state, **{"beam": 3, "start": START, "end": END, "max_length": 5} | options)


@pytest.mark.parametrize("length_penalty", [0, 1])
@pytest.mark.parametrize("solver", [None, SoftTopK(1e-9)], ids=["hard", "nearly hard"])
def test_a_wide_beam_is_exhaustive(length_penalty, solver):
    model = Tiny()
    state = model.first_state(3)
    sentences = [(*words, END) for n in range(3) for words in itertools.product((2, 3), repeat=n)]
    sentences += itertools.product((2, 3), repeat=3)
    scores = torch.stack([model.log_probability(state, each) / len(each) ** length_penalty for each in sentences], 1)
    beams = search(model, state, beam=17, max_length=3, forbidden=[4], length_penalty=length_penalty, solver=solver)
    expected, order = scores.sort(descending=True)
    assert_close(beams.scores[:, :15], expected)
    assert (beams.scores[:, 15:] == -math.inf).all()
    for tokens, lengths, ranking in zip(beams.tokens.tolist(), beams.lengths.tolist(), order.tolist(), strict=True):
        assert [tuple(each[:length]) for each, length in zip(tokens[:15], lengths, strict=False)] == [
            sentences[i] for i in ranking
        ]


def test_a_narrow_beam_against_a_plain_loop():
    model = Tiny(7)
    state, beams, finished = model.first_state(1), [()], []

    def ranked(hypotheses):
        return sorted(hypotheses, key=lambda each: -model.log_probability(state, each).item())

    for length in range(1, 6):
        grown = ranked((*each, token) for each in beams for token in range(1, 7))
        finished += [each for each in grown[:3] if END in each or length == 5]
        beams = [each for each in grown if END not in each][:3]
    for options in ({}, {"solver": SoftTopK(1e-9), "shortlist": 3}):
        found = search(model, state, **options)
        hypotheses = [tuple(row[:n].tolist()) for row, n in zip(found.tokens[0], found.lengths[0], strict=True)]
        assert hypotheses == ranked(finished)[:3]


@pytest.mark.parametrize("merge", ["mean", "logsumexp", "scores", "exact"])
def test_inputs_that_are_not_floating_point_follow_the_exact_choice(merge):
    class Permuting:
        """Each token may be taken once."""

        def embed(self, tokens):
            return torch.eye(5)[tokens], tokens

        def step(self, inputs, used):
            used = used.scatter(1, inputs[1][:, None], True)
            return (inputs[0] @ pairs).masked_fill(used, -math.inf), used

    pairs, used = torch.randn(5, 5), torch.zeros(2, 5, dtype=torch.bool)
    found = beam_search(Permuting(), used, beam=3, start=0, max_length=4, solver=SoftTopK(1.0), merge=merge)
    assert (found.tokens.sort().values == torch.arange(1, 5)).all()


def test_merging_scores_alone_reaches_pruned_candidates_and_mixes_no_state():
    class Spy(Tiny):
        def step(self, inputs, state):
            assert (inputs[:, None] == self.table).all(2).any(1).all()
            scores, state = super().step(inputs, state)
            return scores + bonus, state

    model, bonus = Spy(12), torch.zeros(12, requires_grad=True)
    found = search(model, model.first_state(1), beam=1, end=None, max_length=2, solver=SoftTopK(2.0), merge="scores")
    assert torch.autograd.grad(found.scores.sum(), bonus)[0][1:].all()


def test_an_input_without_steps_has_one_empty_hypothesis():
    model = Tiny()
    found = search(model, model.first_state(2), lengths=torch.tensor([0, 2]))
    assert found.scores[0].tolist() == [0, -math.inf, -math.inf]
    assert found.lengths.amax(1).tolist() == [0, 2]


@pytest.mark.parametrize("kind", [SoftTopK, IteratedSoftmax, EntropicOT, NeuralSort])
def test_the_soft_beam_tends_to_the_hard_one(kind):
    model = Tiny(7)
    state = model.first_state(4)
    hard = search(model, state)
    soft = [search(model, state, solver=kind(epsilon)) for epsilon in (0.5, 1e-2, 1e-7)]
    errors = [(each.scores - hard.scores).abs().mean() for each in soft]
    assert errors[0] > errors[1] >= errors[2]
    assert_close(soft[2][:3], hard[:3])


def test_gradient_reaches_words_that_were_not_picked():
    model = Tiny(12)
    state = model.first_state(1)
    reached = []
    for solver in (Hard(), SoftTopK(2.0)):
        beams = search(model, state, beam=2, max_length=2, solver=solver)
        reached.append(torch.autograd.grad(beams.scores.sum(), model.table)[0].any(1).sum())
    assert reached[0] <= 3
    assert reached[1] == 12


@pytest.mark.parametrize("kind", [SoftTopK, IteratedSoftmax])
def test_target_log_weights_survive_underflow_and_a_shortlist(kind):
    model, target = Tiny(30), torch.tensor([[7, 8, 9, END], [5, END, END, END]])
    state, results = model.first_state(2), []
    for shortlist in (None, 12):
        log_weights = search(model, state, solver=kind(1e-3), target=target, shortlist=shortlist).target_log_weights[
            :, 0
        ]
        results.append((log_weights, *torch.autograd.grad(log_weights[log_weights.isfinite()].sum(), model.table)))
    assert_close(*results)
    assert -math.inf < results[0][0][0, 0] < -800
    assert results[0][1].isfinite().all()
    assert results[0][1].any()

    own = search(model, state).tokens[:, 0]
    assert search(model, state, solver=kind(1e-4), target=own).target_log_weights[:, 0].abs().max() < 1e-6


@pytest.mark.parametrize("epsilon", [0.05, 1e-3])
def test_a_large_vocabulary_converges_in_bounded_memory(epsilon):
    model, sizes = Tiny(30_000), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()) or saved, lambda s: s):
        beams = search(
            model, model.first_state(1), beam=5, max_length=2, solver=SoftTopK(epsilon), target=torch.tensor([[5, 6]])
        )
    assert max(sizes) <= 5 * 11 * 30_000  # Five beams, and ten places beside the one for the pruned candidates.
    assert beams.scores.isfinite().all()
    assert SoftTopK(epsilon).solve(SortedTopK(5), torch.randn(4, 150_000)).converged.all()


def test_mistakes_are_named():
    model = Tiny()
    with pytest.raises(ValueError, match="first dimension"):
        search(model, (torch.zeros(2, 3), torch.zeros(3, 2)))
    with pytest.raises(ValueError, match="end token 9"):
        search(model, model.first_state(1), end=9)


class Cache:
    def __init__(self, history):
        self.history = history


class Remembering:
    """Each token's probability depends on all earlier ones. They are kept in a cache, or as a plain tensor."""

    def __init__(self):
        self.table = torch.randn(5, 5, generator=torch.Generator().manual_seed(0))

    def embed(self, tokens):
        return self.table[tokens]

    def step(self, inputs, state):
        history = 1.7 * getattr(state[1], "history", state[1]).roll(1, 1) + inputs
        return history.sin().mul(3).log_softmax(1), (
            state[0],
            Cache(history) if isinstance(state[1], Cache) else history,
        )


def test_a_cache_is_reordered_or_refused(monkeypatch):
    model, first, search = Remembering(), torch.randn(3, 5), {"beam": 3, "start": 0, "end": 4, "max_length": 6}
    expected = diffopt.beam_search(model, (first, first), **search).tokens
    with pytest.raises(TypeError, match="reorder"):
        diffopt.beam_search(model, (first, Cache(first)), **search)

    monkeypatch.setattr(Cache, "reorder_cache", lambda self, rows: vars(self).update(history=self.history[rows]), False)
    assert torch.equal(diffopt.beam_search(model, (first, cache := Cache(first)), **search).tokens, expected)
    assert cache.history is first
    monkeypatch.undo()
    model.reorder = lambda cache, rows: Cache(cache.history[rows])
    assert torch.equal(diffopt.beam_search(model, (first, Cache(first)), **search).tokens, expected)


def test_a_prompt_is_fed_before_the_search():
    model, first, search = Remembering(), torch.randn(2, 5), {"beam": 3, "end": 4, "max_length": 4}
    state = (first, first)
    for tokens in ([0, 0], [1, 3]):
        _, state = model.step(model.embed(torch.tensor(tokens)), state)
    expected = diffopt.beam_search(model, state, start=2, **search)
    prompt = torch.tensor([[0, 1, 2], [0, 3, 2]])
    for given in ({"prompt": prompt}, {"start": 0, "prompt": prompt[:, 1:]}):
        torch.testing.assert_close(diffopt.beam_search(model, (first, first), **given, **search)[:3], expected[:3])
