"""Find mistakes in a study's settings and data before any training."""

import itertools
from collections.abc import Sequence

from diffopt.arguments import ArgumentTypeError

from ..core.assembly import Parts
from ..core.data import TaskData, print_guesses
from ..core.quiet import quiet_lightning
from ..core.task import Task
from .fingerprints import Fingerprint
from .runs import Cell
from .store import Store
from .training import assemble_run
from .tune import corners, first_run

_BATCHES_COMPARED = 3


def check(cells: Sequence[Cell], store: Store) -> None:
    """This also fetches each data set once. What the folder holds already is taken as it is."""
    loaded, first_fold = set(), cells[0].run.fold
    with quiet_lightning():
        for cell in cells:
            if cell.run.fold != first_fold or store.finished(first_run(cell)):
                continue
            try:
                for corner in corners(cell):
                    parts = assemble_run(cell.run.with_settings(corner))
                if cell.trials:
                    assemble_run(first_run(cell))
            except (ArgumentTypeError, ValueError) as error:
                raise ValueError(f"Method {cell.run.method}: {error}") from error
            if cell.run.dataset not in loaded:
                loaded.add(cell.run.dataset)
                _check_data(cell, parts, cells)


def _check_data(cell: Cell, parts: Parts, cells: Sequence[Cell]) -> None:
    if isinstance(parts.data, TaskData):
        schema = parts.data.splits.schema
        print_guesses(parts.data)
        if isinstance(parts.model, Task):  # Some settings can be judged only with the data at hand.
            parts.model.adopt(schema)
    name = cell.run.dataset, cell.run.method
    other = next((c for c in cells if (c.run.dataset, c.run.method) == name and c.run.fold != cell.run.fold), None)
    if other is not None and _first_test_batches(cell) == _first_test_batches(other):
        raise ValueError(
            f"The study has `folds`, but the data of {cell.run.dataset} ignores them: two folds have the same "
            "test set. Use seeds instead."
        )


def _first_test_batches(cell: Cell) -> str:
    data = assemble_run(cell.run.with_settings(corners(cell)[0])).data
    assert data is not None
    data.prepare_data()
    for stage in ("fit", "test"):
        data.setup(stage)
    loader = data.test_dataloader()
    batches = itertools.islice(loader[0] if isinstance(loader, list) else loader, _BATCHES_COMPARED)
    return Fingerprint(list(batches)).digest
