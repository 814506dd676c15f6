"""Dialect detection: the separator, quoting and header of a delimited file, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.formats.header import (
    HEADER_SEARCH_ROWS,
    MAX_INSPECTED_NAMES,
    NEARLY_ALL,
    count_known_names,
    find_header,
    has_positional_columns,
    is_headerless,
    make_positional_names,
)
from item2vec.trainer.ingestion.formats.text import (
    BLOCK_CHARACTERS,
    MAX_ROW_LENGTH,
    TextFile,
    iter_checked_lines,
    split_into_batches,
)
from item2vec.trainer.ingestion.parsing.column_names import (
    ORDER_CONFIG,
    find_columns_by_synonym,
    is_known_column,
    strip_column_number,
)
from item2vec.trainer.ingestion.parsing.tables import deduplicate_names
from item2vec.trainer.ingestion.parsing.values import compute_true_fraction

SAMPLE_LINES = 5000
_PROBE_LINES = 20  # lines that are tested for a space, `::` or tab separator
_STANDARD_SEPARATOR_PATTERN = re.compile(r"[,;|\t]")
csv.field_size_limit(MAX_ROW_LENGTH + BLOCK_CHARACTERS)  # the whole sample may be one quoted field


@dataclass(frozen=True)
class Dialect:
    """How to parse a delimited file, and the sample from which that was detected."""

    separator: str
    is_colon_separated: bool  # if so, `::` must be replaced by a tab, because the parsers take one character
    skip_initial_space: bool  # a space precedes opening quotes, as in `a, "b"`
    skipped_line_count: int  # lines before the first data row, including the header
    header: list[str]  # unique column names; `1`, `2`, ... if the file has no header
    is_ragged: bool  # rows may omit trailing fields
    wide_row_fraction: float  # of the first data rows, those with more fields than the header
    first_rows: list[list[str]]  # including the header and any rows above it
    sample_text: str  # the first data lines


def _parse_first_rows(lines: list[str], separator: str) -> list[list[str]]:
    return list(islice(csv.reader(lines[: 4 * HEADER_SEARCH_ROWS], delimiter=separator), 2 * HEADER_SEARCH_ROWS))


def _score_separator(rows: list[list[str]]) -> tuple[bool, int, bool, int, float, int]:
    """Return a sort key for the separator that produced `rows`. The right one gives every row the header's width."""
    header_index, header_score = find_header(rows)
    widths = [len(row) for row in rows[header_index:] if any(row)]
    if not widths:
        return False, 0, False, 0, 0, 0
    uniformity = widths.count(widths[0]) / len(widths) if widths[0] > 1 else 0
    # Rows of only separators count too, because any other separator parses them as data.
    row_count = sum(map(bool, rows[header_index:]))
    # This outranks the header score, which another separator can win with a data cell such as `brand|type`.
    is_exact_fit = header_index == 0 and uniformity == 1 and count_known_names(rows[0]) > 0
    return is_exact_fit, header_score // 2, header_score > 0, row_count, uniformity, max(widths)


def _is_space_separated(lines: list[str], settings: FileSettings) -> bool:
    """Detect spaces, as in RecBole's files. Titles contain spaces too, so the header or an option must confirm it."""
    rows = [row for row in _parse_first_rows([line.strip() for line in lines[:_PROBE_LINES]], " ") if row]
    if len(rows) < 2 or len(rows[0]) < 2 or _STANDARD_SEPARATOR_PATTERN.search(lines[0]) or is_known_column(lines[0]):
        return False
    is_uniform = compute_true_fraction(len(row) == len(rows[0]) for row in rows[1:]) >= NEARLY_ALL
    has_header = count_known_names(rows[0]) > 1 or not set(rows[0]).isdisjoint(settings.named_columns.values())
    return is_uniform and (has_header or has_positional_columns(settings))


def _is_colon_separated(lines: list[str], settings: FileSettings) -> bool:
    """Detect `1::A::5`, as in MovieLens. Two fields need a header or an option, because `shop::1` may be one id."""
    rows = [line.strip().split("::") for line in lines[:_PROBE_LINES] if line.strip()]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 2 or _STANDARD_SEPARATOR_PATTERN.search(lines[0]):
        return False
    return len(rows[0]) > 2 or count_known_names(rows[0]) > 1 or has_positional_columns(settings)


def _repair_tab_header(lines: list[str]) -> list[str]:
    """Convert a space-separated header above tab-separated rows to tabs."""
    names = lines[0].split() if lines and not _STANDARD_SEPARATOR_PATTERN.search(lines[0]) else []
    row_widths = {line.count("\t") + 1 for line in lines[1:_PROBE_LINES] if line.strip()}
    if row_widths != {len(names)} or count_known_names(names) < 2:
        return lines
    return ["\t".join(names) + "\n", *lines[1:]]


def _detect_separator(lines: list[str], settings: FileSettings) -> str:
    if _is_space_separated(lines, settings):
        return " "
    prefix = "".join(lines[: 4 * HEADER_SEARCH_ROWS])
    candidates = [separator for separator in ",;\t|" if separator in prefix or separator == ","]
    return max(candidates, key=lambda separator: _score_separator(_parse_first_rows(lines, separator)))


def _resize_header(header: list[str], rows: list[list[str]]) -> list[str]:
    """Pad or truncate `header` to the modal width of `rows`, if only trailing separators make the difference."""
    width_counts = Counter(map(len, filter(None, rows)))
    width = max(width_counts, key=width_counts.__getitem__, default=len(header))
    wider_rows = [header] if width < len(header) else rows
    if any(any(row[min(width, len(header)) :]) for row in wider_rows):
        return header
    return (header + [""] * width)[:width]


def _is_ragged(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether `header` ends in numbered item columns (`Item 1, Item 2`) that some of `rows` omit."""
    stems = [stem for name in header[:MAX_INSPECTED_NAMES] if (stem := strip_column_number(name)) != name]
    return (
        bool(find_columns_by_synonym(ORDER_CONFIG["columns"]["item"], stems))
        and header[-1] != strip_column_number(header[-1])
        and any(0 < len(row) < len(header) for row in rows)
    )


def detect_dialect(text: TextFile, settings: FileSettings) -> Dialect:
    """Detect the dialect from at most `SAMPLE_LINES` lines, or about `BLOCK_CHARACTERS` characters."""
    lines = next(split_into_batches(iter_checked_lines(text), BLOCK_CHARACTERS, SAMPLE_LINES), [])
    if is_colon_separated := _is_colon_separated(lines, settings):
        lines = [line.replace("::", "\t") for line in lines]
    lines = _repair_tab_header(lines)
    separator = _detect_separator(lines, settings)
    has_spaced_quotes = any(f'{separator} "' in line for line in lines[:HEADER_SEARCH_ROWS])
    skip_initial_space = has_spaced_quotes and f"{separator} " in lines[0]

    first_rows = _parse_first_rows(lines, separator)
    header_index, _ = find_header(first_rows)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=skip_initial_space)
    if is_headerless(first_rows, settings):
        header = make_positional_names(len(first_rows[header_index]))
    else:
        skipped_rows = list(islice(reader, header_index + 1))
        header = skipped_rows[-1] if skipped_rows else []
    skipped_line_count = reader.line_num
    rows = list(islice(reader, 10 * HEADER_SEARCH_ROWS))
    header = deduplicate_names(_resize_header(header, rows))
    return Dialect(
        separator=separator,
        is_colon_separated=is_colon_separated,
        skip_initial_space=skip_initial_space,
        skipped_line_count=skipped_line_count,
        header=header,
        is_ragged=_is_ragged(header, rows),
        wide_row_fraction=compute_true_fraction(len(row) > len(header) for row in rows if any(row)),
        first_rows=first_rows,
        sample_text="".join(lines[skipped_line_count:]),
    )
