"""The numerics, one file or folder for each algorithm, and the tools that they are built with.

The tools are public, so that your own solver can have a compiled kernel with its own gradient. The algorithms are not.
"""

from .runtime import GradientRule, Handle, Kernel, guard, jit, over_rows, target_of

__all__ = ["GradientRule", "Handle", "Kernel", "guard", "jit", "over_rows", "target_of"]
