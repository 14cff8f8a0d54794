"""The results of the kernels that check answers."""

import torch
from torch import Tensor


def one_flag(answers: Tensor, *_: object) -> list[Tensor]:
    return [answers.new_empty(answers.shape[0], dtype=torch.bool)]


def two_flags(answers: Tensor, *_: object) -> list[Tensor]:
    return one_flag(answers) + one_flag(answers)
