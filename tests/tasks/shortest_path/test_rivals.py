"""The baseline that sets each true path against a fixed list of others."""

import networkx
import pytest
import torch
from diffopt.tasks.shortest_path import MapData, ShortestPath
from diffopt.tasks.shortest_path.rivals import hinge_loss, rival_paths
from lightning import Trainer

from diffopt.problems import GridPath


def example_paths(shape, neighbors):
    costs = torch.rand(30, *shape, generator=torch.Generator().manual_seed(0)) ** 4 + 0.01
    return GridPath(neighbors).solve(costs)


@pytest.mark.parametrize(("shape", "neighbors"), [((6, 6), 8), ((5, 7), 4)])
def test_every_rival_is_a_path_between_the_corners(shape, neighbors):
    examples = example_paths(shape, neighbors)
    rivals = rival_paths(examples, neighbors)
    grid = networkx.grid_2d_graph(*shape)
    if neighbors == 8:
        grid = networkx.strong_product(*map(networkx.path_graph, shape))
    for rival in rivals:
        cells = grid.subgraph(map(tuple, rival.nonzero().tolist()))
        assert len(networkx.shortest_path(cells, (0, 0), (shape[0] - 1, shape[1] - 1))) == len(cells)
    assert all((rivals == example).flatten(1).all(1).any() for example in examples)
    assert len(rivals) > 4 * len(examples)  # Mirroring alone cannot give that many.


def test_the_hinge_is_the_largest_shortfall_over_the_rivals():
    rivals = example_paths((4, 4), 8)
    costs, paths = torch.rand(3, 4, 4, generator=torch.Generator().manual_seed(1)), rivals[:3]
    shortfalls = [
        max((cost * (path - rival)).sum() + 0.3 * (path != rival).sum() for rival in rivals)
        for cost, path in zip(costs, paths, strict=True)
    ]
    torch.testing.assert_close(hinge_loss(costs, paths, rivals, 0.3), torch.stack(shortfalls).mean())


def test_known_paths_train_without_solving(monkeypatch):
    data, task = MapData(sizes=(20, 2, 2), side=6), ShortestPath(None, "MaxMarginLoss", known_paths=True)
    assert len(data.splits.train.paths) == 20
    monkeypatch.setattr(GridPath, "exact", lambda *_: pytest.fail("It solved a map."))
    trainer = Trainer(max_steps=2, limit_val_batches=0, logger=False, enable_checkpointing=False)
    trainer.fit(task, datamodule=data)
    assert trainer.callback_metrics["train/loss"] > 0


def test_known_paths_refuse_another_loss():
    with pytest.raises(ValueError, match="known_paths needs the loss MaxMarginLoss, got BinaryCrossEntropyLoss"):
        ShortestPath(None, "BinaryCrossEntropyLoss", target="cells", known_paths=True)
