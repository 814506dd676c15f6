"""`SourceTable`, which every input format produces, and the flattening of nested records."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from item2vec.index.core.errors import InputError

BATCH_ROWS = 200_000
# List fields whose entries become rows, by priority. A record uses the first of them that is not empty.
_ROW_LIST_NAMES = [
    *("lineitems", "orderitems", "orderlines", "orderproducts", "orderdetails", "items", "products", "articles"),
    *("skus", "itemids", "productids", "cart", "basket", "positions", "contents", "lines", "events", "variants"),
    *("orders", "transactions", "purchases", "edges", "nodes", "data", "results"),
]
MAX_COLUMN_NAME_LENGTH = 1000  # characters; longer names are truncated
MAX_NESTING_DEPTH = 8  # levels of nested lists that are flattened
RECORD_COLUMN = " (column 0)"  # synthetic: for an expanded row, the index of its source record within the batch
TOTAL_PATTERN = r"((grand |sub|sous-)?tota(ls?|le|al|ux)|summe|zwischensumme|gesamt[a-z]*|suma|razem|итого|合計|合计)"
# A cell that cannot be an id: the label of a totals row, any label that ends in a colon, or a horizontal rule.
SUMMARY_ROW_PATTERN = rf"(?i)^({TOTAL_PATTERN}:?|{TOTAL_PATTERN}[\pL ]*: .*|\pL[\pL .]*:|:?[-=]{{3,}}:?)$"
SKIP_BAD_ROWS_REMEDY = "Correct it, or give --skip-bad-rows to leave such rows out."


class BadRowHandler:
    """Applies --skip-bad-rows: counts malformed rows if it is set, and otherwise fails on the first."""

    def __init__(self, should_skip: bool) -> None:
        self.should_skip, self.skipped_count = should_skip, 0

    def report(self, location: str, problem: str, row_count: int = 1, remedy: str = SKIP_BAD_ROWS_REMEDY) -> None:
        """Count `row_count` rows as skipped, or raise `InputError` if rows may not be skipped."""
        if not self.should_skip:
            raise InputError(f"{location}: {problem}. {remedy}")
        self.skipped_count += row_count


def make_corrupt_file_error(name: str, symptom: str) -> InputError:
    return InputError(f"{name} is cut short or damaged: {symptom}. Export or download it again.")


ExpandedRows = tuple[pa.Table, np.ndarray]  # the expanded rows, and the index of the source row of each


@dataclass
class SourceTable:
    """An input table: a sample for schema inference, and an iterator over all rows."""

    name: str
    sample: pa.Table  # the first rows, with every column
    # Yields all rows, with at least the requested columns. It may be called only once.
    iter_batches: Callable[[list[str]], Iterator[pa.Table]]
    locate_row: Callable[[int], str] = lambda row: f"row {row + 1}"  # describes a row's position, for error messages
    later_samples: Iterable[pa.Table] = ()  # for formats in which later rows can have other columns
    read_extended_sample: Callable[[list[str]], pa.Table] | None = None  # reads more rows of the requested columns
    first_rows: list[list[str]] = field(default_factory=list)  # raw cells including the header, for text formats

    @classmethod
    def from_batches(cls, name: str, batches: Iterable[pa.Table]) -> "SourceTable":
        """Build a table from `batches` that have every column, flattening nested columns."""
        flat_batches = map(flatten_table, batches)
        first_batch = next(flat_batches, pa.table({}))
        return cls(name, first_batch, lambda _: chain([first_batch], flat_batches))

    def expand_rows(
        self, expand_batch: Callable[[pa.Table], ExpandedRows], get_source_columns: Callable[[list[str]], list[str]]
    ) -> "SourceTable":
        """Return a table whose batches have passed through `expand_batch`, which turns a row into several.

        `get_source_columns` maps the requested columns to the columns that `expand_batch` needs to produce them.
        """
        source_rows: list[np.ndarray] = []

        def ensure_record_column(rows: pa.Table, parent_indices: np.ndarray) -> pa.Table:
            return rows if RECORD_COLUMN in rows.column_names else _add_record_column(rows, parent_indices)

        def iter_batches(columns: list[str]) -> Iterator[pa.Table]:
            offset = 0
            for batch in self.iter_batches(
                [name for name in get_source_columns(columns) if name in self.sample.column_names]
            ):
                rows, parent_indices = expand_batch(batch)
                source_rows.append((parent_indices + offset).astype(np.uint32))
                offset += len(batch)
                yield ensure_record_column(rows, parent_indices)

        return replace(
            self,
            sample=ensure_record_column(*expand_batch(self.sample)),
            iter_batches=iter_batches,
            locate_row=lambda row: self.locate_row(int(np.concatenate(source_rows)[row])),
            read_extended_sample=None,
        )


def is_list_type(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    )


def _is_flat_type(data_type: pa.DataType) -> bool:
    """Check whether `data_type` is a scalar or a list of scalars."""
    return not pa.types.is_nested(data_type.value_type if is_list_type(data_type) else data_type)


def _normalize_list_name(column: str) -> str:
    return re.sub(r"[\W_]", "", column.rpartition(".")[2].lower())


def is_row_list(column: str) -> bool:
    """Check whether a list field with this name holds items or orders, as opposed to tags or taxes."""
    return _normalize_list_name(column) in _ROW_LIST_NAMES


def _add_record_column(table: pa.Table, record_indices: ArrayLike) -> pa.Table:
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), RECORD_COLUMN: record_indices})


def _expand_list_column(table: pa.Table, name: str, lower_priority_lists: list[str]) -> pa.Table:
    """Return a row for each entry of the list column `name`, with `lower_priority_lists` set to null in those rows.

    A row whose list is empty is kept, since a record of another shape may have its item in another column.
    """
    lists = table[name].combine_chunks()
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    parent_indices = np.repeat(np.arange(len(table)), np.maximum(lengths, 1))
    has_entry = (lengths > 0)[parent_indices]
    columns = {
        other: table[other].take(pa.array(parent_indices, mask=has_entry if other in lower_priority_lists else None))
        for other in table.column_names
        if other != name
    }
    columns[name] = pc.list_flatten(lists).take(pa.array(np.cumsum(has_entry) - 1, mask=~has_entry))
    return _add_record_column(pa.table(columns).select(table.column_names), parent_indices)


def flatten_table(table: pa.Table) -> pa.Table:
    """Expand item lists into rows, and each field `b` of a struct `a` into a column `a.b`.

    Other lists of scalars, such as tags, are kept unchanged. Other lists of structs are dropped.
    """
    for _ in range(MAX_NESTING_DEPTH):
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        lists = [column.name for column in table.schema if is_list_type(column.type) and is_row_list(column.name)]
        if not lists:
            break
        lists.sort(key=lambda name: _ROW_LIST_NAMES.index(_normalize_list_name(name)))
        table = _expand_list_column(table, lists[0], lists[1:])
    return table.select([index for index, data_type in enumerate(table.schema.types) if _is_flat_type(data_type)])


def deduplicate_names(header: list[str]) -> list[str]:
    """Trim the names in `header`, and append ` (column N)` to each blank or repeated one."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip()[:MAX_COLUMN_NAME_LENGTH]
        names[name if name and name not in names else f"{name} (column {number})"] = None
    return list(names)


def is_unnamed(column: str) -> bool:
    """Check whether `deduplicate_names` generated this name for a blank header cell."""
    return column.startswith(" (column")
