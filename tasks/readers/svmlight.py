"""Queries and their documents in SVMlight's format."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_svmlight_file
from torch import Tensor

from .text import numbered_lines

_MOST_DENSE_ENTRIES = 2**31


class Documents(NamedTuple):
    """One row a document, in the file's order.

    Attributes:
        features: (documents, features). Column j is the file's feature j, so column 0 is empty if it counts from 1.
        relevance: (documents,).
        queries: (documents,) ids.
    """

    features: Tensor
    relevance: Tensor
    queries: Tensor


def read_svmlight(path: str | Path) -> Documents:
    """Read lines of `RELEVANCE qid:ID INDEX:VALUE ... # comment`. A query's lines need not be together."""
    path = Path(path)
    lines = [(number, line) for number, line in numbered_lines(path) if not line.startswith("#")]
    if not lines:
        raise ValueError(f"{path} holds no documents")
    try:
        return _parse([line for _, line in lines])
    except ValueError as whole_error:
        for number, line in lines:
            try:
                _parse([line])
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}") from error
        raise ValueError(f"{path}: {whole_error}") from whole_error


def _parse(lines: list[str]) -> Documents:
    try:
        sparse, relevance, queries = load_svmlight_file(
            io.BytesIO("\n".join(lines).encode()), dtype=np.float32, zero_based=True, query_id=True
        )
    except (ValueError, OverflowError) as error:
        raise ValueError(f"expected RELEVANCE qid:ID INDEX:VALUE ..., with ascending indices ({error})") from error
    if len(queries) != len(relevance):
        raise ValueError("the query id is missing; write qid:ID after the relevance")
    if not (np.isfinite(sparse.data).all() and np.isfinite(relevance).all() and (relevance >= 0).all()):
        raise ValueError("values must be finite, and the relevance must not be negative")
    if sparse.shape[0] * sparse.shape[1] > _MOST_DENSE_ENTRIES:
        raise ValueError(
            f"{sparse.shape[0]:,} documents of {sparse.shape[1]:,} features are too many to hold as a dense table"
        )
    return Documents(torch.from_numpy(sparse.toarray()), torch.from_numpy(relevance).float(), torch.from_numpy(queries))
