"""The manual's samples run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if "```python" in page.read_text()])
def test_samples_run(name):
    """A page's samples share one namespace. It is a module, so that their classes can be pickled."""
    samples = re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL)
    Path("sample.py").write_text("\n".join(samples))
    runpy.run_path("sample.py")


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    targets = re.findall(r"\]\(([^)#]+)", PAGES[name].read_text())
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []
