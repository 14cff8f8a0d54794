"""From a file's bytes to its lines."""

import codecs
import gzip
import re
import unicodedata
import zlib
from pathlib import Path


def read_bytes(path: Path) -> bytes:
    """A file's content, unzipped if it is gzipped."""
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from error


def read_text(path: Path) -> str:
    return decode(path, read_bytes(path))


def decode(path: Path, content: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, and make every line end in a line feed."""
    encodings = ["utf-8-sig", "cp1252"]
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return unicodedata.normalize("NFC", re.sub("\r\n?", "\n", text))
    raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers from 1."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
