"""Sentences with a word on each line and an empty line between them: CoNLL-U, or plain columns."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .text import as_utf_8, read_bytes

_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_NAMED_COMMENT = re.compile(r"#\s*[\w.]+( \w+)? ?= ")


class Word(NamedTuple):
    """`line` counts from 1."""

    line: int
    fields: list[str]


@dataclass
class SentenceFile:
    """A file's sentences, with all that is needed to write it back.

    Attributes:
        path: For messages.
        lines: All of them, comments included.
        sentences: The words. CoNLL-U's ranges such as 3-4, and its empty nodes such as 8.1, are left out.
        separator: Between a line's fields.
        is_conllu: Whether it has that format's ten columns.
        assumed: What was guessed.
    """

    path: Path
    lines: list[str]
    sentences: list[list[Word]]
    separator: str
    is_conllu: bool
    assumed: list[str]

    @property
    def width(self) -> int:
        return len(self.sentences[0][0].fields)

    def column(self, name: str | int, setting: str) -> int:
        """The place, from 0, of a column that is given by its number from 1, or by its name in CoNLL-U."""
        if self.is_conllu and str(name).lower() in _CONLLU_COLUMNS:
            return _CONLLU_COLUMNS.index(str(name).lower())
        if not (str(name).isdecimal() and 1 <= int(name) <= self.width):
            names = f", or one of {', '.join(_CONLLU_COLUMNS)}" if self.is_conllu else ""
            raise ValueError(
                f"{self.path} has no column {name}. Set {setting} to a number from 1 to {self.width}{names}."
            )
        return int(name) - 1

    def values(self, column: int) -> list[list[str]]:
        return [[word.fields[column] for word in sentence] for sentence in self.sentences]

    def heads(self, column: int) -> list[list[int]]:
        """Each word's head, counted from 1, with 0 for the root. They are checked to make trees."""
        found = []
        for sentence in self.sentences:
            for line, fields in sentence:
                if not (fields[column].isdecimal() and int(fields[column]) <= len(sentence)):
                    raise ValueError(
                        f"{self.path}, line {line}: the head must be a number from 0 to {len(sentence)}, but is "
                        f"{fields[column]!r}"
                    )
            found.append([int(word.fields[column]) for word in sentence])
            ancestors = [0, *found[-1]]
            for _ in range(len(sentence).bit_length()):
                ancestors = [ancestors[each] for each in ancestors]
            if any(ancestors):
                raise ValueError(f"{self.path}, line {sentence[max(ancestors) - 1].line}: the heads form a cycle")
        return found

    def with_columns(self, columns: dict[int, dict[int, str]]) -> str:
        """The text with new values, by column and line number. Columns beyond the last are added in their order."""
        lines = list(self.lines)
        for line, fields in (word for sentence in self.sentences for word in sentence):
            changed = dict(enumerate(fields)) | {column: columns[column][line] for column in sorted(columns)}
            lines[line - 1] = self.separator.join(changed.values())
        return "\n".join(lines)


def read_sentences(path: str | Path, encoding: str | None = None) -> SentenceFile:
    """Read CoNLL-U, or columns that tabs or spaces separate. The file may be gzipped."""
    path, assumed = Path(path), list[str]()
    lines = as_utf_8(path, read_bytes(path), encoding, assumed).decode().split("\n")
    plain = [line.strip(" \t") for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    if not plain:
        raise ValueError(f"{path} holds no words")
    separator = "\t" if 2 * sum("\t" in line for line in plain) > len(plain) else " "

    def fields_of(line: str) -> list[str]:
        return [each.strip(" ") for each in re.split("\t" if separator == "\t" else "[ \t]+", line.strip(" \t"))]

    width = Counter(len(fields_of(line)) for line in plain).most_common(1)[0][0]
    is_conllu = width == len(_CONLLU_COLUMNS) and 2 * sum(line[0].isdecimal() for line in plain) > len(plain)
    sentences: list[list[Word]] = [[]]
    for number, line in enumerate(lines, 1):
        fields = fields_of(line)
        # In plain columns, a word may itself start with #.
        is_comment = line.startswith("#") and (is_conllu or len(fields) != width or _NAMED_COMMENT.match(line))
        if not line.strip() or line.startswith("-DOCSTART-"):
            sentences.append([])
        elif not is_comment:
            if len(fields) != width or "" in fields:
                found = sum(map(bool, fields))
                raise ValueError(
                    f"{path}, line {number}: found {found} columns, but the file has {width}. Put a word on each line."
                )
            if not is_conllu or _is_next_word(path, Word(number, fields), len(sentences[-1])):
                sentences[-1].append(Word(number, fields))
    if not any(sentences):
        raise ValueError(f"{path} holds no words")
    return SentenceFile(path, lines, [each for each in sentences if each], separator, is_conllu, assumed)


def _is_next_word(path: Path, word: Word, before: int) -> bool:
    """False for a line of CoNLL-U that is no word of its own."""
    name = word.fields[0]
    if not _CONLLU_ID.fullmatch(name) or (name.isdecimal() and int(name) != before + 1):
        raise ValueError(
            f"{path}, line {word.line}: the ID is {name!r}, but word {before + 1} is due. Each sentence counts from 1, "
            "and an empty line ends it."
        )
    return name.isdecimal()
