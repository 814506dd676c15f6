"""Header detection. The header may be preceded by titles and notes, or be absent."""

import re
from collections import Counter

from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.parsing.column_names import MAX_KNOWN_NAME_LENGTH, is_known_column, strip_column_number
from item2vec.trainer.ingestion.parsing.values import compute_true_fraction

HEADER_SEARCH_ROWS = 50
MAX_INSPECTED_NAMES = 300  # cells per row
NEARLY_ALL = 0.9  # the fraction of a sample that must match for a pattern to count as the rule
_WORD_PATTERN = re.compile(r"[^\W\d]{2}")
_KEY_VALUE_PATTERN = re.compile(r":\s*\d")  # as in the data cell `sku:A|quantity:2`


def count_known_names(row: list[str]) -> int:
    """Count the distinct cells of `row` that are known column names."""
    cells = {cell.strip() for cell in row[:MAX_INSPECTED_NAMES] if len(cell) <= MAX_KNOWN_NAME_LENGTH}
    names = [cell for cell in cells if _WORD_PATTERN.search(cell) and not _KEY_VALUE_PATTERN.search(cell)]
    return sum(is_known_column(name) or is_known_column(strip_column_number(name)) for name in names)


def find_header(rows: list[list[str]]) -> tuple[int, int]:
    """Return the index and the score of the most likely header among the first `HEADER_SEARCH_ROWS` rows.

    A row scores 1 for having the modal width with most cells filled, plus 2 per known column name if it has several.
    """
    width_counts = Counter(len(row) for row in rows if any(row))
    modal_width = max(width_counts, key=lambda width: (width > 1, width_counts[width]), default=0)
    max_filled_count = max((sum(map(bool, row)) for row in rows), default=0)

    def score_row(row: list[str]) -> int:
        known_count = count_known_names(row)
        if len(row) == 1:
            return known_count
        width_score = int(len(row) == modal_width and 2 * sum(map(bool, row)) > max_filled_count)
        return 2 * known_count + width_score if known_count > 1 else width_score

    scores = [(index, score_row(row)) for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]) if any(row)]
    return max(scores, key=lambda pair: pair[1], default=(0, 0))


def is_range_header(row: list[str]) -> bool:
    """Return whether `row` is `0, 1, 2, ...`, the header that pandas writes for unnamed columns."""
    return len(row) > 1 and row == [str(number) for number in range(len(row))]


def _has_text_above_numbers(first_row: list[str], body: list[list[str]]) -> bool:
    """Return whether some column has text without digits in `first_row`, and digits in nearly all of `body`."""
    for index, name in enumerate(first_row):
        has_digits = (re.search(r"\d", row[index]) for row in body if index < len(row) and row[index])
        if name and not re.search(r"\d", name) and compute_true_fraction(has_digits) > NEARLY_ALL:
            return True
    return False


def has_positional_columns(settings: FileSettings) -> bool:
    """Return whether an option selects a column by number, as in `--item-column 2`."""
    return any(column.isdecimal() for column in settings.named_columns.values())


def is_headerless(rows: list[list[str]], settings: FileSettings) -> bool:
    """Return whether `rows` have no header. Any text can be one, so this requires a column selected by number."""
    if not rows or not has_positional_columns(settings):
        return False
    header_index, _ = find_header(rows)
    option_names = {column for column in settings.named_columns.values() if not column.isdecimal()}
    candidate = rows[header_index]
    is_header = (
        count_known_names(candidate) >= min(2, len(candidate))
        or is_range_header(candidate)
        or _has_text_above_numbers(candidate, rows[header_index + 1 :])
    )
    return not is_header and option_names.isdisjoint(candidate)


def make_positional_names(column_count: int) -> list[str]:
    return [str(number) for number in range(1, column_count + 1)]
