"""Tag sequences. An instance is (steps + tags, tags): the emissions, then the transitions [from, to].

A step whose tags are all masked is skipped. No kernel holds more than one step's tags x tags array.
"""

from .counts import check_chain
from .marginals import chain_marginals
from .viterbi import best_chain

__all__ = ["best_chain", "chain_marginals", "check_chain"]
