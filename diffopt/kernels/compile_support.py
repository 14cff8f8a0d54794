"""Tell the compiler to record two calls rather than read their Python.

Imported only while compiling, since this loads the compiler, which takes seconds.
"""

import torch

from .dispatch import call_as_operator
from .gradient import apply_transformed

torch.compiler.allow_in_graph([call_as_operator, apply_transformed])
