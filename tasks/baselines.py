"""Ordinary losses that use no solver, to compare with."""

import math

from torch import Tensor

from diffopt.losses import StructuredLoss
from diffopt.problems.rows import Rows

__all__ = ["CrossEntropyLoss"]


class CrossEntropyLoss(StructuredLoss):
    """Softmax cross-entropy against a one-hot target."""

    def row_losses(self, rows: Rows, target: Tensor) -> Tensor:
        log_shares = rows.scores.masked_fill(~rows.mask, -math.inf).log_softmax(1)
        return -(target * log_shares).masked_fill(~rows.mask, 0).sum(1)
