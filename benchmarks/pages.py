"""Rewrite the generated parts of a Markdown page."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def replace_section(page: Path, name: str, text: str) -> None:
    """Put `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    before, _, after = re.split(f"<!-- /?{name} -->", page.read_text())
    page.write_text(f"{before}<!-- {name} -->\n\n{text.strip()}\n\n<!-- /{name} -->{after}")
