"""Perturbed optimisers: the solver, its sampling, its gradient estimators and its closed forms."""

from .solver import Perturbed

__all__ = ["Perturbed"]
