"""Learn the costs of terrain from images and the cheapest paths through them."""

from .data import MapData
from .generator import generate_maps
from .metrics import PathMetrics
from .module import ShortestPath

__all__ = ["MapData", "PathMetrics", "ShortestPath", "generate_maps"]
