"""Read and rewrite the generated parts of a Markdown page."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

DOCS = Path(__file__).parents[1] / "docs"


def replace_section(page: Path, name: str, text: str) -> None:
    """Put `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    before, _, after = re.split(f"<!-- /?{name} -->", page.read_text())
    page.write_text(f"{before}<!-- {name} -->\n\n{text.strip()}\n\n<!-- /{name} -->{after}")


def _cell(heading: str, value: Any) -> str:
    if isinstance(value, str) or math.isnan(value):
        return value if isinstance(value, str) else ""
    return f"{value:.0e}" if "error" in heading and value else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown_line(row: dict[str, Any]) -> str:
    return f"| {' | '.join(_cell(*item) for item in row.items())} |"


def markdown_lines(rows: list[dict[str, Any]]) -> list[str]:
    return [f"| {' | '.join(rows[0])} |", "|" + "---|" * len(rows[0]), *map(markdown_line, rows)] if rows else []


def markdown_table(table: pd.DataFrame) -> str:
    """Its cells are our own Markdown, so links stay links."""
    return "\n".join(markdown_lines(table.to_dict("records")))
