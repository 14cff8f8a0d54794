"""Show a leaderboard as text and as a picture, and write its tables and its page."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...core.storage.atomic_files import write_atomically
from ...core.storage.table_output import write_csv
from ..analysis.standings import Standings
from ..planning.boards import Board
from ..running.figures import figure_bytes
from ..storage.study_record import Record
from .bibliography import citations_of
from .latex import as_latex
from .page import rendered
from .plots import VERDICT_STYLES

_MARKS = {"best": "*", "equal": "=", "undecided": "?", "worse": "<", "unreliable": "!", "failed": "!"}
_LEGEND = (
    "A method that ran on only some data sets comes last, and is placed between the others: 0.5 is ahead of all.\n"
    "Scores are marked * best, = equal, ? undecided, < worse, or ! if runs failed."
)
_SHADES = {"best": 0.55, "equal": 0.45, "undecided": 0.3, "worse": 0.12, "unreliable": 0.4}


def _cells(standing: Standings, column: str) -> pd.DataFrame:
    """Return a column of the verdicts, with a row for each method and a column for each data set."""
    cells = standing.verdicts.pivot(index="method", columns="dataset", values=column)
    return cells.loc[standing.table.index, standing.verdicts["dataset"].unique()]


def _scores(standing: Standings) -> pd.DataFrame:
    return _cells(standing, "mean").map(lambda mean: "" if pd.isna(mean) else f"{mean:.3f}")


def board_table(standing: Standings) -> pd.DataFrame:
    """Return each method's ranks, its marked score on each data set, and its seconds."""
    marked = _scores(standing) + " " + _cells(standing, "verdict").map(lambda verdict: _MARKS.get(verdict, " "))
    costs = standing.table[["seconds", "seconds_here"]].dropna(axis=1, how="all")
    return standing.table[["average_rank", "validation_rank"]].join(marked).join(costs).rename_axis("method")


def board_as_text(board: Board, standing: Standings) -> str:
    table = board_table(standing).rename_axis(None).to_string(na_rep="", float_format="{:.1f}".format)
    metrics = standing.verdicts.groupby("dataset", sort=False)["metric"].first()
    scores = "; ".join(f"{dataset}: {metric}" for dataset, metric in metrics.items())
    return f"{board.name}: {board.title}\n\n{table}\n\n{_LEGEND} They are {scores}.\n{standing.test}"


def board_figure(board: Board, standing: Standings) -> Figure:
    """Plot each method's average rank, beside a grid of its verdicts and its cost."""
    table, scores, verdicts = standing.table, _scores(standing), _cells(standing, "verdict")
    figure = Figure((9, 1.6 + 0.27 * len(table)), layout="constrained")
    ranks, grid = figure.subplots(1, 2, sharey=True, width_ratios=(2, scores.shape[1] + 1))
    is_complete = table["datasets"] == scores.shape[1]
    fills = ["#3465a4" if each else "white" for each in is_complete]
    ranks.scatter(table["average_rank"], range(len(table)), c=fills, edgecolors="#3465a4", zorder=2)
    ranks.set_yticks(range(len(table)), table.index)
    ranks.set(xlabel="average rank", xlim=(0, None), ylim=(len(table) - 0.5, -0.5), title=board.name)
    ranks.grid(alpha=0.2)
    for label, (_, row) in zip(ranks.get_yticklabels(), table.iterrows(), strict=True):
        label.set(style="italic" if row["plain"] else "normal", weight="bold" if row["seconds_here"] > 0 else "normal")
    colours = {verdict: to_rgba(VERDICT_STYLES[verdict][1], shade) for verdict, shade in _SHADES.items()}
    shades = [[colours.get(verdict, (1, 1, 1, 0)) for verdict in row] for row in verdicts.to_numpy()]
    grid.imshow(shades, aspect="auto")
    seconds = table["seconds"].map("{:.1f}".format, na_action="ignore").fillna("")
    seconds = seconds.mask(table["seconds_here"].notna(), table["seconds_here"].map("{:.1f} here".format))
    for place, row in enumerate(scores.mask(verdicts == "failed", "failed").assign(seconds=seconds).to_numpy()):
        for column, text in enumerate(row):
            grid.text(column, place, text, ha="center", va="center", fontsize="small")
    metrics = standing.verdicts.groupby("dataset", sort=False)["metric"].first()
    titles = [
        f"{dataset}\n{metric.removeprefix('normalised_').replace('_', ' ')}" for dataset, metric in metrics.items()
    ]
    grid.set_xticks(range(len(titles) + 1), [*titles, "seconds"], fontsize="small")
    grid.set(xlim=(-0.5, len(titles) + 0.5), ylim=(len(table) - 0.5, -0.5))
    grid.tick_params(left=False, bottom=False, labelbottom=False, labeltop=True)
    grid.spines[:].set_visible(False)
    ranks.spines[["top", "right"]].set_visible(False)
    shown = [
        Patch(color=each, label=verdict) for verdict, each in colours.items() if (verdicts == verdict).any(axis=None)
    ]
    figure.legend(handles=shown, loc="outside lower right", ncols=len(shown), frameon=False, fontsize="small")
    return figure


def board_files(boards: Sequence[Board]) -> list[str]:
    """List the files that `write_boards` writes."""
    own = [f"{board.name}.{kind}" for board in boards for kind in ("png", "csv", "tex")]
    return [*own, "references.bib", "report.html"]


def write_boards(out: Path, boards: Sequence[tuple[Board, Standings]], records: Mapping[str, list[Record]]) -> None:
    """Write each board's picture and its tables as CSV and LaTeX, one bibliography, and a page that shows them all."""
    sections = []
    for board, standing in boards:
        picture = figure_bytes(board_figure(board, standing), "png")
        write_atomically(out / f"{board.name}.png", picture)
        write_csv(board_table(standing).reset_index(), out / f"{board.name}.csv")
        ranks, citations = standing.table["average_rank"], citations_of(records[board.name])
        write_atomically(out / f"{board.name}.tex", as_latex(standing.verdicts, citations, ranks))
        reports = [name for name in board.studies if (out / board.name / name / "report.html").exists()]
        sections.append(
            {"board": board, "test": standing.test, "picture": base64.b64encode(picture).decode(), "reports": reports}
        )
    write_atomically(out / "references.bib", citations_of(record for own in records.values() for record in own).bibtex)
    write_atomically(out / "report.html", rendered("boards.html", sections=sections))
