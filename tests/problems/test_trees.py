import networkx as nx
import pytest
import torch
from references import marked
from torch.testing import assert_close

import diffopt
from diffopt.problems import DependencyTree


@pytest.mark.parametrize("scale", [1, 30, 1e4])
def test_large_trees_equal_networkxs(scale):
    scores = scale * torch.randn(40, 40, dtype=torch.float64)
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(
        (-1 if h == d else h, d, float(scores[h, d]) + 9 * scale) for h in range(40) for d in range(40)
    )
    expected = marked((40, 40), [(d if h < 0 else h, d) for h, d in nx.maximum_spanning_arborescence(graph).edges])
    assert torch.equal(DependencyTree(single_root=False).solve(scores), expected)
    marginals = diffopt.dependency_tree(scores)
    assert_close(torch.cat([marginals.sum(0), marginals.trace()[None]]), torch.ones(41, dtype=torch.float64))
