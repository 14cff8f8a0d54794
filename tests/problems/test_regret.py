import math

import torch

import diffopt
from diffopt.problems import TopK


def test_regret_with_masks_and_nan():
    true = torch.tensor([[1.0, math.nan, 3], [math.nan, 1, 2], [5, 5, 5]])
    mask = torch.tensor([[True, False, True], [True] * 3, [False] * 3])
    found = diffopt.regret(TopK(1), torch.tensor([3.0, 9, 1]).expand(3, 3), true, mask)
    torch.testing.assert_close(found, torch.tensor([2, math.nan, 0]), equal_nan=True)
