"""Publish finished studies: `python -m benchmarks.results runs/STUDY ...`."""

import shutil
import sys
from pathlib import Path

import pandas as pd
from diffopt.tasks.tables import as_markdown

from .pages import DOCS, replace_section


def publish(folder: Path) -> None:
    """Copy the study's runs to docs/results/, and rewrite its table in docs/results.md."""
    (DOCS / "results").mkdir(exist_ok=True)
    shutil.copy(folder / "results.csv", DOCS / "results" / f"{folder.name}.csv")
    summary = pd.read_csv(folder / "summary.csv")
    if summary["dataset"].nunique() > 1:
        table = summary.pivot(index="method", columns="dataset", values="mean").reset_index()
    else:
        table = summary[["method", "mean", "low", "high", "behind_best", "behind_low", "behind_high", "p_value"]]
        table = table.rename(columns={"mean": summary["metric"][0]})
    replace_section(
        DOCS / "results.md",
        folder.name,
        as_markdown(table.round(4).rename(columns=lambda name: name.replace("_", " "))),
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        publish(Path(argument))
