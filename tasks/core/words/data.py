"""Annotated sentences: the English Web Treebank, or a user's file."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from diffopt.arguments import one_of

from ...readers.sentences import SentenceFile, read_sentences
from ..batches import Batch, held_or_lazy, rows_of_like_length, take
from ..data import Schema, Splits, TaskData
from ..files import write_atomically
from ..sources import Source, fetch
from .spelling import PADDING, known_parts, spelled

_SITE = (
    "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/824b3145bb46afc2f8ac7f175ef034d17be26f57"
)
_EWT_MD5 = {
    "train": "f0f21fab2eb451c48b2028d6b164d312",
    "dev": "0d4639a1f70d87b32d5e70dc0762db1f",
    "test": "ad86a8e60f9e2b3da85a00e83de4c537",
}
_LONG_SENTENCE = 1000


@cache
def _treebank(path: Path) -> SentenceFile:
    return read_sentences(path)


def _ewt(split: str) -> SentenceFile:
    name = f"en_ewt-ud-{split}.conllu"
    return _treebank(fetch(Source(f"ud-ewt/{name}", f"{_SITE}/{name}", f"md5:{_EWT_MD5[split]}")))


@dataclass(eq=False, kw_only=True)
class WordData(TaskData):
    """Batches are (parts of words, line numbers, *annotations). Sentences of like length go together.

    Args:
        dataset: "ud-ewt", with its own splits.
        file: CoNLL-U, or columns with a word on each line and an empty line after each sentence. Its sentences are cut
            into folds.
        word: The column of the words, by its number from 1. By default CoNLL-U's FORM, or else the first.
        encoding: If it is not UTF-8, UTF-16 or Windows-1252.
    """

    dataset: str = "ud-ewt"
    batch_size: int = 64
    folds: int = 10
    word: int | None = None
    encoding: str | None = None

    evaluation_batch_size = 128
    examples = "sentences"
    longest_sentence = 20_000

    @abstractmethod
    def annotations(self, files: list[SentenceFile], schema: Schema) -> list[list[list[int]]]:
        """For each kind, a number for each word of the files' sentences. What a new schema lacks is added to it."""

    @abstractmethod
    def output_columns(self, file: SentenceFile, schema: Schema) -> dict[str, int]:
        """Where in the file each column of the predictions goes."""

    def load(self) -> Splits:
        if self.file is None:
            one_of("dataset", self.dataset, ("ud-ewt",))
            files = [_ewt(split) for split in _EWT_MD5]
        else:
            files = [read_sentences(self.file, self.encoding)]
            self.preview = pd.DataFrame(map(files[0].fields, files[0].sentences[0])).rename(
                columns=lambda place: place + 1
            )
        self.assumed, self._predicted, schema = list(files[0].assumed), files[-1], dict(self.stored_schema or {})
        words, annotations = self._words(files), self.annotations(files, schema)
        if self.file is None:
            parts = torch.arange(len(words)).split([len(file.sentences) for file in files])
        else:
            contents = ("\n".join(sentence).encode() for sentence in words)
            parts = self.split_examples(contents)
        if "parts" not in schema:
            schema["parts"] = known_parts(words[row] for row in parts[0].tolist())
        tensors, lengths = self._tensors(files, words, schema, annotations)
        train, validation, test = (rows[lengths[rows].argsort(stable=True)] for rows in parts)
        self._training_lengths = lengths[train]
        return Splits(take(tensors, train), take(tensors, validation), take(tensors, test), schema)

    def _words(self, files: list[SentenceFile]) -> list[list[str]]:
        """A sentence may be long, but if most of them are, the file lacks its empty lines."""
        sentences = sorted((sentence for file in files for sentence in file.sentences), key=len)
        for sentence, most in (
            (sentences[(len(sentences) - 1) // 2], _LONG_SENTENCE),
            (sentences[-1], self.longest_sentence),
        ):
            if len(sentence) > most:
                raise ValueError(
                    f"{files[0].path}, line {sentence[0]}: a sentence of {len(sentence):,} words starts here, which is "
                    f"more than {most:,}. Put an empty line after each sentence."
                )
        columns = [file.column(self.word or 1 + file.is_conllu, "data.word") for file in files]
        return [words for file, column in zip(files, columns, strict=True) for words in file.values(column)]

    def _tensors(
        self, files: list[SentenceFile], words: list[list[str]], schema: Schema, annotations: list[list[list[int]]]
    ) -> tuple[Batch, Tensor]:
        """Also the sentences' lengths. If padding them all would take much memory, each batch is padded when drawn."""
        lengths = torch.tensor(list(map(len, words)))
        longest, starts = int(lengths.max()), lengths.cumsum(0) - lengths
        # A parser scores every pair of a sentence's words.
        self.evaluation_batch_size = max(1, min(type(self).evaluation_batch_size, 2**24 // longest**2))
        lines: list[Any] = [sentence for file in files for sentence in file.sentences]
        columns = [torch.from_numpy(np.fromiter(chain.from_iterable(each), np.int64)) for each in (lines, *annotations)]
        columns.insert(0, spelled(list(chain.from_iterable(words)), schema["parts"]))
        size = longest * sum(column[0].nbytes for column in columns)
        return tuple(
            held_or_lazy(partial(_padded, column, starts, lengths), len(words), size) for column in columns
        ), lengths

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        self._predicted = read_sentences(path, self.encoding)
        tensors, lengths = self._tensors([self._predicted], self._words([self._predicted]), schema, [])
        return take(tensors, lengths.argsort(stable=True))

    def write_back(self, table: pd.DataFrame, schema: Schema, path: Path) -> None:
        """The file that was predicted, with the table's columns in it. The table is indexed by line number."""
        places = self.output_columns(self._predicted, schema)
        write_atomically(
            path,
            self._predicted.with_columns({place: table[name].astype(str).to_dict() for name, place in places.items()}),
        )

    def batch_rows(self, steps: int, generator: torch.Generator) -> list[Tensor]:
        """A very long sentence is a batch of its own, so that no others are padded to it."""
        lengths = self._training_lengths  # They ascend.
        usual = max(1, int((lengths <= _LONG_SENTENCE).sum()))
        alone = list(torch.arange(usual, len(lengths))[:, None])
        return [*alone, *rows_of_like_length(lengths[:usual], 4, min(steps, usual), generator)]

    def prepare_batch(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        longest = int((batch[1] != PADDING).sum(1).max())
        return tuple(tensor[:, :longest] for tensor in batch)


def numbered(values: list[list[str]], schema: Schema, key: str) -> list[list[int]]:
    """Each value's place in `schema[key]`, which lists these values if it is new. An unknown one gets -1."""
    names = schema.setdefault(key, sorted({value for sentence in values for value in sentence}))
    places = {name: place for place, name in enumerate(names)}
    return [[places.get(value, -1) for value in sentence] for sentence in values]


def _padded(words: Tensor, starts: Tensor, lengths: Tensor, sentences: Tensor) -> Tensor:
    """From an entry for each word of the file to (sentences, longest, ...), with 0 after each sentence's end."""
    places = torch.arange(int(lengths[sentences].max()))
    is_word = places < lengths[sentences, None]
    padded = words.new_zeros(*is_word.shape, *words.shape[1:])
    padded[is_word] = words[(starts[sentences, None] + places)[is_word]]
    return padded
