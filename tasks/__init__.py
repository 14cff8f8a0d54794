"""Learning tasks in Lightning. Each subpackage holds one task's module, data and networks."""

from .core.callbacks import AnnealEpsilon, CalibrateEpsilon, SolverDiagnostics, TrackLossScale, VanishedGradientWarning
from .core.data import Splits, TaskData
from .core.images import ImageData
from .core.metrics import InstanceMeans
from .core.optimizers import Optimizer
from .core.table_data import TableData
from .core.task import Task

__all__ = [
    "AnnealEpsilon",
    "CalibrateEpsilon",
    "ImageData",
    "InstanceMeans",
    "Optimizer",
    "SolverDiagnostics",
    "Splits",
    "TableData",
    "Task",
    "TaskData",
    "TrackLossScale",
    "VanishedGradientWarning",
]
