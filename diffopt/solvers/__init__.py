"""Solvers say how a problem's answer gets a gradient."""

from .base import DifferentiableSolver, Solution, Traits
from .entropic_ot import EntropicOT
from .hard import Hard
from .perturbed import Perturbed
from .soft_topk import SoftTopK
from .straight_through import StraightThrough

__all__ = [
    "DifferentiableSolver",
    "EntropicOT",
    "Hard",
    "Perturbed",
    "SoftTopK",
    "Solution",
    "StraightThrough",
    "Traits",
]
