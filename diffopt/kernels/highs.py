"""Linear and mixed-integer programs on HiGHS. Each thread borrows a model that is kept between calls."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, Kernel, over_rows, target_of

_LARGEST_COST = 1e15  # In units of a row's median. HiGHS reads far larger ones as infinite.
_NANOSECONDS_PER_SOLVE = 200_000
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 1e-9,
    "mip_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-10,
    "mip_heuristic_run_feasibility_jump": False,  # It takes milliseconds, however small the program is.
}
_FAILURES = {
    "kInfeasible": "is infeasible: no point meets its constraints and bounds, with masked variables at 0",
    "kUnbounded": "is unbounded for these costs. A solver's noise can turn any cost, so bound every variable",
    "kTimeLimit": "timed out. Raise time_limit",
}


class Program:
    """What all instances share: where the matrix has entries, by rows, and their values unless each has its own."""

    def __init__(
        self, shape: tuple[int, int], starts: Array, columns: Array, entries: Array | None, seconds: float
    ) -> None:
        self.shape, self.entries, self.seconds = shape, entries, seconds
        self.starts, self.columns = starts.astype(np.int32), columns.astype(np.int32)
        self.idle_models: list[_Model] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.shape, self.starts, self.columns, self.entries, self.seconds)


class _Model:
    """One HiGHS object. It is told only what differs from the instance before."""

    def __init__(self, program: Program) -> None:
        import highspy

        self.program, self.highs = program, highspy.Highs()
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        self.variables = np.arange(program.shape[1], dtype=np.int32)
        self.structure, self.bounds = (b"", b"", b"", b""), (b"", b"")

    def hold(self, entries: Array | None, low: Array, high: Array, lower: Array, upper: Array, integral: Array) -> None:
        program, (m, n) = self.program, self.program.shape
        structure = (b"" if entries is None else entries.tobytes(), integral.tobytes(), low.tobytes(), high.tobytes())
        if structure[:2] != self.structure[:2]:
            values, kinds = program.entries if entries is None else entries, integral.astype(np.int32)
            by_rows, minimise, matrix = 2, 1, (program.starts[:-1], program.columns, values)
            self.highs.passModel(
                n, m, len(program.columns), by_rows, minimise, 0.0, np.zeros(n), lower, upper, low, high, *matrix, kinds
            )
            # On a linear program, presolving costs more than the few simplex steps that it saves.
            self.highs.setOptionValue("presolve", "choose" if integral.any() else "off")
        else:
            if structure != self.structure:
                self.highs.changeRowsBounds(m, np.arange(m, dtype=np.int32), low, high)
            if self.bounds != (lower.tobytes(), upper.tobytes()):
                self.highs.changeColsBounds(n, self.variables, lower, upper)
        self.structure, self.bounds = structure, (lower.tobytes(), upper.tobytes())

    def minimise(self, costs: Array) -> str:
        """Returns the name of HiGHS's status."""
        highs = self.highs
        highs.changeColsCost(len(costs), self.variables, costs)
        # From the last answer's basis, which of several optima is found would depend on the order of the rows.
        highs.clearSolver()
        if self.program.seconds < math.inf:
            highs.setOptionValue("time_limit", highs.getRunTime() + self.program.seconds)
        if highs.run().name == "kError":  # The user's own HiGHS has fixed this thread's number of workers.
            highs.setOptionValue("threads", 0)
            highs.run()
        status = str(highs.getModelStatus().name)
        if status == "kUnboundedOrInfeasible" and costs.any():
            return "kUnbounded" if self.minimise(0 * costs) == "kOptimal" else "kInfeasible"
        return status


def _allocate(costs: Tensor, mask: Tensor, key: str, *_: Any) -> list[Tensor]:
    return [costs.new_empty((costs.shape[0], target_of(key).shape[1]))]


def _solve(
    costs: Tensor,
    mask: Tensor,
    key: str,
    batch_shape: Sequence[int],
    numbers: Tensor,
    entries: Tensor | None,
    *limits: Tensor,
) -> list[Tensor]:
    program: Program = target_of(key)
    (answers,), unpriced = _allocate(costs, mask, key), (0, program.shape[1] - costs.shape[1])
    # HiGHS's tolerances are absolute, so each row is measured in its typical cost.
    costs = costs.double().masked_fill(~mask, 0).nan_to_num()
    typical = costs.abs().masked_fill(costs == 0, math.nan).nanmedian(1, keepdim=True).values.nan_to_num(1)
    costs = torch.nn.functional.pad((costs / typical).clamp(-_LARGEST_COST, _LARGEST_COST), unpriced)
    is_closed = torch.nn.functional.pad(~mask, unpriced)
    low, high, lower, upper, integral = (each.double() for each in limits)
    given = low, high, lower.masked_fill(is_closed, 0), upper.masked_fill(is_closed, 0), integral != 0
    faults: dict[int, str] = {}
    own_entries = None if entries is None else entries.double()
    over_rows(_solve_rows, len(costs), _NANOSECONDS_PER_SOLVE, program, faults, costs, answers, own_entries, *given)
    if faults:
        index = tuple(map(int, np.unravel_index(int(numbers[min(faults)]), batch_shape or (1,))))
        cause = _FAILURES.get(faults[min(faults)], f"was not solved: HiGHS says {faults[min(faults)][1:]}")
        raise ValueError(f"LinearProgram: instance {index[0] if len(index) == 1 else index} {cause}.")
    return [answers]


def _solve_rows(
    first: int,
    stop: int,
    program: Program,
    faults: dict[int, str],
    costs: Array,
    answers: Array,
    entries: Array | None,
    *limits: Array,
) -> None:
    try:
        model = program.idle_models.pop()
    except IndexError:
        model = _Model(program)
    for row in range(first, stop):
        model.hold(None if entries is None else entries[row], *(each[row] for each in limits))
        if (status := model.minimise(costs[row])) != "kOptimal":
            faults[row] = status
            return
        values = np.array(model.highs.getSolution().col_value)
        answers[row] = np.where(limits[-1][row], values.round(), values) + 0.0  # Adding 0 turns -0 into 0.
    program.idle_models.append(model)


# (costs, mask, key, batch shape, instance numbers, entries, low, high, lower, upper, integral) -> (variables,)
minimisers = Kernel("highs", allocate=_allocate, cpu=_solve)
