"""Write the table of which solver takes which problem, by trying each pair: `python -m benchmarks.support`."""

from collections.abc import Iterator

import pandas as pd
from diffopt.tasks.core.tables import as_markdown

import diffopt
from diffopt import solvers
from diffopt.losses import FenchelYoungLoss
from diffopt.testing.cases import Case, all_cases

from .pages import DOCS, replace_section


def _solvers() -> Iterator[solvers.DifferentiableSolver]:
    """Each with its defaults. `StraightThrough` has none, as it takes what its inner solver takes."""
    return (kind() for kind in solvers.built_in_solvers() if kind is not solvers.StraightThrough)


def _entry(solver: solvers.DifferentiableSolver, case: Case) -> str:
    if not solver.supports(case.problem):
        return ""
    scores = case.inputs(1)
    try:
        with diffopt.backend("torch"):  # Nothing to compile.
            FenchelYoungLoss(solver)(case.problem, scores, case.problem.solve(scores))
    except TypeError:
        return "✓"
    return "✓ FY"


def table() -> str:
    """A row a solver and a column a problem, in Markdown."""
    cases = {type(case.problem).__name__: case for case in all_cases()}
    rows = (
        {"Solver": type(solver).__name__} | {name: _entry(solver, case) for name, case in cases.items()}
        for solver in _solvers()
    )
    return as_markdown(pd.DataFrame(rows))


if __name__ == "__main__":
    replace_section(DOCS / "solvers.md", "support", table())
