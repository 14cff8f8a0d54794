import torch
from torch.testing import assert_close

import diffopt
from diffopt import losses, solvers
from diffopt.problems import TopK


def test_masks_broadcast():
    scores, causal = torch.randn(2, 4, 4), torch.ones(4, 4, dtype=torch.bool).tril()
    loss = losses.SpearmanLoss(solvers.Projection())
    for call in (
        lambda mask: solvers.SoftTopK()(TopK(2), scores, mask),
        lambda mask: diffopt.rank(scores, 1, mask=mask),
        lambda mask: loss(scores, -scores, mask),
    ):
        assert_close(call(causal), call(causal.repeat(2, 1, 1)))
