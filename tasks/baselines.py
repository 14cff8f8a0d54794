"""The path under which stored configs and checkpoints name these two losses."""

from diffopt.losses import BinaryCrossEntropyLoss, CrossEntropyLoss

__all__ = ["BinaryCrossEntropyLoss", "CrossEntropyLoss"]
