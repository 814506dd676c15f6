"""Read the rows of all inputs into one set of dictionary-encoded columns, keyed by role."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import GUEST_IDS
from item2vec.trainer.core.memory import release_unused_memory, use_system_allocator
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.formats.sources import describe_source, open_tables, translate_read_errors
from item2vec.trainer.ingestion.parsing import times
from item2vec.trainer.ingestion.parsing.categorical import (
    CategoricalColumn,
    dictionary_encode,
    parse_integer_ids,
)
from item2vec.trainer.ingestion.parsing.tables import BadRowHandler
from item2vec.trainer.ingestion.schema.column_mapping import ColumnMapping
from item2vec.trainer.ingestion.schema.inference import infer_schema
from item2vec.trainer.ingestion.schema.order_lines import iter_order_lines

MAX_PARALLEL_MERGE_ROWS = 15_000_000  # above this, merging two columns at once would set the job's peak memory
_GROUPING_ROLES = {"session", "user", "time"}
_NULL_VALUES_BY_ROLE = {
    "user": [*GUEST_IDS],
    "transaction": [*GUEST_IDS, "undefined"],
    "parent_line": ["null", "\\n", "0"],
    "cancelled": ["null", "\\n"],
}


@dataclass
class ReadContext:
    """Reads the inputs, and records what cleaning and the report need to know about them."""

    bad_rows: BadRowHandler
    input_names: list[str] = field(default_factory=list)
    column_mapping: ColumnMapping | None = None  # the schema of the first input
    null_values: set[str] = field(default_factory=set)  # of all inputs
    erasure_filter: Callable[[pa.Array], np.ndarray] | None = None  # customer ids -> a mask of the erased ones
    # For each input, the index of its first row and its `SourceTable.locate_row`.
    _locators: list[tuple[int, Callable[[int], str]]] = field(default_factory=list)

    def locate_row(self, row: int) -> str:
        """Return the input name and position of `row`, which counts across all inputs, for an error message."""
        if not self._locators:
            return "A row"
        index = bisect_right(self._locators, row, key=lambda locator: locator[0]) - 1
        first_row, locate = self._locators[index]
        try:
            return f"{self.input_names[index]}, {locate(row - first_row)}"
        except (OSError, ValueError):  # a pipe cannot be read again
            return f"{self.input_names[index]}, row {row - first_row + 1}"

    def iter_batches(
        self, sources: list[Any], settings: InputSettings, on_progress: Callable[[int], None]
    ) -> Iterator[pa.Table]:
        """Open each of `sources`, infer its schema, and yield its rows in batches with a column per role.

        `on_progress` receives the number of rows read so far.
        """
        row_count = 0
        for source in sources:
            with translate_read_errors(describe_source(source)):
                for raw_table in open_tables(source, settings, self.bad_rows):
                    if not raw_table.sample.num_columns:
                        continue
                    table, mapping = infer_schema(raw_table, settings)
                    self._register_input(table.name, mapping)
                    self._locators.append((row_count, table.locate_row))
                    for batch in iter_order_lines(table, mapping, scope=f"{len(self.input_names)}:{table.name}"):
                        row_count += len(batch)
                        on_progress(row_count)
                        yield batch

    def merge(self, other: "ReadContext") -> None:
        """Add the inputs that another process recorded in `other`."""
        self.bad_rows.skipped_count += other.bad_rows.skipped_count
        for name in other.input_names:
            assert other.column_mapping
            self._register_input(name, other.column_mapping)

    def _register_input(self, name: str, mapping: ColumnMapping) -> None:
        """Record an input. Raises `InputError` if its grouping roles differ from those of the first input."""
        self.column_mapping = self.column_mapping or mapping
        if differing_roles := _GROUPING_ROLES & (mapping.columns.keys() ^ self.column_mapping.columns.keys()):
            shared_roles = _GROUPING_ROLES & mapping.columns.keys() & self.column_mapping.columns.keys()
            remedy = "Give files with the same columns"
            if shared_roles - {"time"}:
                remedy += ", or " + " ".join(f"--{role}-column none" for role in sorted(differing_roles))
            raise InputError(
                f"Only one of {self.input_names[0]} and {name} has a {min(differing_roles)} column. {remedy}."
            )
        self.input_names.append(name)
        self.null_values.update(mapping.null_values)


@dataclass
class EncodedRows:
    row_count: int
    columns: dict[str, CategoricalColumn]  # by role, except for the time
    timestamps: np.ndarray | None  # Unix seconds, with NaN for a blank or invalid time
    invalid_time_rows: np.ndarray  # the indices of the rows whose time could not be parsed
    row_indices: np.ndarray | None  # each row's index in the whole input, if these rows are one partition of it


def _encode_column(role: str, column: pa.ChunkedArray) -> Any:
    if role == "time":
        return times.parse_time_batch(column)
    if role == "number":  # the row indices of a partition
        return np.asarray(column)
    integer_ids = parse_integer_ids(column) if role in ("item", "session", "user") else None
    return dictionary_encode(column) if integer_ids is None else integer_ids


def _encode_batch(batch: pa.Table) -> dict[str, Any]:
    return {role: _encode_column(role, batch[role]) for role in batch.column_names}


def _encode_batches(batches: Iterable[pa.Table]) -> list[dict[str, Any]]:
    """Encode `batches` in two threads while the next ones are parsed, with at most four pending to bound memory."""
    encoded, pending = [], deque[Future[dict[str, Any]]]()
    with ThreadPoolExecutor(2) as pool:
        for batch in batches:
            pending.append(pool.submit(_encode_batch, batch))
            if len(pending) > 3:
                encoded.append(pending.popleft().result())
    return encoded + [future.result() for future in pending]


@use_system_allocator()
def collect_rows(batches: Iterable[pa.Table], null_values: Iterable[str], settings: InputSettings) -> EncodedRows:
    """Encode `batches` and merge them into whole columns.

    `null_values` is read only after `batches` is exhausted, so the iterator may still add to it.
    """
    encoded = _encode_batches(batches)
    sizes, batches_by_role = [len(batch["item"]) for batch in encoded], {}
    for role in sorted({role for batch in encoded for role in batch}):
        batches_by_role[role] = [
            batch.pop(role) if role in batch else dictionary_encode(pa.nulls(size))
            for batch, size in zip(encoded, sizes, strict=True)
        ]
    timestamps, invalid_time_rows = None, np.empty(0, np.int64)
    if "time" in batches_by_role:
        timestamps, invalid_time_rows = times.merge_time_batches(
            batches_by_role.pop("time"), settings.date_order, require_exact=bool(settings.since)
        )
    row_indices = np.concatenate(batches_by_role.pop("number")) if "number" in batches_by_role else None

    def merge_column(role: str) -> CategoricalColumn:
        release_unused_memory()
        return CategoricalColumn.from_batches(
            batches_by_role[role], [*null_values, *_NULL_VALUES_BY_ROLE.get(role, [])], lowercase_emails=role == "user"
        )

    with ThreadPoolExecutor(2) as pool:
        map_function = pool.map if sum(sizes) < MAX_PARALLEL_MERGE_ROWS else map
        columns = dict(zip(batches_by_role, map_function(merge_column, batches_by_role), strict=True))
    release_unused_memory()
    return EncodedRows(sum(sizes), columns, timestamps, invalid_time_rows, row_indices)
