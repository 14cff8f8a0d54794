"""Chains, alignments, trees and their marginals, against enumeration."""

import networkx as nx
import pytest
import torch
from torch.testing import assert_close

import diffopt
from diffopt.problems import GraphPath
from diffopt.solvers import Gibbs


def test_a_mask_of_words():
    scores, words = torch.randn(2, 4, 4), torch.tensor([[True] * 4, [True, True, True, False]])
    assert_close(diffopt.dependency_tree(scores, words)[1, :3, :3], diffopt.dependency_tree(scores[1, :3, :3]))
    with pytest.raises(TypeError, match="directed and acyclic"):
        Gibbs()(GraphPath(nx.cycle_graph(3), 0, 1), torch.ones(3))
