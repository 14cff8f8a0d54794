"""Measure everything, and write the tables and the plot of docs/performance.md."""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure

from . import headlines
from .pages import DOCS, markdown_line, markdown_lines, replace_section
from .tables import TABLES, Row, peers

_PAGE = DOCS / "performance.md"


def _plot(rows: list[Row], path: Path) -> None:
    rows = [row for row in rows if "twin" not in row["Operator"]]
    figure = Figure((10, 0.3 * len(rows) + 1), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log", "xlabel": "times faster (bars), and the target (marks)"})
    names = [f"{row['Operator']}, {row['Size']}: {row['Against']}".replace("`", "") for row in rows]
    axes.barh(names, [row["Times faster"] - 1 for row in rows], left=1, color="#3465a4")
    axes.plot([row["Target"] for row in rows], names, "|", color="#e07b00", markersize=14, markeredgewidth=2)
    axes.tick_params(labelsize="small")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tables", default=",".join(table.__name__ for table in TABLES), help="default: %(default)s")
    parser.add_argument("--race", help="only print the races whose function in races/ has this in its name")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.race:
        for row in peers(options.device, options.race):
            print(markdown_line(row), flush=True)
        return

    for table in (table for table in TABLES if table.__name__ in options.tables.split(",")):
        rows = []
        for row in table(options.device):
            print(markdown_line(row), flush=True)
            rows.append(row)
        replace_section(_PAGE, table.__name__, "\n".join(markdown_lines(rows)))
        if table is peers:
            _plot(rows, _PAGE.with_suffix(".png"))
            headlines.write()


main()
