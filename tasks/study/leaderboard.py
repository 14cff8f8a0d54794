"""Show the leaderboards, and enter a solver on them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from .analysis.standings import standings
from .command import Command
from .planning.boards import Board, all_boards
from .planning.cells import Selection
from .planning.entrant import Entrant, SolverSpec
from .report.board_page import board_as_text, board_files, write_boards
from .running.entering import BrokenContract, Unsupported
from .running.workers import Workers, start_workers
from .storage.output_folder import is_of_a_study, refuse_to_overwrite
from .storage.published import read_published
from .storage.study_record import Record, read_record


def leaderboard(
    solver: SolverSpec | None = None,
    out: str | Path = "runs/leaderboard",
    *,
    boards: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    search: Mapping[str, Any] | None = None,
    workers: int | None = 1,
) -> pd.DataFrame:
    """Print the leaderboards. With a solver, first enter it on each board that it supports.

    Only that solver is trained, on the CPU, with the budget that the published ones had. It must first pass the quick
    part of the contract. A data set that it cannot enter, or whose data cannot be had, is left out with the cause.

    Args:
        solver: A solver, its class or its dotted path. Without one, nothing is trained or written.
        out: The folder for `report.html`, each board's picture and tables, and `references.bib`. Solvers that were
            entered there earlier stay on the boards.
        boards: Names of the boards to show or enter. By default all.
        settings: Settings of the solver to fix, such as `{"solver.power": 2}`.
        search: Settings of the solver to tune within the same budget, such as `{"solver.power": [1, 2]}`.
        workers: Number of runs at a time. None fills the cores.

    Returns:
        A row for each board and method, with its `average_rank`, its `validation_rank`, the number of its `datasets`,
        and its `seconds` as published or its `seconds_here`. `attrs["problems"]` lists what went wrong, if anything.
    """
    chosen, problems = [Board.load(name) for name in boards] if boards else all_boards(), list[str]()
    if solver is None:
        if settings or search:
            raise ValueError("Settings and a search are for a solver to enter. Name one.")
        records = {board.name: published_records(board) for board in chosen}
    else:
        entrant, out = Entrant.of(solver, settings, search), Path(out).resolve()
        if not (supported := [board for board in chosen if board.takes(entrant.solver())]):
            needs = "; ".join(f"{board.name} needs {' or '.join(board.problems)}" for board in chosen)
            raise ValueError(f"{entrant.name} supports no board: {needs}. List those that it solves in its `problems`.")
        if not any(is_of_a_study(out / board.name / name) for board in all_boards() for name in board.studies):
            refuse_to_overwrite(out, board_files(all_boards()))
        entrant = entrant.apart_from({each.name for board in all_boards() for each in board.solvers})
        with start_workers(workers, 1, None, 0, may_use_gpu=False) as pool:
            records = {board.name: _entered(board, entrant, out / board.name, pool, problems) for board in supported}
        # The page and the bibliography also cover the boards that other solvers entered before.
        chosen = [board for board in all_boards() if (out / board.name).is_dir()]
        records = {board.name: records.get(board.name) or _stored(board, out / board.name) for board in chosen}
    ranked = [(board, standings(records[board.name])) for board in chosen]
    print("\n" + "\n\n".join(board_as_text(*each) for each in ranked))
    if solver is not None:
        write_boards(Path(out), ranked, records)
        print(f"\nWrote report.html, each board's picture and LaTeX table, and references.bib to {out}")
    table = pd.concat({board.name: own.table for board, own in ranked}, names=["board", "method"]).reset_index()
    table.attrs["problems"] = problems
    return table


def published_records(board: Board) -> list[Record]:
    """Read the published record of each of a board's data sets."""
    return [read_published(study.published) for study in board.studies.values() if study.published]


def _stored(board: Board, out: Path) -> list[Record]:
    """Return each data set's record in the folder, or the published one where no solver has been entered."""
    records = []
    for name, published in zip(board.studies, published_records(board), strict=True):
        own = read_record(out / name) if (out / name / "study.json").exists() else published
        records.append(own if own["results"] else published)
    return records


def _entered(board: Board, entrant: Entrant, out: Path, pool: Workers, problems: list[str]) -> list[Record]:
    """Add the solver to each data set's study, and return their records. What goes wrong is added to `problems`."""
    records = []
    for (name, study), before in zip(board.studies.items(), _stored(board, out), strict=True):
        print(f"\n{study.name}")
        try:
            record, results, *_ = Command(study, Selection(), out / name, pool).add([entrant])
            failed = results[(results["method"] == entrant.name) & (results["status"] == "failed")]
            problems += [f"{len(failed)} runs failed in {study.name}: {error}" for error in failed["error"][:1]]
        except BrokenContract:
            raise
        except (ValueError, OSError) as error:
            print(f"Leaving out {name}. {error}")
            problems += [] if isinstance(error, Unsupported) else [f"{study.name} was left out. {error}"]
            # Its earlier results there may be those of other code.
            record = before | {"results": [row for row in before["results"] if row["method"] != entrant.name]}
        records.append(record)
    return records
