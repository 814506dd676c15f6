"""CSV and other delimited text: given a `Dialect`, stream the rows through Arrow's parser."""

import csv
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from item2vec.trainer.ingestion.formats.basket_layout import MIN_RAGGED_FRACTION
from item2vec.trainer.ingestion.formats.baskets import detect_basket_format
from item2vec.trainer.ingestion.formats.dialect import Dialect
from item2vec.trainer.ingestion.formats.text import BLOCK_CHARACTERS, MAX_ROW_LENGTH, TextFile, iter_checked_lines
from item2vec.trainer.ingestion.parsing.tables import (
    SKIP_BAD_ROWS_REMEDY,
    TOTAL_PATTERN,
    BadRowHandler,
    SourceTable,
    make_corrupt_file_error,
)

EXTENDED_SAMPLE_BLOCKS = 4
_FOOTER_SEARCH_CHARACTERS = 1000
_END_SENTINEL = "\x00end\x00"  # appended as a last row; an unclosed quote absorbs it
# A comment row has only punctuation, a total, a note about the export, or a label that ends in a colon.
_LABEL_PATTERN = r"[^\W\d][^\d,;|\t]*:(\W*$|\W+\d|\s[^,;|\t]*$)"
_COMMENT_PATTERN = re.compile(
    rf"\W*($|({TOTAL_PATTERN}|generated|exported|end of|\d+ (rows|records))\b|{_LABEL_PATTERN})|\s*#\s", re.I
)
_PROSE_PATTERN = re.compile(r"\W*[^\W\d]{2,}\W* \S")
_FOOTER_TOTALS_PATTERN = re.compile(r"(?:\n[^\W\d][^\d,\n]*: \D{0,4}\d[\d.' ]*,\d\d(?:\d[\d,.]*)?[^\d,\n]{0,5})+\s*\Z")


def _strip_footer_totals(block: str) -> str:
    """Remove final lines such as `Umsatz: 12,50`, whose comma is decimal, unless the rows above have such labels."""
    footer = _FOOTER_TOTALS_PATTERN.search(block, max(len(block) - _FOOTER_SEARCH_CHARACTERS, 0))
    if footer is None or re.search(r": \D{0,4}\d", block[: footer.start()][-_FOOTER_SEARCH_CHARACTERS:]):
        return block
    return block[: footer.start() + 1]


class DelimitedReader:
    """Reads the rows of a delimited file as strings, and reports malformed rows to `bad_rows`."""

    def __init__(self, text: TextFile, dialect: Dialect, bad_rows: BadRowHandler) -> None:
        self._text, self._dialect, self._bad_rows = text, dialect, bad_rows
        self._separator, self._column_count = dialect.separator, len(dialect.header)
        self._sample = self._parse_sample() if dialect.header else pa.table({})

    def to_source_table(self) -> SourceTable:
        return SourceTable(
            self._text.name,
            self._sample,
            self._iter_batches,
            locate_row=lambda row: f"line {self._locate_row(row, is_valid=True)[0]}",
            read_extended_sample=self._read_extended_sample,
            first_rows=self._dialect.first_rows,
        )

    def _replace_double_colons(self, block: str) -> str:
        return block.replace("::", "\t") if self._dialect.is_colon_separated else block

    def _parse_sample(self) -> pa.Table:
        """Return the non-empty rows of the dialect's sample, which may end inside a quoted field."""
        block = _strip_footer_totals(self._dialect.sample_text)
        parsed = self._parse_block(block, self._dialect.header) or self._parse_block(f'{block}"', self._dialect.header)
        assert parsed
        is_filled = np.any([np.asarray(pc.binary_length(column)) > 0 for column in parsed[0].columns], axis=0)
        return parsed[0].filter(is_filled)

    def _locate_row(self, row_index: int, is_valid: bool) -> tuple[int, int]:
        """Return the line number and field count of row `row_index` among the valid rows, or the malformed ones.

        This rereads the file with Python's parser, so it is only for error messages.
        """
        skipped_count, line_offset = self._dialect.skipped_line_count, 0
        with closing(iter_checked_lines(self._text)) as lines, suppress(csv.Error):  # raised for an unclosed quote
            data_lines = map(self._replace_double_colons, islice(lines, skipped_count, None))
            reader = csv.reader(
                data_lines, delimiter=self._separator, skipinitialspace=self._dialect.skip_initial_space
            )
            for row in reader:
                has_valid_width = len(row) == self._column_count or (
                    self._dialect.is_ragged and 0 < len(row) < self._column_count
                )
                if has_valid_width == is_valid and (is_valid or not self._is_comment(self._separator.join(row))):
                    row_index -= 1
                if row_index < 0:
                    return skipped_count + line_offset + 1, len(row)
                line_offset = reader.line_num
        return skipped_count + line_offset, 0

    def _is_comment(self, row: str) -> bool:
        if re.fullmatch(f"(?i){TOTAL_PATTERN}", row.rpartition(self._separator)[2]) and row.startswith(self._separator):
            return True  # Google Analytics writes the label of its totals row after the last column
        is_within_width = row.count(self._separator) < self._column_count
        return bool(_COMMENT_PATTERN.match(row)) and (is_within_width or not row.strip(self._separator + " "))

    def _pad_line(self, line: str) -> str:
        """Append the separators that `line` lacks, unless it is empty or part of a multi-line field."""
        if not line or line.count('"') % 2:
            return line
        field_count = re.sub(r'"[^"]*"', "", line).count(self._separator) + 1
        return line + self._separator * (self._column_count - field_count)

    def _parse_block(self, block: str, columns: list[str]) -> tuple[pa.Table, list[str]] | None:
        """Return `columns` of the valid rows, and the text of the malformed rows; or None if a quote is unclosed."""
        rejected_rows: list[str] = []

        def reject_row(row: Any) -> str:
            rejected_rows.append(row.text)
            return "skip"

        if self._dialect.skip_initial_space:
            block = block.replace(f'{self._separator} "', f'{self._separator}"')
        if self._dialect.is_ragged:
            block = "\n".join(map(self._pad_line, re.split(r"\r\n?|\n", block)))
        sentinel_row = _END_SENTINEL + self._separator * self._column_count  # one field too many, to be rejected
        data = f"{block}\n{sentinel_row}".encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=self._dialect.header, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, invalid_row_handler=reject_row
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(columns, pa.string()), include_columns=columns
            ),
        )
        if rejected_rows[-1:] != [sentinel_row]:
            return None
        return table, [row for row in rejected_rows[:-1] if not self._is_comment(row)]

    def _read_to_closing_quote(self, file: IO[str]) -> str:
        """Read through the next line with an odd number of quotes, or until `MAX_ROW_LENGTH` characters."""
        lines, character_count = [], 0
        while character_count < MAX_ROW_LENGTH and (line := self._text.read_line(file)):
            lines.append(line)
            character_count += len(line)
            if line.count('"') % 2:
                break
        return "".join(lines)

    def _iter_blocks(self, columns: list[str]) -> Iterator[tuple[str, pa.Table, list[str]]]:
        """Yield each block's text, valid rows and malformed rows. Raises `InputError` for an unclosed quote."""
        with self._text.open() as file:
            for _ in range(self._dialect.skipped_line_count):
                file.readline()
            while block := file.read(BLOCK_CHARACTERS) + self._text.read_line(file):
                is_last_block = len(block) < BLOCK_CHARACTERS
                block = self._replace_double_colons(_strip_footer_totals(block) if is_last_block else block)
                while not (parsed := self._parse_block(block, columns)):
                    can_extend = len(block) < BLOCK_CHARACTERS + MAX_ROW_LENGTH
                    if not can_extend or not (continuation := self._read_to_closing_quote(file)):
                        line_number, _ = self._locate_row(0, is_valid=False)
                        raise make_corrupt_file_error(
                            self._text.name, f"a quote opened on or after line {line_number} is never closed"
                        )
                    block += self._replace_double_colons(continuation)
                yield block, *parsed

    def _read_extended_sample(self, columns: list[str]) -> pa.Table:
        blocks = islice(self._iter_blocks(list(dict.fromkeys(columns))), EXTENDED_SAMPLE_BLOCKS)
        return pa.concat_tables([table for _, table, _ in blocks])

    def _drop_footer_lines(self, malformed_rows: list[str], block: str) -> list[str]:
        """Return `malformed_rows` without complete lines of prose, in any language, at the end of the file."""
        if len(block) >= BLOCK_CHARACTERS or not block.endswith(("\n", "\r")):
            return malformed_rows
        for line in reversed(block.splitlines()):
            if malformed_rows[-1:] == [line] and _PROSE_PATTERN.match(line) and self._separator not in line:
                malformed_rows = malformed_rows[:-1]
            elif not self._is_comment(line):
                break
        return malformed_rows

    def _report_malformed_rows(self, malformed_rows: list[str], block: str) -> None:
        """Raise `InputError` if the file is truncated. Otherwise report the rows, with the most likely remedy."""
        is_short = malformed_rows[-1].count(self._separator) < self._column_count - 1
        if is_short and block.endswith(malformed_rows[-1]):
            raise make_corrupt_file_error(self._text.name, "it ends in the middle of a row")
        line_number, field_count = (0, 0) if self._bad_rows.should_skip else self._locate_row(0, is_valid=False)
        remedy = SKIP_BAD_ROWS_REMEDY
        if (
            self._dialect.wide_row_fraction > MIN_RAGGED_FRACTION
            and len(self._dialect.first_rows) > 3
            and detect_basket_format(self.to_source_table()) == "baskets"
        ):
            remedy = "If each row is a whole basket, give --format baskets. If not, correct the file."
        elif not len(self._sample):
            remedy = "Correct the header."
        problem = f"it has {field_count} fields, and the header has {self._column_count}"
        self._bad_rows.report(f"{self._text.name}, line {line_number}", problem, len(malformed_rows), remedy)

    def _iter_batches(self, columns: list[str]) -> Iterator[pa.Table]:
        for block, table, malformed_rows in self._iter_blocks(columns):
            if malformed_rows and (malformed_rows := self._drop_footer_lines(malformed_rows, block)):
                self._report_malformed_rows(malformed_rows, block)
            yield table
