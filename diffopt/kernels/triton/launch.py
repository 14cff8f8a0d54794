"""Start a kernel with a program for each row."""

from typing import Any

import torch
import triton
from torch import Tensor

_WIDEST_BLOCK = 2048


def launch(kernel: Any, rows: Tensor, *arguments: Any, warps: int | None = None, **constants: Any) -> None:
    """Call `kernel(rows, *arguments, n, BLOCK, **constants)` for rows of length n, which it takes in blocks.

    The tensors that it writes must be contiguous.
    """
    if len(rows) == 0:
        return
    n = rows.shape[1]
    block = min(max(triton.next_power_of_2(n), 32), _WIDEST_BLOCK if warps is None else 128 * warps)
    given = [each.contiguous() if isinstance(each, Tensor) else each for each in (rows, *arguments)]
    with torch.cuda.device(rows.device.index if rows.is_cuda else -1):
        kernel[(len(rows),)](*given, n, BLOCK=block, num_warps=warps or max(1, block // 256), **constants)
