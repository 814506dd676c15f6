"""Text files: encoding detection, and reading with limits on the length and width of a row."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import chardet

from item2vec.index.core.errors import InputError

READ_BLOCK_SIZE = 2**18  # bytes or characters per read
BLOCK_CHARACTERS = 2**22  # parsed at a time
MAX_ROW_LENGTH = 2**24  # characters
MAX_COLUMNS = 20_000  # a spreadsheet has at most 16,384


def make_row_too_long_error(name: str) -> InputError:
    return InputError(
        f"{name} has a row of over {MAX_ROW_LENGTH // 10**6} million characters. Export it with one row per line."
    )


def split_lines(block: str) -> list[str]:
    """Split `block` at CR and LF, keeping the line endings. `str.splitlines` also splits at valid cell characters."""
    return io.StringIO(block, newline="").readlines()


def split_into_batches(
    rows: Iterable[Any], max_size: int, max_rows: int | None = None, get_size: Callable[[Any], int] = len
) -> Iterator[list[Any]]:
    """Yield batches of `rows`, each ending at `max_rows` rows or as soon as its total size exceeds `max_size`."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += get_size(row)
        if len(batch) == max_rows or size > max_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _sample_non_ascii_bytes(file: IO[bytes]) -> bytes:
    """Return the first non-ASCII lines, which are the best evidence of the encoding, or `b""` if there are none."""
    while block := file.read(READ_BLOCK_SIZE) + file.readline(READ_BLOCK_SIZE):
        if b"\0" in block:
            return block
        if not block.isascii():
            return b"\n".join(line for line in block.splitlines() if not line.isascii())
        if b"\n" not in block and b"\r" not in block:  # either JSON, which is UTF-8, or an unbounded row
            break
    return b""


def _detect_encoding(file: IO[bytes]) -> str | None:
    """Return the name of the encoding, or None for binary data."""
    sample = _sample_non_ascii_bytes(file)
    if not sample:
        return "utf-8"
    return chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]


@dataclass
class TextFile:
    """A text file of known encoding that can be opened repeatedly."""

    name: str
    open_bytes: Callable[[], IO[bytes]]
    encoding: str

    @classmethod
    def from_opener(cls, name: str, open_bytes: Callable[[], IO[bytes]], encoding: str | None) -> "TextFile":
        """Detect the encoding if `encoding` is None. Raises `InputError` for binary data or an unknown encoding."""
        if encoding is None:
            with open_bytes() as file:
                encoding = _detect_encoding(file)
        if encoding is None:
            raise InputError(f"{name} is not text or a supported binary format. Export it as CSV.")
        try:
            return cls(name, open_bytes, codecs.lookup(encoding).name)
        except LookupError:
            raise InputError(f"--encoding: {encoding} is not a known encoding. Give one such as cp1252.") from None

    def open(self) -> IO[str]:
        """Open the file without translating line endings. A UTF-8 byte order mark is skipped."""
        return io.TextIOWrapper(
            self.open_bytes(), "utf-8-sig" if self.encoding == "utf-8" else self.encoding, newline=""
        )

    def read_prefix(self, length: int = 1000) -> str:
        """Return the first `length` characters. The default is enough to recognise a format."""
        with self.open() as file:
            return file.read(length)

    def read_line(self, file: IO[str]) -> str:
        """Read to the end of the current line. Raises `InputError` after `MAX_ROW_LENGTH` characters."""
        line = file.readline(MAX_ROW_LENGTH)
        if len(line) == MAX_ROW_LENGTH:
            raise make_row_too_long_error(self.name)
        return line

    def iter_blocks(self, block_length: int) -> Iterator[str]:
        """Yield blocks of `block_length` characters, each extended to the end of its last line."""
        with self.open() as file:
            while block := file.read(block_length) + self.read_line(file):
                yield block


def iter_checked_lines(text: TextFile) -> Generator[str]:
    """Yield the lines. Raises `InputError` above `MAX_COLUMNS` fields, whose cells would take too much memory."""
    for line in chain.from_iterable(map(split_lines, text.iter_blocks(READ_BLOCK_SIZE))):
        if len(line) > MAX_COLUMNS and max(map(re.sub(r'"[^"]*("|$)', "", line).count, ",;\t")) > MAX_COLUMNS:
            raise InputError(f"{text.name} has a row of over {MAX_COLUMNS:,} columns. Export it with one row per item.")
        yield line
