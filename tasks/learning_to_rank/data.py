"""Lists of documents, padded to one length."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd
import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from diffopt.arguments import one_of

from ..core.data import Batch, Schema, Splits, TaskData, scaling, take
from ..core.sources import Source, fetch
from ..readers.svmlight import Documents, read_svmlight

_LETOR = "https://www.microsoft.com/en-us/research/project/letor-learning-rank-information-retrieval/letor-4-0/"


def as_lists(documents: Documents) -> Batch:
    """Features, relevance, mask, and each document's row in the file, shaped (queries, longest list, ...)."""
    counts = documents.queries.unique(return_counts=True)[1]
    rows = pad_sequence(list(documents.queries.argsort(stable=True).split(counts.tolist())), True, -1)
    mask = rows >= 0
    return documents.features[rows] * mask[:, :, None], documents.relevance[rows] * mask, mask, rows


def _read_documents(path: Path, schema: Schema | None) -> Documents:
    """With the features of a trained model's schema, if there is one. A sparse file may lack the last ones."""
    documents = read_svmlight(path)
    absent = 0 if schema is None else len(schema["mean"]) - documents.features.shape[1]
    if absent < 0:
        raise ValueError(f"{path} has feature {documents.features.shape[1] - 1}, which the model was not trained on")
    return documents._replace(features=pad(documents.features, (0, absent)))


@lru_cache(maxsize=5)
def _mq2008(part: int) -> Documents:
    return read_svmlight(fetch(Source(f"mq2008/S{part + 1}.txt", _LETOR, None)))


@dataclass(eq=False, kw_only=True)
class QueryData(TaskData):
    """Batches are (features, relevance, mask, rows), one entry a query.

    Args:
        dataset: "mq2008", in LETOR's own five folds.
        file: An SVMlight file with query ids. Its queries are cut into folds.
    """

    dataset: str = "mq2008"
    batch_size: int = 32

    examples = "queries"

    def load(self) -> Splits:
        if self.file is not None:
            documents = _read_documents(Path(self.file), self.stored_schema)
            lists = as_lists(documents)
            self.assumed = [f"{len(documents.queries)} documents, of which those of higher relevance go first"]
            first = Documents(*(each[:5] for each in documents))
            self.preview = pd.DataFrame({"query": first.queries, "relevance": first.relevance}).join(
                pd.DataFrame(first.features.numpy())
            )
            train, validation, test = (take(lists, rows) for rows in self.split_rows(len(lists[0])))
        else:
            one_of("dataset", self.dataset, ("mq2008",))
            one_of("folds, for MQ2008,", self.folds, (5,))
            parts = [_mq2008((self.fold + offset) % 5) for offset in range(5)]
            joined = Documents(*map(torch.cat, zip(*parts[:3], strict=True)))
            train, validation, test = map(as_lists, (joined, *parts[3:]))
        return Splits(train, validation, test, scaling(train[0][train[2]]))

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        return as_lists(_read_documents(path, schema))

    def prepare_batch(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        longest = int(batch[2].sum(1).max())
        return tuple(tensor[:, :longest] for tensor in batch)
