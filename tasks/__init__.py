"""Learning tasks in Lightning. Each subpackage holds one task's module, data and networks."""

from .base import Optimizer, Task
from .callbacks import AnnealEpsilon, CalibrateEpsilon, SolverDiagnostics, VanishedGradientWarning
from .data import Splits, TaskData
from .metrics import InstanceMeans

__all__ = [
    "AnnealEpsilon",
    "CalibrateEpsilon",
    "InstanceMeans",
    "Optimizer",
    "SolverDiagnostics",
    "Splits",
    "Task",
    "TaskData",
    "VanishedGradientWarning",
]
