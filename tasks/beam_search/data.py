"""Aligned sentences: Multi30k, a generated set, or a user's two files."""

import random
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from diffopt.arguments import one_of, whole_number

from ..core.batches import Batch, padded, rows_of_like_length
from ..core.data import Schema, Splits, TaskData
from ..core.sources import Source, fetch
from ..readers.aligned import read_aligned, read_lines, read_pairs
from .tokenizer import PADDING, Tokenizer, train_tokenizer

Pairs = list[tuple[str, str]]

_SITE = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
_MULTI30K_MD5 = {
    "test_2016_flickr.de": "efd67d314d98489b716b145475101932",
    "test_2016_flickr.en": "ff2c0fcb4893a13bd73414306bc250ae",
    "test_2016_flickr.fr": "08dc7cd4a662f31718412de95ca9bfe3",
    "train.de": "81ff90b99829c0cd4b1b587d394afd39",
    "train.en": "0065d13af80720a55ca8153d126e6627",
    "train.fr": "6cb767741dcad3931f966fefbc05203f",
    "val.de": "6e0e229eb049e3fc99a1ef02fb2d5f91",
    "val.en": "2b69aa9253948ac9f67e94917272dd40",
    "val.fr": "93fc564584b7e5ba410c761ea5a1c682",
}


def _multi30k(split: str, language: str) -> Path:
    name = f"{split}.{one_of('A language of Multi30k', language, ('de', 'en', 'fr'))}"
    return fetch(Source(f"multi30k/{name}.gz", f"{_SITE}/{name}.gz", f"md5:{_MULTI30K_MD5[name]}"))


def reversed_numbers(count: int = 2000) -> Pairs:
    """Generated data: digits, and their names in reverse order."""
    names, chance = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"], random.Random(0)
    rows = [chance.choices(range(10), k=chance.randint(3, 6)) for _ in range(count)]
    return [(" ".join(map(str, row)), " ".join(names[digit] for digit in row[::-1])) for row in rows]


@dataclass(eq=False, kw_only=True)
class TextData(TaskData):
    """Batches are (source tokens, rows, target tokens, the target's UTF-8 bytes). Sentences of like length go together.

    Args:
        dataset: "multi30k", whose test set is that of 2016, or "generated".
        file: Sentences, one on each line, or pairs with a tab between. To predict, the text to translate.
        target_file: Their translations. By default `file` with the target language as its suffix, and always so for
            `val_file` and `test_file`.
        source: The source language's suffix.
        target: The target language's suffix.
        vocabulary: Most pieces in each language's tokenizer, which is trained on the training sentences.
        encoding: Of the user's files, if it is not UTF-8, UTF-16 or Windows-1252.
    """

    dataset: str = "multi30k"
    batch_size: int = 64
    folds: int = 20
    validation: float = 0.05
    target_file: str | None = None
    source: str = "de"
    target: str = "en"
    vocabulary: int = 3000
    encoding: str | None = None

    evaluation_batch_size = 50
    examples = "sentence pairs"

    def load(self) -> Splits:
        parts = self._pairs()
        sides = zip(("source", "target"), zip(*parts[0], strict=True), strict=True)
        size = whole_number("vocabulary", self.vocabulary, 8)
        schema = self.stored_schema or {side: train_tokenizer(texts, size) for side, texts in sides}
        source, target, splits = Tokenizer(schema["source"]), Tokenizer(schema["target"]), []
        for pairs in parts:
            tokens, rows = _by_length(source.encode([text for text, _ in pairs]))
            texts = [pairs[row][1] for row in rows.tolist()]
            splits.append((tokens, rows, target.encode(texts), padded([list(t.encode()) for t in texts], torch.uint8)))
        return Splits(splits[0], splits[1], splits[2], schema)

    def _pairs(self) -> list[Pairs]:
        if self.file is not None:
            source, *translations = self._with_translations(self.file)
            if translations:
                pairs = read_aligned(source, translations[0], self.encoding)
                self.assumed = [f"the translations are in {translations[0]} (data.target_file)"]
            else:
                pairs = read_pairs(source, (self.source, self.target), self.encoding)
                self.assumed = ["each line has a sentence, a tab and its translation"]
            self.preview = pd.DataFrame(pairs[:5], columns=["source", "target"])
        elif one_of("dataset", self.dataset, ("multi30k", "generated")) == "generated":
            pairs = reversed_numbers()
        else:
            splits = ("train", "val", "test_2016_flickr")
            return [read_aligned(_multi30k(split, self.source), _multi30k(split, self.target)) for split in splits]
        contents = ("\n".join(pair).encode() for pair in pairs)
        parts = self.split_rows(len(pairs)) if self.file is None else self.split_examples(contents)
        return [[pairs[row] for row in rows.tolist()] for rows in parts]

    def users_files(self) -> list[Path]:
        files = filter(None, (self.file, self.val_file, self.test_file))
        return [path for file in files for path in self._with_translations(file, must_exist=False)]

    def _with_translations(self, file: str, must_exist: bool = True) -> list[Path]:
        """The file, and that of its translations unless it holds pairs."""
        if self.target_file and file not in (self.val_file, self.test_file):
            return [Path(file), Path(self.target_file)]
        plain = Path(file.removesuffix(".gz")).with_suffix(f".{self.target}")
        beside = [path for path in (plain, Path(f"{plain}.gz")) if path.exists() and path != Path(file)]
        if Path(file).exists() and self._holds_pairs(Path(file)):
            return [Path(file)]
        if must_exist and not beside:
            raise FileNotFoundError(f"Found no translations of {file}: put them at {plain}, or set data.target_file")
        return [Path(file), *beside[:1]]

    def _holds_pairs(self, path: Path) -> bool:
        """Whether most lines have a tab, whatever the file is called."""
        lines = list(filter(None, read_lines(path, self.encoding)))
        return 2 * sum("\t" in line for line in lines) > len(lines)

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        lines = read_lines(path, self.encoding)
        if self._holds_pairs(path):
            lines = [source for source, _ in read_pairs(path, (self.source, self.target), self.encoding)]
        return _by_length(Tokenizer(schema["source"]).encode(lines))

    def batch_rows(self, steps: int, generator: torch.Generator) -> list[Tensor]:
        source, _, target, _ = self.splits.train
        lengths = (target != PADDING).sum(1) + (source != PADDING).sum(1) / 3
        return rows_of_like_length(lengths, 2, steps, generator)

    def prepare_batch(self, batch: Batch, generator: torch.Generator | None) -> Batch:
        return tuple(each if each.ndim == 1 else each[:, : int((each != PADDING).sum(1).max())] for each in batch)


def _by_length(tokens: Tensor) -> Batch:
    rows = (tokens != PADDING).sum(1).argsort(stable=True)
    return tokens[rows], rows
