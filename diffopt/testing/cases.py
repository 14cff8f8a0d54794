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
    Oracle,
    Permutation,
    Problem,
    Quantiles,
    Ranks,
    Sort,
    SortedTopK,
    TopK,
)


@dataclass(frozen=True)
class Case:
    """A problem with an input shape, and its smaller relatives.

    Attributes:
        problem: What is solved.
        padding: A mask in the shape of one instance.
        unpadded: The problem and shape that the real entries make on their own.
        smallest: The problem for an instance of one entry.
        twins: Two flat positions that nothing tells apart when all inputs are equal.
    """

    problem: Problem
    padding: Tensor
    unpadded: tuple[Problem, tuple[int, ...]]
    smallest: Problem
    twins: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.padding.shape)

    def inputs(self, *batch: int, seed: int = 0, shape: tuple[int, ...] | None = None) -> Tensor:
        """Seeded float64 scores, or positive costs."""
        generator = torch.Generator().manual_seed(seed)
        normal = torch.randn((*batch, *(shape or self.shape)), generator=generator, dtype=torch.float64)
        return 0.5 + normal.abs() if self.problem.absent == math.inf else normal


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
