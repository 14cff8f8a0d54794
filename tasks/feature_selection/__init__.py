"""Name the k columns of a table that predict its target best."""

from .baselines import Baseline, Concrete, ForestImportance, GroupLasso, Stepwise
from .data import ColumnData
from .module import FeatureSelection

__all__ = ["Baseline", "ColumnData", "Concrete", "FeatureSelection", "ForestImportance", "GroupLasso", "Stepwise"]
