"""Texts with one sentence a line."""

from pathlib import Path

from .text import read_text


def read_lines(path: str | Path) -> list[str]:
    """Every line, the empty ones too."""
    text = read_text(Path(path))
    return [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []


def read_aligned(source: str | Path, target: str | Path) -> list[tuple[str, str]]:
    """Pairs of a sentence and its translation. Lines that are empty in both files are no pair."""
    sources, targets = read_lines(source), read_lines(target)
    for lines in (sources, targets):
        while lines and not lines[-1]:
            lines.pop()
    if len(sources) != len(targets):
        shorter = min(len(sources), len(targets))
        raise ValueError(
            f"{source} has {len(sources)} lines but {target} has {len(targets)}, so line {shorter + 1} has no partner"
        )
    if not sources:
        raise ValueError(f"{source} holds no sentences")
    return [pair for pair in zip(sources, targets, strict=True) if any(pair)]
