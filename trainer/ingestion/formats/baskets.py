"""Readers for one basket per line or row: `--format lines` and `--format baskets`."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.formats.basket_layout import BasketLayout, TextRow, are_basket_rows
from item2vec.trainer.ingestion.formats.header import NEARLY_ALL
from item2vec.trainer.ingestion.formats.json_records import iter_document_values
from item2vec.trainer.ingestion.formats.text import (
    BLOCK_CHARACTERS,
    READ_BLOCK_SIZE,
    TextFile,
    iter_checked_lines,
    split_into_batches,
)
from item2vec.trainer.ingestion.parsing.column_names import is_known_column
from item2vec.trainer.ingestion.parsing.tables import BATCH_ROWS, RECORD_COLUMN, SourceTable, make_corrupt_file_error
from item2vec.trainer.ingestion.parsing.values import cast_to_text, compute_true_fraction

SAMPLE_ROWS = 1000
BATCH_CELLS = 500_000
_DETECTION_ROWS = 200  # inspected by `detect_basket_format`
_MIN_LIST_CELL_FRACTION = 0.3  # of a single column's cells with a separator; above it, the cells are baskets
_MAX_COMMAS_PER_SPACE = 0.7  # in space-separated lines
_COMMENT_PATTERN = re.compile(r"sep=.?$|# |```")  # matches the start of a row that is not a basket


def _read_sample_lines(text: TextFile) -> list[str]:
    return [line for line in text.read_prefix(READ_BLOCK_SIZE).splitlines() if line.strip()]


def _reject_comma_separated_lines(text: TextFile) -> None:
    """Raise `InputError` if most lines have a comma with no space after it, which is rare in prose and in ids."""
    lines = _read_sample_lines(text)[:SAMPLE_ROWS]
    has_comma_lists = compute_true_fraction(re.search(r"\w,\w", line) for line in lines) > 0.5
    sample = "".join(lines)
    if has_comma_lists and sample.count(",") > _MAX_COMMAS_PER_SPACE * sample.count(" "):
        raise InputError(
            f"{text.name} has commas between its items, but --format lines splits at spaces. Give --format baskets."
        )


def _parse_lines(block: str) -> pa.Table:
    baskets = pc.ascii_split_whitespace(pa.array(block.replace("\r\n", "\n").replace("\r", "\n").split("\n")))
    table = pa.table({"item": pc.list_flatten(baskets), RECORD_COLUMN: pc.list_parent_indices(baskets)})
    return table.filter(pc.not_equal(table["item"], ""))


def read_lines(text: TextFile) -> SourceTable:
    """Read one sentence per line, split at whitespace, as a table with one row per item."""
    _reject_comma_separated_lines(text)
    table = SourceTable.from_batches(text.name, map(_parse_lines, text.iter_blocks(BLOCK_CHARACTERS)))
    return replace(table, sample=table.sample.slice(0, SAMPLE_ROWS))  # the schema is known, so a small sample is enough


def _detect_separator(lines: list[str]) -> str:
    """Prefer a tab, `;` or `|` to a comma, which also occurs in names. With none of them, ids are split at spaces."""
    unquoted_lines = [re.sub(r'"[^"]*"', "", line) for line in lines]
    line_counts = {separator: sum(separator in line for line in unquoted_lines) for separator in "\t;|,"}
    if max_count := max(line_counts.values()):
        return next(separator for separator, count in line_counts.items() if count >= 0.5 * max_count)
    id_fraction = compute_true_fraction(re.search(r"\d", word) for line in unquoted_lines for word in line.split())
    return " " if id_fraction > NEARLY_ALL else ","


def iter_text_rows(text: TextFile) -> Iterator[TextRow]:
    """Yield the cells of each line, or the entries of each inner array of a JSON array of arrays."""
    lines = _read_sample_lines(text)
    if re.match(r"\s*\[\s*\[", "".join(lines[:2])):
        for entries, _ in iter_document_values(text):
            yield [entry for entry in entries if isinstance(entry, str)] if isinstance(entries, list) else []
    elif compute_true_fraction(re.fullmatch(r"\[.*\]|\{.*\}", line.strip()) for line in lines) > NEARLY_ALL:
        yield from ([line] for line in iter_checked_lines(text))  # one list literal per line, which is split later
    else:
        try:
            yield from csv.reader(iter_checked_lines(text), delimiter=_detect_separator(lines), skipinitialspace=True)
        except csv.Error:
            raise make_corrupt_file_error(text.name, "a quote is never closed") from None


def iter_table_rows(table: SourceTable) -> Iterator[TextRow]:
    """Yield the column names of `table`, then each of its rows as text."""
    header = [name for name in table.sample.column_names if name != RECORD_COLUMN]
    yield header
    slice_rows = 1 + BATCH_CELLS // max(len(header), 1)
    for batch in table.iter_batches(header):
        for start in range(0, len(batch), slice_rows):
            columns = batch.slice(start, slice_rows).select(header).columns
            texts = [cast_to_text(combine_chunks(column)).fill_null("").to_pylist() for column in columns]
            yield from map(list, zip(*texts, strict=True))


def _trim_cells(rows: Iterable[TextRow]) -> list[TextRow]:
    return [[cell.strip() for cell in row] for row in rows]


def read_baskets(name: str, rows: Iterable[TextRow], settings: FileSettings) -> SourceTable:
    """Convert `rows` of one basket each to a table with one row per item, plus the basket's metadata columns."""
    data_rows = (row for row in rows if any(map(str.strip, row)) and not _COMMENT_PATTERN.match(row[0]))
    sample = _trim_cells(next(split_into_batches(data_rows, BATCH_CELLS, SAMPLE_ROWS), []))
    if not sample:
        return SourceTable.from_batches(name, [])
    layout = BasketLayout.from_rows(sample, settings)
    body = chain(sample[layout.first_data_row :], data_rows)
    return SourceTable.from_batches(name, map(layout.convert_batch, split_into_batches(body, BATCH_CELLS, BATCH_ROWS)))


def detect_basket_format(table: SourceTable) -> str | None:
    """Return the `--format` to suggest for a `table` that failed to read as order lines: baskets, lines or None."""
    if RECORD_COLUMN in table.sample.column_names:
        return None
    rows = table.first_rows or iter_table_rows(SourceTable.from_batches(table.name, [table.sample[:_DETECTION_ROWS]]))
    rows = _trim_cells(islice(filter(any, rows), _DETECTION_ROWS))
    if not rows:
        return None
    if rows[0][0].startswith("["):
        return "baskets"
    if max(map(len, rows)) > 1:
        return "baskets" if are_basket_rows(rows) else None
    if compute_true_fraction(re.search("[,;|]", row[0]) for row in rows) > _MIN_LIST_CELL_FRACTION:
        return "baskets"
    has_spaces = compute_true_fraction(" " in row[0] for row in rows) > _MIN_LIST_CELL_FRACTION
    return "lines" if has_spaces and not is_known_column(rows[0][0]) else None
