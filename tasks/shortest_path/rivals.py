"""Learn costs with no solver, by making each true path cheaper than a fixed list of rivals."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

_SPLICES = 60_000


def rival_paths(examples: Tensor, neighbors: int) -> Tensor:
    """Return the (paths, height, width) examples, their mirror images and splices of those, each once.

    All lead from corner to corner, so they are paths on any map of that size.
    """
    paths = torch.cat([examples, examples.flip(1, 2)]).bool()
    if paths.shape[1] == paths.shape[2]:
        paths = torch.cat([paths, paths.mT])
    splices = _splices(paths)
    distinct: Tensor = torch.cat([paths, splices[_is_one_line(splices, neighbors)]]).unique(dim=0)
    return distinct.float()


def _splices(paths: Tensor) -> Tensor:
    """Cut random pairs of paths along the antidiagonal of a cell that both visit, and join the halves."""
    generator = torch.Generator().manual_seed(0)
    firsts, seconds = paths[torch.randint(len(paths), (2, _SPLICES), generator=generator)]
    joints = (firsts * seconds * torch.rand(firsts.shape, generator=generator)).flatten(1).argmax(1)
    antidiagonals = torch.arange(paths.shape[1])[:, None] + torch.arange(paths.shape[2])
    return torch.where(antidiagonals <= antidiagonals.flatten()[joints, None, None], firsts, seconds)


def _is_one_line(cells: Tensor, neighbors: int) -> Tensor:
    """Return whether each marked cell touches two others, and the two corners one."""
    diagonal = float(neighbors == 8)
    around = torch.tensor([[diagonal, 1, diagonal], [1, 0, 1], [diagonal, 1, diagonal]])
    touched = conv2d(cells[:, None].float(), around[None, None], padding=1)[:, 0]
    touched[:, [0, -1], [0, -1]] += 1
    return ((touched == 2) | ~cells).flatten(1).all(1)


def hinge_loss(costs: Tensor, paths: Tensor, rivals: Tensor, margin: float) -> Tensor:
    """Return by how much, on average, a true path fails to beat every rival by `margin` for each cell that differs."""
    costs, paths, rivals = costs.flatten(1), paths.flatten(1).to(costs), rivals.flatten(1).to(costs)
    with_margin = costs + margin * (2 * paths - 1)
    cheapest = rivals[(with_margin.detach() @ rivals.T).argmin(1)]
    return (with_margin * (paths - cheapest)).sum(1).mean()
