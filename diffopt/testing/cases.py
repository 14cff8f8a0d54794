"""The small problems that the contract is checked on."""

import math
from dataclasses import dataclass

import networkx
import torch
from torch import Tensor

from ..problems import (
    Argmax,
    Assignment,
    GraphPath,
    GridPath,
    LinearProblem,
    Oracle,
    Permutation,
    Problem,
    Quantiles,
    Ranks,
    Rows,
    Sort,
    SortedTopK,
    TopK,
)


@dataclass(frozen=True)
class Case:
    """A problem to check a solver on. `Case.around(problem, scores)` makes one from an example.

    The checks that need `unpadded`, `smallest` or `twins` are left out without them.

    Attributes:
        problem: What is solved. Its tensors must broadcast to any batch.
        padding: A mask in the shape of one instance, which leaves it solvable.
        unpadded: The problem and shape that the real entries make on their own.
        smallest: The problem for an instance of one entry.
        twins: Two flat positions that nothing tells apart when all inputs are equal.
        example: One instance's input, near which the others are drawn.
    """

    problem: Problem
    padding: Tensor
    unpadded: tuple[Problem, tuple[int, ...]] | None = None
    smallest: Problem | None = None
    twins: tuple[int, int] | None = None
    example: Tensor | None = None

    @classmethod
    def around(cls, problem: Problem, scores: Tensor) -> "Case":
        """The case of the first instance in a typical input, which may have any batch shape."""
        rows = Rows(problem, scores.detach().double(), None)
        first = rows.problem.for_rows(len(rows.scores), lambda tensor: tensor[0])
        padding = torch.ones_like(rows.mask[0])
        answer = first.solve(rows.scores[0])
        if isinstance(problem, LinearProblem) and (answer == 0).any() and padding.numel() > 1:
            # An entry that the answer does without can be masked, and the instance stays solvable.
            padding.view(-1)[(answer == 0).flatten().nonzero()[-1]] = False
        return cls(first, padding, example=rows.scores[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.padding.shape)

    def inputs(self, *batch: int, seed: int = 0, shape: tuple[int, ...] | None = None) -> Tensor:
        """Seeded float64 scores, or positive costs."""
        generator = torch.Generator().manual_seed(seed)
        normal = torch.randn((*batch, *(shape or self.shape)), generator=generator, dtype=torch.float64)
        if self.example is None:
            return 0.5 + normal.abs() if self.problem.absent == math.inf else normal
        if (self.example >= 0).all():  # The problem may take nothing negative.
            return (self.example + self.example.mean() / 10 + 1e-3) * (normal / 2).exp()
        return self.example + self.example.square().mean().sqrt() * normal


def _two_largest(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter(1, scores.argsort(dim=1, descending=True, stable=True)[:, :2], 1.0)


def _on_a_row(problem: Problem, smallest: Problem | None = None) -> Case:
    padding = torch.tensor([True, False, True, True, False, True])
    return Case(problem, padding, (problem, (4,)), smallest or problem, twins=(0, 5))


def _on_a_matrix(problem: Problem, shape: tuple[int, int], real: tuple[int, int], twins: tuple[int, int]) -> Case:
    padding = torch.zeros(shape, dtype=torch.bool)
    padding[: real[0], : real[1]] = True
    return Case(problem, padding, (problem, real), problem, twins)


def _on_a_graph() -> Case:
    graph = networkx.Graph(["sa", "sb", "ab", "at", "bt"])
    without_one = networkx.Graph(["sa", "sb", "at", "bt"])
    padding = torch.tensor([without_one.has_edge(*edge) for edge in graph.edges])
    unpadded, smallest = GraphPath(without_one, "s", "t"), GraphPath(networkx.Graph(["st"]), "s", "t")
    return Case(GraphPath(graph, "s", "t"), padding, (unpadded, (4,)), smallest, twins=(0, 1))


def all_cases() -> list[Case]:
    return [
        _on_a_row(Argmax()),
        _on_a_row(TopK(3), TopK(1)),
        _on_a_row(SortedTopK(3), SortedTopK(1)),
        _on_a_row(Ranks()),
        _on_a_row(Sort()),
        _on_a_row(Permutation()),
        _on_a_row(Quantiles([0.0, 0.3, 0.35, 0.9, 1.0])),
        _on_a_row(Oracle(_two_largest)),
        _on_a_matrix(GridPath(neighbors=4), (3, 3), (2, 3), twins=(1, 3)),
        _on_a_matrix(Assignment(), (3, 4), (3, 2), twins=(0, 1)),
        _on_a_graph(),
    ]
