"""Forward mode, broadcasting, indices and export."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import diffopt
from diffopt import losses, solvers
from diffopt.problems import ORDER_PROBLEMS, Quantiles, Ranks, SortedTopK, TopK
from diffopt.testing.cases import all_cases

SMOOTH = [
    pytest.param(solver, case, id=f"{type(solver).__name__}-{type(case.problem).__name__}")
    for solver in [
        kind(0.5)
        for kind in solvers.built_in_solvers()
        if kind not in (solvers.Hard, solvers.Identity, solvers.StraightThrough)
    ]
    for case in all_cases()
    if solver.supports(case.problem)
    and solver.traits(case.problem).deterministic
    and solver.traits(case.problem).true_gradient
]


@pytest.mark.parametrize(("solver", "case"), SMOOTH)
def test_forward_mode_agrees_with_reverse_mode(solver, case):
    scores, tangent = case.inputs(), case.inputs(seed=1)

    def solve(scores):
        return solver(case.problem, scores, case.padding)

    def loss(scores):
        return solve(scores).sin().sum()

    jacobian = torch.autograd.functional.jacobian(solve, scores)
    assert_close(torch.func.jacfwd(solve)(scores), jacobian)
    with forward_ad.dual_level():
        derivative = forward_ad.unpack_dual(solve(forward_ad.make_dual(scores, tangent))).tangent
    assert_close(derivative, torch.tensordot(jacobian, tangent, tangent.ndim))
    assert_close(torch.func.hessian(loss)(scores), torch.autograd.functional.hessian(loss, scores))


def test_forward_mode_through_a_loss_and_its_refusal_for_samples():
    scores, solver = torch.randn(5, dtype=torch.float64), solvers.SoftTopK(1.0)
    hessian = torch.func.hessian(lambda x: losses.FenchelYoungLoss(solver)(TopK(2), x, TopK(2).solve(-scores)))(scores)
    assert_close(hessian, torch.func.jacrev(lambda x: solver(TopK(2), x))(scores))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: solvers.Perturbed()(TopK(2), x), (scores,), (scores,))


def test_masks_broadcast():
    scores, causal = torch.randn(2, 4, 4), torch.ones(4, 4, dtype=torch.bool).tril()
    loss = losses.SpearmanLoss(solvers.Projection())
    for call in (
        lambda mask: solvers.SoftTopK()(TopK(2), scores, mask),
        lambda mask: diffopt.rank(scores, 1, mask=mask),
        lambda mask: loss(scores, -scores, mask),
    ):
        assert_close(call(causal), call(causal.repeat(2, 1, 1)))


@pytest.mark.parametrize("dim", [(0, 2), (-1, 1), None])
def test_quantiles_over_several_dimensions(dim):
    scores = torch.randn(3, 4, 5, dtype=torch.float64)
    for keepdim in (False, True):
        expected = torch.tensor(np.quantile(scores.numpy(), [0.2, 0.5], dim, keepdims=keepdim))
        assert_close(diffopt.quantile(scores, [0.2, 0.5], dim, keepdim, solver=solvers.Hard()), expected)


def test_indices():
    scores = torch.randn(4, 6, 3).round()
    for descending in (False, True):
        values, indices = diffopt.sort(scores, 1, descending, solver=solvers.Hard(), return_indices=True)
        assert_close((values, indices), tuple(scores.sort(dim=1, descending=descending, stable=True)))
        assert_close(diffopt.topk(scores, 2, 1, descending, return_indices=True).indices, indices[:, :2])


def test_attention_swapped_into_a_built_encoder():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2)
    for layer in encoder.layers:
        layer.self_attn = diffopt.TopKAttention(8, 2, k=0.5, batch_first=True)
    words, is_padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    expected = encoder(words, src_key_padding_mask=is_padding)
    with torch.no_grad():
        assert_close(encoder.eval()(words, src_key_padding_mask=is_padding)[~is_padding], expected[~is_padding])


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.noisy, self.hidden = solvers.Perturbed(), [solvers.IMLE(), solvers.Identity()]
        self.wrapped, self.attention = (
            solvers.StraightThrough(solvers.EntropicOT()),
            diffopt.TopKAttention(6, 1, k=0.5, batch_first=True),
        )

    def forward(self, scores, mask):
        problems = [case.problem for case in all_cases() if isinstance(case.problem, ORDER_PROBLEMS)]
        words = torch.stack([scores, -scores, scores.sin()], 1)
        return (
            *(self.noisy(problem, scores, mask) for problem in problems),
            *(solver(TopK(mask.sum(1) // 2), scores) for solver in self.hidden),
            self.wrapped(Ranks(), scores),
            diffopt.rank(scores, descending=True),
            *diffopt.topk(scores, 2, return_indices=True),
            self.attention(words, words, words)[0],
        )


def inputs(batch):
    return torch.randn(batch, 6).mul(2).round(), torch.rand(batch, 6) < 0.8


def test_an_exact_copy():
    model, (scores, mask) = Everything(), inputs(5)
    answers = diffopt.exact(model)(scores, mask)
    assert_close(answers[2], SortedTopK(3).solve(scores, mask))
    assert_close(answers[6], Quantiles([0.0, 0.3, 0.35, 0.9, 1.0]).solve(scores, mask))
    assert_close(
        answers[7:11], (*[TopK(mask.sum(1) // 2).solve(scores)] * 2, Ranks().solve(scores), Ranks().solve(-scores))
    )
    assert model.noisy.epsilon == 1
    assert not torch.equal(diffopt.rank(scores), Ranks().solve(scores))


@pytest.mark.slow
@pytest.mark.compiles
def test_it_exports_with_any_batch_and_runs_without_us():
    model, batch = diffopt.exact(Everything()).eval(), torch.export.Dim("batch")
    program = torch.export.export(model, inputs(3), dynamic_shapes=({0: batch}, {0: batch}))
    torch.export.save(program, "model.pt2")
    torch.save(later := inputs(40), "inputs.pt")
    script = """if True:
        import sys, torch
        torch.save(torch.export.load("model.pt2").module()(*torch.load("inputs.pt")), "answers.pt")
        assert "diffopt" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert_close(torch.load("answers.pt"), model(*later))

    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        pytest.skip("the second half needs ONNX")
    import onnxruntime

    torch.onnx.export(program, f="model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    answers = session.run(
        None, {name.name: tensor.numpy() for name, tensor in zip(session.get_inputs(), later, strict=True)}
    )
    assert_close(tuple(map(torch.from_numpy, answers)), model(*later))
