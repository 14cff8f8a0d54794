"""Generated costs, with the numbers that PyEPO's generators draw from the same seed."""

import networkx
import numpy as np

from diffopt.problems import GraphPath


def _features_and_costs(
    chance: np.random.RandomState, count: int, features: int, items: int, degree: int, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    links, inputs = chance.binomial(1, 0.5, (items, features)), chance.normal(0, 1, (count, features))
    smooth = ((inputs @ links.T / np.sqrt(features) + 3) ** degree + 1) / 3.5**degree
    return inputs, smooth * chance.uniform(1 - noise, 1 + noise, smooth.shape)


def grid_arcs(height: int, width: int) -> list[tuple[int, int]]:
    """In PyEPO's order: for each row of nodes, its arcs to the east and then those to the south."""
    nodes = np.arange(height * width).reshape(height, width).tolist()
    return [
        (tail, tail + step)
        for row in nodes
        for step, tails in ((1, row[:-1]), (width, row * (row is not nodes[-1])))
        for tail in tails
    ]


def grid_problem(height: int = 5, width: int = 5) -> GraphPath:
    """The path from corner to corner by steps east and south. Its costs are in the order of the sorted arcs."""
    graph = networkx.empty_graph(height * width, networkx.DiGraph)
    graph.add_edges_from(sorted(grid_arcs(height, width)))
    return GraphPath(graph, 0, height * width - 1)


def generate_grid(
    count: int, features: int, grid: tuple[int, int], degree: int = 1, noise: float = 0.0, seed: int = 135
) -> tuple[np.ndarray, np.ndarray]:
    """(count, features) inputs, and the costs of a grid's arcs in PyEPO's order."""
    inputs, costs = _features_and_costs(
        np.random.RandomState(seed), count, features, len(grid_arcs(*grid)), degree, noise
    )
    return inputs, costs.astype(np.float32)


def generate_knapsack(
    count: int, features: int, items: int, budgets: int = 1, degree: int = 1, noise: float = 0.0, seed: int = 135
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(budgets, items) weights, (count, features) inputs, and (count, items) whole values."""
    chance = np.random.RandomState(seed)
    weights = chance.randint(300, 800, (budgets, items)) / 100
    inputs, costs = _features_and_costs(chance, count, features, items, degree, noise)
    return weights, inputs, np.ceil(5 * costs).astype(np.float32)
