"""Apply a `ColumnMapping` to a table, to get batches of order lines whose columns are named by role."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.core.parameters import MAX_ID_LENGTH
from item2vec.index.kernels.strings import combine_chunks
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, SUMMARY_ROW_PATTERN, SourceTable
from item2vec.trainer.ingestion.parsing.times import combine_date_and_time
from item2vec.trainer.ingestion.parsing.values import LIST_SEPARATOR, cast_to_text, to_nullable_text, truncate_strings
from item2vec.trainer.ingestion.schema.column_mapping import ColumnMapping


class ForwardFiller:
    """Copies the order id, customer and time from an order's first row to the rows below it, across batches."""

    def __init__(self) -> None:
        self._last_order_row: pa.Table | None = None

    def fill_batch(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Return the filled columns by role, or {} if there is nothing to fill.

        A summary row, or a row with another customer or time, is not part of the order above it.
        """
        batch = pa.table(
            {role: to_nullable_text(columns[role]) for role in ("session", "user", "time") if role in columns}
        )
        rows = batch if self._last_order_row is None else pa.concat_tables([self._last_order_row, batch])
        has_id = np.asarray(rows.column(0).is_valid())
        if not has_id.any():
            return {}
        self._last_order_row = rows.slice(int(np.flatnonzero(has_id)[-1]), 1)
        if has_id.all():
            return {}
        source_indices = np.maximum.accumulate(np.where(has_id, np.arange(len(rows)), -1))[len(rows) - len(batch) :]
        sources = rows.take(pa.array(source_indices, mask=source_indices < 0))
        fill_mask = pc.invert(
            pc.match_substring_regex(to_nullable_text(columns["item"]).fill_null(""), SUMMARY_ROW_PATTERN)
        )
        for role in batch.column_names:
            is_consistent = pc.or_(batch[role].is_null(), pc.equal(batch[role], sources[role]).fill_null(False))
            fill_mask = pc.and_(fill_mask, is_consistent)
        return {role: combine_chunks(pc.if_else(fill_mask, sources[role], batch[role])) for role in batch.column_names}


def _get_column(batch: pa.Table, name: str) -> pa.Array:
    """Return the column `name`. If `batch` lacks it, return nulls, or row indices for `RECORD_COLUMN`."""
    if name in batch.column_names:
        return combine_chunks(batch[name])
    return pa.array(np.arange(len(batch))) if name == RECORD_COLUMN else pa.nulls(len(batch), pa.string())


def sanitize_ids(titles: pa.Array) -> pa.Array:
    """Make `titles` usable as ids: replace line breaks with spaces, and truncate to `MAX_ID_LENGTH`."""
    return truncate_strings(pc.replace_substring_regex(titles, r"\s*[\r\n]\s*", " "), MAX_ID_LENGTH)


def _can_contain_blanks(column: pa.Array) -> bool:
    """Test cheaply for blanks, using the fact that "", spaces, `#N/A` and `(not set)` all sort before "0"."""
    values = column.dictionary if pa.types.is_dictionary(column.type) else column
    if column.null_count or not pa.types.is_string(values.type):
        return bool(column.null_count) or not pa.types.is_integer(values.type)
    return bool(pc.less(pc.min(values), "0").as_py())


def _select_role_column(batch: pa.Table, role: str, mapping: ColumnMapping) -> pa.Array:
    """Return the column of `role`, with each blank replaced by the first value that its fallback columns have."""
    column, null_values = _get_column(batch, mapping.columns[role]), mapping.null_values
    if not mapping.fallback_columns.get(role) or not _can_contain_blanks(column):
        return column
    texts = to_nullable_text(column, null_values)
    for name in mapping.fallback_columns[role]:
        if texts.null_count:
            null_mask = texts.is_null()
            texts = pc.replace_with_mask(
                texts,
                null_mask,
                sanitize_ids(to_nullable_text(_get_column(batch, name).filter(null_mask), null_values)),
            )
    return texts


def select_role_columns(batch: pa.Table, mapping: ColumnMapping) -> dict[str, pa.Array]:
    return {role: _select_role_column(batch, role, mapping) for role in mapping.columns}


def _build_record_ids(record_indices: pa.Array, scope: str) -> pa.Array:
    """Return `index:scope` for each row. It is dictionary-encoded, so that each string is built once per record."""
    indices = np.asarray(record_indices)
    ids = pc.binary_join_element_wise(cast_to_text(pa.array(np.arange(indices.max() + 1))), scope, ":")
    return pa.DictionaryArray.from_arrays(indices, ids)


def iter_order_lines(table: SourceTable, mapping: ColumnMapping, scope: str) -> Iterator[pa.Table]:
    """Yield non-empty batches with a column per role. `scope` makes generated order ids unique across tables."""
    filler = ForwardFiller()
    for batch_index, batch in enumerate(table.iter_batches(mapping.get_used_columns())):
        if not len(batch):
            continue
        columns = select_role_columns(batch, mapping)
        if mapping.needs_forward_fill:
            columns |= filler.fill_batch(columns)
        if "clock" in columns:
            columns["time"] = combine_date_and_time(columns["time"], columns.pop("clock"))
        if mapping.columns.get("session") == RECORD_COLUMN:
            columns["session"] = _build_record_ids(columns["session"], f"{batch_index}:{scope}")
        if mapping.is_numbered_by_customer:
            user_ids = to_nullable_text(columns["user"]).fill_null("")
            columns["session"] = pc.binary_join_element_wise(
                user_ids, to_nullable_text(columns["session"]), LIST_SEPARATOR
            )
        yield pa.table(columns)
