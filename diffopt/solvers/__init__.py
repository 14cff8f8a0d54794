"""Solvers say how a problem's answer gets a gradient."""

from .base import DifferentiableSolver, Optima, Solution, Traits
from .blackbox import Blackbox
from .entropic_ot import EntropicOT
from .gumbel_sinkhorn import GumbelSinkhorn
from .hard import Hard
from .identity import Identity
from .imle import IMLE
from .iterated_softmax import IteratedSoftmax
from .neural_sort import NeuralSort
from .perturbed import Perturbed
from .projection import Projection
from .sigmoid_threshold import SigmoidThreshold
from .soft_sort import SoftSort
from .soft_topk import SoftTopK
from .sorting_network import SortingNetwork
from .sparse_map import SparseMAP
from .straight_through import StraightThrough

__all__ = [
    "IMLE",
    "Blackbox",
    "DifferentiableSolver",
    "EntropicOT",
    "GumbelSinkhorn",
    "Hard",
    "Identity",
    "IteratedSoftmax",
    "NeuralSort",
    "Optima",
    "Perturbed",
    "Projection",
    "SigmoidThreshold",
    "SoftSort",
    "SoftTopK",
    "Solution",
    "SortingNetwork",
    "SparseMAP",
    "StraightThrough",
    "Traits",
]
