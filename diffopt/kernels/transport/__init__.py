"""Entropic transport from points on a line to increasing targets, with its implicit gradient.

Point i sends the share Q[i, j] of its mass to target j. Between neighbouring targets the logit of Q changes by

    (saving_j(point_i) - saving_j(cut_j)) / epsilon + shift_j,   saving_j(s) = |s - y_(j-1)|^p - |s - y_j|^p.

`cuts` are where the unregularised plan passes from one target to the next, and `shifts` are the unknowns. Unlike
the usual potentials, shifts stay of order 1 as epsilon falls, so no digits are lost to cancellation.
"""

from .line import Line, Transport
from .rule import Grid, transport

__all__ = ["Grid", "Line", "Transport", "transport"]
