"""Train and publish the leaderboards: `python -m benchmarks.boards [BOARD ...]`.

Solvers that a board's file lists, and that have no published runs, are trained and added. Their times are left out,
since they are another machine's. With --again every method is trained, and all times are kept. The pictures and
tests in docs/results/leaderboards.md are then made anew.
"""

import argparse
import math
from pathlib import Path
from tempfile import TemporaryDirectory

from diffopt.tasks.study.analysis.standings import standings
from diffopt.tasks.study.command import Command
from diffopt.tasks.study.leaderboard import published_records
from diffopt.tasks.study.planning.boards import Board, all_boards
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.report.board_page import board_figure
from diffopt.tasks.study.running.entering import Unsupported
from diffopt.tasks.study.running.workers import Workers, start_workers
from diffopt.tasks.study.storage.published import read_published, write_published

from .pages import DOCS, replace_section

PAGE = DOCS / "results" / "leaderboards.md"


def train(board: Board, dataset: str, out: Path, pool: Workers, again: bool) -> None:
    study = board.studies[dataset]
    published = [] if again else read_published(study.published)["results"]
    missing = [each for each in board.solvers if each.name not in {row["method"] for row in published}]
    if not missing:
        return
    print(f"\n{study.name}")
    try:
        record = Command(study, Selection(), out / board.name / dataset, pool).add(missing, from_scratch=again).record
    except Unsupported:
        return
    if not again:
        names = {each.name for each in missing}
        added = [row | {"seconds": math.nan} for row in record["results"] if row["method"] in names]
        record["results"] = [*published, *added]
    write_published(study.published, record)


def section(board: Board) -> str:
    """The board's picture, the outcome of its test, and what its data sets are."""
    picture = f"![Ranks and verdicts on the board {board.name}](boards/{board.name}.png)"
    notes = "\n".join(f"- `{name}`: {study.note}" for name, study in board.studies.items())
    return f"{picture}\n\n{standings(published_records(board)).test}\n\n{notes}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.boards", description=__doc__)
    parser.add_argument("boards", nargs="*", metavar="BOARD", help="a board, or BOARD/DATASET; by default all")
    parser.add_argument("--again", action="store_true", help="train every method, not only the missing solvers")
    parser.add_argument("--out", type=Path, help="a folder to resume in; its runs do not notice edits to diffopt")
    options = parser.parse_args()
    chosen = [name.partition("/") for name in options.boards or [board.name for board in all_boards()]]
    with TemporaryDirectory() as fresh, start_workers(None, 1, None, 0, may_use_gpu=False) as pool:
        for name, _, only in chosen:
            for dataset in [only] if only else Board.load(name).studies:
                train(Board.load(name), dataset, Path(options.out or fresh).resolve(), pool, options.again)
    for board in map(Board.load, dict.fromkeys(name for name, *_ in chosen)):
        (PAGE.parent / "boards").mkdir(exist_ok=True)
        figure = board_figure(board, standings(published_records(board)))
        figure.savefig(PAGE.parent / "boards" / f"{board.name}.png", dpi=100)
        replace_section(PAGE, board.name, section(board))


if __name__ == "__main__":
    main()
