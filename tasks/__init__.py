"""Learning tasks in Lightning. Each subpackage holds one task's module, data and networks."""

from .base import Optimizer, Task
from .data import Splits, TaskData
from .metrics import InstanceMeans

__all__ = ["InstanceMeans", "Optimizer", "Splits", "Task", "TaskData"]
