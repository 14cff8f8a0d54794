import importlib.util
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import diffopt
from diffopt import solvers
from diffopt.problems import ORDER_PROBLEMS, Quantiles, Ranks, SortedTopK, TopK
from diffopt.testing.cases import all_cases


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
