import torch
from references import enumerated
from torch.testing import assert_close

from diffopt import losses
from diffopt.solvers import Hard


@enumerated
def test_margin_losses_against_enumeration(problem, vertices):
    scores, truth = (1 + torch.rand_like(vertices[0])).requires_grad_(), torch.rand_like(vertices[0])
    target = problem.solve(truth)

    def leads(scores):
        return problem.sign * ((vertices - target) * scores).flatten(1).sum(1)

    missed = (target * (1 - vertices)).flatten(1).sum(1)
    for loss, given, expected in (
        (losses.PerceptronLoss(), target, leads(scores).max()),
        (losses.FenchelYoungLoss(Hard()), target, leads(scores).max()),
        (losses.MaxMarginLoss(0.7), target, (leads(scores) + 0.7 * missed).max()),
        (losses.SPOPlusLoss(), truth, leads(2 * scores - truth).max()),
    ):
        actual = loss(problem, scores, given)
        assert_close((actual, *torch.autograd.grad(actual, scores)), (expected, *torch.autograd.grad(expected, scores)))
    assert losses.HammingLoss(Hard())(problem, scores, target) == (problem.solve(scores) != target).sum()
    assert losses.SPOPlusLoss()(problem, scores, truth) >= -leads(truth)[leads(scores).argmax()]
