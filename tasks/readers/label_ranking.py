"""Label-ranking files."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from diffopt._arguments import one_of

from .text import numbered_lines

Integers = Literal["ranks", "orderings"]


class LabelRankings(NamedTuple):
    """Attributes:
    features: (rows, features).
    ranks: (rows, labels), 1 for the best.
    """

    features: Tensor
    ranks: Tensor


def read_label_ranking(path: str | Path, integers: Integers = "ranks") -> LabelRankings:
    """Read a CSV file whose first line is `rows,features,labels`, and whose rows hold features and then integers.

    Args:
        path: The file, plain or gzipped.
        integers: "ranks" if column j is the rank of label j; "orderings" if it is the label in place j.
    """
    path = Path(path)
    one_of("integers", integers, ("ranks", "orderings"))
    lines = numbered_lines(path)
    counts = lines[0][1].split(",") if lines else []
    if len(counts) != 3 or not all(count.strip().isdecimal() and int(count) > 0 for count in counts):
        raise ValueError(f"{path}, line 1: expected the three counts rows,features,labels")
    rows, features, labels = map(int, counts)
    if len(lines) - 1 != rows:
        raise ValueError(f"{path}: the first line promises {rows} rows, but {len(lines) - 1} follow")
    table = np.stack([_numbers(path, number, line, features + labels) for number, line in lines[1:]])
    places = table[:, features:]
    for row in np.flatnonzero((np.sort(places) != np.arange(1, labels + 1)).any(1)):
        raise ValueError(f"{path}, line {lines[row + 1][0]}: the last {labels} values must be 1 to {labels}, each once")
    ranks = places if integers == "ranks" else places.argsort(1) + 1
    return LabelRankings(
        torch.tensor(table[:, :features], dtype=torch.float32), torch.tensor(ranks, dtype=torch.float32)
    )


def _numbers(path: Path, number: int, line: str, count: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float64]]:
    try:
        values = np.array(line.split(","), dtype=np.float64)
    except ValueError as error:
        raise ValueError(f"{path}, line {number}: {error}") from error
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(f"{path}, line {number}: expected {count} finite numbers, found {np.isfinite(values).sum()}")
    return values
