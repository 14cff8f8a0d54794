"""Learning tasks in Lightning. Each subpackage holds one task's module, data and networks.

The names below are imported when they are first used, so that a command which trains nothing starts without Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.callbacks import (
        AnnealEpsilon,
        CalibrateEpsilon,
        SolverDiagnostics,
        TrackLossScale,
        VanishedGradientWarning,
    )
    from .core.data import Splits, TaskData
    from .core.images import ImageData
    from .core.metrics import InstanceMeans
    from .core.optimizers import Optimizer
    from .core.prune_weights import PruneWeights
    from .core.table_data import TableData
    from .core.task import Task

_NAMES = {
    "callbacks": (
        "AnnealEpsilon",
        "CalibrateEpsilon",
        "SolverDiagnostics",
        "TrackLossScale",
        "VanishedGradientWarning",
    ),
    "data": ("Splits", "TaskData"),
    "images": ("ImageData",),
    "metrics": ("InstanceMeans",),
    "optimizers": ("Optimizer",),
    "prune_weights": ("PruneWeights",),
    "table_data": ("TableData",),
    "task": ("Task",),
}
__all__ = [
    "AnnealEpsilon",
    "CalibrateEpsilon",
    "ImageData",
    "InstanceMeans",
    "Optimizer",
    "PruneWeights",
    "SolverDiagnostics",
    "Splits",
    "TableData",
    "Task",
    "TaskData",
    "TrackLossScale",
    "VanishedGradientWarning",
]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(importlib.import_module(f".core.{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
