"""Top-k attention against torch's own attention."""

import pytest
import torch
from references import with_gradient
from torch import nn
from torch.testing import assert_close

import diffopt
from diffopt import TopKAttention
from diffopt.attention import topk_softmax
from diffopt.problems import TopK
from diffopt.solvers import EntropicOT, Hard, Perturbed, Projection, SoftTopK


@pytest.mark.parametrize("options", [{}, {"batch_first": True}, {"kdim": 5, "vdim": 5, "bias": False}], ids=str)
def test_with_every_key_it_is_multihead_attention(options):
    theirs, ours = nn.MultiheadAttention(8, 2, **options), TopKAttention(8, 2, k=1.0, **options)
    assert ours.load_state_dict(theirs.state_dict(), strict=False).missing_keys == ["solver._extra_state"]
    query, key = torch.randn(4, 4, 8), torch.randn(4, 4, options.get("kdim", 8))
    padding, causal = torch.arange(4) > torch.tensor([[3], [2], [1], [0]]), torch.ones(4, 4).triu(1).bool()
    for masks in ({}, {"key_padding_mask": padding, "attn_mask": causal}, {"attn_mask": torch.randn(8, 4, 4)}):
        assert_close(ours(query, key, key, **masks), theirs(query, key, key, **masks))
    assert_close(ours(query, key, key, is_causal=True), theirs(query, key, key, attn_mask=causal))
    assert_close(ours(query[0], key[0], key[0], padding[1]), theirs(query[0], key[0], key[0], padding[1]))


@pytest.mark.parametrize(("k", "expected"), [(2, [1, 2, 2, 2, 2, 2]), (0.4, [1, 1, 2, 2, 2, 3])])
def test_k_follows_each_rows_length(k, expected):
    words = torch.randn(6, 8)
    _, weights = TopKAttention(8, 1, k=k, solver=Hard())(words, words, words, is_causal=True)
    assert (weights > 0).sum(1).tolist() == expected


@pytest.mark.parametrize("solver", [SoftTopK(0.5), EntropicOT(0.1), Projection(), Perturbed()], ids=repr)
def test_weights_by_their_formula_and_empty_rows(solver):
    scores, mask = torch.randn(3, 7, requires_grad=True), torch.arange(7) < torch.tensor([[7], [4], [0]])
    torch.manual_seed(0)
    weights = topk_softmax(scores, 3, solver, mask)
    torch.manual_seed(0)
    assert_close(weights[:2], (scores + solver(TopK(3), scores, mask).log())[:2].softmax(1))
    assert not weights[2].any()
    assert torch.autograd.grad(weights.square().sum(), scores)[0].isfinite().all()


def test_a_transformer_layer_uses_it_at_inference_too():
    layer, words = nn.TransformerEncoderLayer(8, 2, dropout=0, batch_first=True), torch.randn(2, 6, 8)
    layer.self_attn = TopKAttention(8, 2, k=1, solver=Hard(), batch_first=True)
    in_training = layer(words)
    with torch.no_grad():
        assert_close(layer.eval()(words), in_training)


def test_topk_softmax_is_a_softmax_of_scores_plus_log_weights(backend):
    scores, mask = torch.randn(2, 3, 10, dtype=torch.float64), torch.arange(10) < torch.tensor([[10], [7], [5]])
    k = torch.tensor([3, 3, 2])

    def plainly(x):
        products = SoftTopK(1.0)(TopK(k), x, mask) * x.exp()
        return products / products.sum(-1, keepdim=True)

    assert_close(
        with_gradient(lambda x: topk_softmax(x, 0.3, SoftTopK(1.0), mask), scores), with_gradient(plainly, scores)
    )
    assert torch.autograd.gradgradcheck(lambda x: topk_softmax(x, 2, SoftTopK(1.0)), scores[0].requires_grad_())


def test_attention_swapped_into_a_built_encoder():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2)
    for layer in encoder.layers:
        layer.self_attn = diffopt.TopKAttention(8, 2, k=0.5, batch_first=True)
    words, is_padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    expected = encoder(words, src_key_padding_mask=is_padding)
    with torch.no_grad():
        assert_close(encoder.eval()(words, src_key_padding_mask=is_padding)[~is_padding], expected[~is_padding])
