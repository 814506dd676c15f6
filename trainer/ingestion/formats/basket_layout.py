"""Layout detection for files with one basket per row: header, padding, one-hot columns and metadata columns.

A metadata column describes the basket (an id, a date, a total) and contains no items.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.formats.header import NEARLY_ALL, is_range_header, make_positional_names
from item2vec.trainer.ingestion.parsing import times
from item2vec.trainer.ingestion.parsing.column_names import (
    ORDER_CONFIG,
    find_columns_by_synonym,
    get_keywords,
    is_known_column,
    normalize_name,
    strip_column_number,
    tokenize_name,
)
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, TOTAL_PATTERN, deduplicate_names
from item2vec.trainer.ingestion.parsing.values import PADDING_VALUES, compute_true_fraction

MIN_RAGGED_FRACTION = 0.4  # of rows with another width than the first; above it, the rows may be baskets
_MIN_FLAG_FRACTION = 0.3  # of the cells of a one-hot table; the others are counts
_MIN_MULTI_COLUMN_FRACTION = 0.2  # of cells whose value occurs in several columns; above it, the values are items
_MIN_EVIDENCE_ROWS = 10  # fewer rows can be consecutive, or all true, by chance
_MAX_LEADING_METADATA_COLUMNS = 3
_TRUE_WORDS, _FALSE_WORDS = get_keywords("ticked"), get_keywords("unticked")
_NUMBER_PATTERN = re.compile(r"-?\d+([.,]\d+)?([eE][-+]\d+)?")
_NUMERIC_ID_PATTERN = re.compile(r"\D{0,4}\d[\d-]*")
TextRow = list[str]


@lru_cache(10_000)
def _is_flag(cell: str) -> bool:
    """Return whether `cell` is 0, 1, or a keyword for true or false."""
    if _NUMBER_PATTERN.fullmatch(cell):
        return float(cell.replace(",", ".")) in (0, 1)
    return normalize_name(cell) in _TRUE_WORDS or normalize_name(cell) in _FALSE_WORDS


@lru_cache(10_000)
def _is_truthy(cell: str) -> bool:
    """Return whether a one-hot `cell`, which may be a count, means that the item is in the basket."""
    if _NUMBER_PATTERN.fullmatch(cell):
        return float(cell.replace(",", ".")) > 0
    return cell in ("✓", "✔") or normalize_name(cell) not in _FALSE_WORDS


def _get_column(rows: list[TextRow], index: int) -> TextRow:
    return [row[index] if index < len(row) else "" for row in rows]


def _is_padding_value(value: str, rows: list[TextRow]) -> bool:
    """Return whether `value` occurs only in trailing runs, or only in leading runs. An item occurs at any position."""
    masks = [[cell == value for cell in row] for row in rows if value in row]
    if all(mask == sorted(mask) for mask in masks):
        return bool(masks)
    return all(mask == sorted(mask, reverse=True) for mask in masks) and max(map(sum, masks)) > 1


def _detect_numeric_padding(rows: list[TextRow]) -> list[str]:
    """Return a list of the one number that pads short baskets to a fixed width, or an empty list."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 3 or not all(map(all, rows)):
        return []
    return [value for value in ("-1", "0", "0.0") if _is_padding_value(value, rows)][:1]


def _detect_padding(rows: list[TextRow]) -> tuple[str, ...]:
    """Return the values that are not items. If `rows` differ in width, only the empty string is padding."""
    return ("", *PADDING_VALUES, *_detect_numeric_padding(rows)) if len(set(map(len, rows))) <= 1 else ("",)


def _is_row_counter(cells: TextRow) -> bool:
    """Return whether `cells` are consecutive numbers with an optional prefix: `1, 2, 3` or `T1, T2, T3`."""
    numbers = [re.sub(r"^\D{0,5}", "", cell) for cell in cells]
    return all(map(str.isdecimal, numbers)) and all(int(right) == int(left) + 1 for left, right in pairwise(numbers))


def _is_distinct_series(cells: TextRow, other_cells: Iterable[str]) -> bool:
    """Return whether `cells` are a series such as `Column 1, Column 2`, and none of `other_cells` has its pattern."""
    prefixes = {cell.rstrip("0123456789") for cell in cells}
    if len(cells) < 2 or len(prefixes) > 1:
        return False
    prefix = prefixes.pop()
    return _is_row_counter([cell.removeprefix(prefix) for cell in cells]) and not any(
        cell.removeprefix(prefix).isdecimal() and cell.startswith(prefix) for cell in other_cells
    )


def _is_item_column_name(name: str) -> bool:
    """Return whether `name` labels a position in the basket, as `Item 2`, `V2` and `Unnamed: 2` do."""
    if re.fullmatch(r"(?i)(v|x|col|column|field|unnamed:)[ _]?\d+", name):
        return True
    return bool(find_columns_by_synonym(ORDER_CONFIG["columns"]["item"], [strip_column_number(name)]))


def _is_metadata_column(index: int, name: str, cells: TextRow) -> bool:
    """Return whether a column of a one-hot table is metadata instead of a product."""
    values = set(cells)
    if not name or name.startswith("Unnamed: ") or (is_known_column(name) and "id" in tokenize_name(name)):
        return True
    if all(_is_flag(value) or value == name for value in values):
        return False
    number_fraction = compute_true_fraction(_is_flag(cell) or _NUMBER_PATTERN.fullmatch(cell) for cell in cells if cell)
    if is_known_column(name) or "measure" in tokenize_name(name) or number_fraction < 0.5:
        return True
    is_in_every_basket = all(map(_is_truthy, values))
    return (index == 0 and _is_row_counter(cells)) or (
        is_in_every_basket and (len(cells) >= _MIN_EVIDENCE_ROWS or min(map(len, values)) > 2)
    )


def _find_one_hot_columns(header: TextRow, body: list[TextRow]) -> list[int]:
    """Return the indices of the product columns, or an empty list if the table is not one-hot."""
    if not body or max(map(len, body)) > len(header) + 1:
        return []
    # `Item 1` can be a product or a position in the basket. It is a product only if the cells are flags.
    has_item_columns = compute_true_fraction(map(_is_item_column_name, header)) >= 0.5
    if has_item_columns and not all(_is_flag(cell) for row in body for cell in row[1:]):
        return []
    columns = [i for i, name in enumerate(header) if not _is_metadata_column(i, name, _get_column(body, i))]
    rows = [[row[i] if i < len(row) else "" for i in columns] for row in body]
    cells = [cell for row in rows for cell in row]
    if len(columns) < max(2, len(header) / 2) or not any(map(_is_truthy, cells)):
        return []
    if len(set(map(normalize_name, set(cells))) & _TRUE_WORDS) > 1:  # items named `x` and `y`, for example
        return []
    padding = _detect_numeric_padding(body)
    if padding and compute_true_fraction(_is_flag(cell) for cell in cells if cell not in padding) < _MIN_FLAG_FRACTION:
        return []
    has_gaps = any(not left and right for row in rows for left, right in pairwise(row))
    if any(cell and not _is_flag(cell) and not _NUMBER_PATTERN.fullmatch(cell) and cell in header for cell in cells):
        # The cells repeat the column names. So do baskets that share items with the first, but those have no gaps.
        return columns if has_gaps else []
    if not all(_NUMBER_PATTERN.fullmatch(header[i]) or header[i].lower() in PADDING_VALUES for i in columns):
        return columns
    # A numeric header may be a basket of numeric ids. Such baskets have no gaps, and at most two flags (0 and 1).
    has_repeated_flags = any(
        sum(_is_flag(cell) for cell in row if cell.lower() not in ("", *PADDING_VALUES)) > 2 for row in rows
    )
    return columns if has_repeated_flags or has_gaps or all(map(_is_flag, cells)) else []


def _is_header(first_row: TextRow, body: list[TextRow], settings: FileSettings) -> bool:
    """Return whether `first_row` of a table that is not one-hot is a header instead of a basket."""
    names = [name for name in first_row if name]
    cells = [cell for row in body for cell in row if cell]
    if is_range_header(names):
        is_padded = all(len(row) == len(first_row) for row in body) and not all(map(all, body))
        return is_padded or compute_true_fraction(map(_NUMBER_PATTERN.fullmatch, cells)) < 0.5
    if any(column in names and not column.isdecimal() for column in settings.named_columns.values()):
        return True
    values = dict.fromkeys(cells).keys()  # unlike a set, it has the same order in every process
    if values and len(first_row) >= max(map(len, body)) and _is_distinct_series(names, values):
        return True
    if not values.isdisjoint(names) or compute_true_fraction(map(_is_item_column_name, islice(values, 100))) > 0.5:
        return False
    known_names = ORDER_CONFIG["columns"]
    basket_id_names = [*known_names["session"], *known_names["user"], *ORDER_CONFIG["likely"]["session"]]
    known_fraction = compute_true_fraction(is_known_column(name) or _is_item_column_name(name) for name in names)
    return known_fraction > 0.5 or bool(find_columns_by_synonym(basket_id_names, names[:1]))


def _count_leading_metadata_columns(rows: list[TextRow]) -> int:
    """Count the leading columns of a headerless table that contain an id, a date or a count."""
    for index in range(_MAX_LEADING_METADATA_COLUMNS):
        cells, other_cells = _get_column(rows, index), [cell for row in rows for cell in row[index + 1 :] if cell]
        is_number_among_words = all(map(_NUMERIC_ID_PATTERN.fullmatch, cells)) and (
            compute_true_fraction(map(_NUMERIC_ID_PATTERN.fullmatch, other_cells)) < 0.5 / (index + 2)
        )
        is_metadata = (
            times.compute_date_fraction(pa.array(cells, pa.string())) > NEARLY_ALL
            or is_number_among_words
            or _is_distinct_series(cells, other_cells)
        )
        if not other_cells or not (is_metadata or (len(cells) >= _MIN_EVIDENCE_ROWS and _is_row_counter(cells))):
            return index
    return _MAX_LEADING_METADATA_COLUMNS


def _find_named_metadata_columns(header: TextRow, body: list[TextRow], settings: FileSettings) -> list[int]:
    """Return the indices of the metadata columns of a table that has a header and is not one-hot."""
    option_columns = {column for role, column in settings.named_columns.items() if role != "item"}
    item_columns = [name for name in header if _is_item_column_name(name) and name != "Unnamed: 0"]

    def is_metadata(index: int, name: str) -> bool:
        if name in option_columns or str(index + 1) in option_columns:
            return True
        if name in ("", "Unnamed: 0"):
            return index == 0
        if name in item_columns:  # `Item(s)` before `Item 1` is a count
            return (
                normalize_name(name) == "items"
                and len(item_columns) > 1
                and all(map(str.isdecimal, _get_column(body, index)))
            )
        return bool(item_columns) or is_known_column(name)

    return [index for index, name in enumerate(header) if is_metadata(index, name)]


def _find_header_candidates(rows: list[TextRow]) -> list[int]:
    """Return the row indices to try as the header: the widest of the first 10 if only titles precede it, then 0."""
    filled_counts = [sum(map(bool, row)) for row in rows]
    widest_index = filled_counts.index(max(filled_counts[:10]))
    if (
        0 < widest_index < len(rows) - 1
        and all(count <= 2 for count in filled_counts[:widest_index])
        and not any(map(_NUMBER_PATTERN.fullmatch, rows[widest_index]))
    ):
        return [widest_index, 0]
    return [0]


@dataclass(frozen=True)
class BasketLayout:
    """Which cells of a row are items. Rows and columns are zero-based indices."""

    header: TextRow | None
    first_data_row: int
    metadata_columns: list[int]
    one_hot_columns: frozenset[int] = frozenset()  # empty unless each product has its own column
    padding_values: tuple[str, ...] = ("",)

    @classmethod
    def from_rows(cls, rows: list[TextRow], settings: FileSettings) -> "BasketLayout":
        """Detect the layout from the first `rows`, which must not be empty."""
        for header_index in _find_header_candidates(rows):
            header, body = rows[header_index], rows[header_index + 1 :]
            if one_hot_columns := frozenset(_find_one_hot_columns(header, body)):
                metadata_columns = [i for i in range(len(header)) if i not in one_hot_columns]
                return cls(header, header_index + 1, metadata_columns, one_hot_columns)
            if _is_header(header, body, settings):
                metadata_columns = _find_named_metadata_columns(header, body, settings)
                return cls(header, header_index + 1, metadata_columns, padding_values=_detect_padding(body))
        option_numbers = [
            int(column) for role, column in settings.named_columns.items() if column.isdecimal() and role != "item"
        ]
        metadata_count = max([_count_leading_metadata_columns(rows), *option_numbers])
        return cls(None, 0, list(range(metadata_count)), padding_values=_detect_padding(rows))

    def _extract_items(self, row: TextRow) -> TextRow:
        if 0 in self.metadata_columns and re.fullmatch(f"(?i){TOTAL_PATTERN}:?", row[0]):
            return []
        if self.header and self.one_hot_columns:
            return [self.header[i] for i, cell in enumerate(row) if i in self.one_hot_columns and _is_truthy(cell)]
        return [
            cell
            for i, cell in enumerate(row)
            if i not in self.metadata_columns and cell.strip().lower() not in self.padding_values
        ]

    def _get_metadata_names(self) -> dict[int, str]:
        """Map metadata column indices to names, omitting those that schema inference would assign to the item."""
        names = deduplicate_names(self.header) if self.header else make_positional_names(len(self.metadata_columns))
        item_names = [name for role in ("item", "title", "price", "quantity") for name in ORDER_CONFIG["columns"][role]]
        return {i: names[i] for i in self.metadata_columns if not find_columns_by_synonym(item_names, [names[i]])}

    def convert_batch(self, rows: list[TextRow]) -> pa.Table:
        """Return one row per item, with its basket's metadata and, in `RECORD_COLUMN`, the basket's index in `rows`."""
        baskets = pa.array([self._extract_items(row) or [""] for row in rows], pa.list_(pa.string()))
        records = pc.list_parent_indices(baskets)
        metadata = {
            name: pa.array(_get_column(rows, i)).take(records) for i, name in self._get_metadata_names().items()
        }
        return pa.table({**metadata, "item": pc.list_flatten(baskets), RECORD_COLUMN: records})


def are_basket_rows(rows: list[TextRow]) -> bool:
    """Return whether `rows` look like one basket each, either one-hot or as lists of items."""
    body = rows[1:]
    one_hot_cells = [cell for index in _find_one_hot_columns(rows[0], body) for cell in _get_column(body, index)]
    if compute_true_fraction(map(_is_flag, one_hot_cells)) > _MIN_FLAG_FRACTION:
        return True
    padding = [*PADDING_VALUES, *_detect_numeric_padding(rows)]
    rows = [[cell if cell.lower() not in padding else "" for cell in row] for row in rows]
    # An item can occur in any column, whereas the columns of an ordinary table have disjoint values.
    column_counts = Counter(cell for i in range(max(map(len, rows))) for cell in set(_get_column(rows, i)) if cell)
    multi_column_fraction = compute_true_fraction(column_counts[cell] > 1 for row in rows for cell in row if cell)
    has_varying_size = len({sum(map(bool, row)) for row in rows}) > 1
    shared_values = [cell for cell, count in column_counts.items() if count > 1]
    has_shared_words = compute_true_fraction(map(_NUMBER_PATTERN.fullmatch, shared_values)) < 0.5
    is_all_words = not any(cell[:1].isdigit() for cell in column_counts) and not any(map(is_known_column, rows[0]))
    return (
        compute_true_fraction(len(row) != len(rows[0]) for row in rows) > MIN_RAGGED_FRACTION
        or (has_varying_size and is_all_words)
        or (multi_column_fraction > _MIN_MULTI_COLUMN_FRACTION and (has_varying_size or has_shared_words))
    )
