"""Importing this tells the compiler about the opaque calls. That loads the compiler, which takes seconds."""

import torch

from .opaque import OPAQUE_CALLS

torch.compiler.allow_in_graph(OPAQUE_CALLS)
