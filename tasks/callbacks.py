"""The path under which stored configs may name the callbacks."""

from .core.callbacks import AnnealEpsilon, CalibrateEpsilon, SolverDiagnostics

__all__ = ["AnnealEpsilon", "CalibrateEpsilon", "SolverDiagnostics"]
