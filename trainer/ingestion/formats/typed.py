"""Readers for inputs with typed columns: Parquet files, pandas DataFrames and Arrow tables."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.trainer.ingestion.parsing.tables import (
    BATCH_ROWS,
    SourceTable,
    deduplicate_names,
    flatten_table,
    make_corrupt_file_error,
)
from item2vec.trainer.ingestion.parsing.values import MAX_CELL_LENGTH, format_cell, truncate_strings

MAX_COLUMN_BYTES = 2**26  # of decoded text per batch


def to_arrow_column(values: Sequence[Any]) -> pa.Array:
    """Convert `values` to an Arrow array of their common type, or to strings if they have none."""
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        column = None
    is_supported = column is not None and not isinstance(column.type, pa.BaseExtensionType)
    return column if is_supported else pa.array(map(format_cell, values), pa.string())


def read_parquet(name: str, file: IO[bytes]) -> SourceTable:
    import pyarrow.parquet

    try:
        schema = pyarrow.parquet.read_schema(file)
    except pa.ArrowInvalid:
        raise make_corrupt_file_error(name, "it has no Parquet footer") from None
    # Parquet stores a repeated string once, so a small file can decode to gigabytes. Keep strings dictionary-encoded.
    text_columns = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    parquet = pyarrow.parquet.ParquetFile(file, read_dictionary=text_columns)
    has_nested_columns = any(pa.types.is_nested(data_type) for data_type in schema.types)

    def iter_batches(columns: list[str] | None) -> Iterator[pa.Table]:
        for batch in parquet.iter_batches(BATCH_ROWS, columns=None if has_nested_columns else columns):
            yield flatten_table(
                pa.table([_truncate_oversized_column(column) for column in batch.columns], batch.column_names)
            )

    return SourceTable(name, next(iter_batches(None), pa.table({})), iter_batches)


def _truncate_oversized_column(column: pa.Array) -> pa.Array:
    """Truncate the strings of a dictionary-encoded `column` that would exceed `MAX_COLUMN_BYTES` when decoded."""
    if not pa.types.is_dictionary(column.type) or not pa.types.is_string(column.type.value_type):
        return column
    texts = column.dictionary
    decoded_bytes = pc.sum(pc.binary_length(texts).take(column.indices)).as_py() or 0
    if decoded_bytes > MAX_COLUMN_BYTES:
        texts = truncate_strings(texts, max(MAX_CELL_LENGTH, MAX_COLUMN_BYTES // len(column)))
    return pa.DictionaryArray.from_arrays(column.indices, texts, safe=False)


def _convert_pandas_frame(frame: Any) -> pa.Table:
    if any(frame.index.names) and set(frame.index.names).isdisjoint(frame.columns):
        frame = frame.reset_index()
    columns = {}
    for index, name in enumerate(deduplicate_names([str(name) for name in frame.columns])):
        column = frame.iloc[:, index]
        columns[name] = to_arrow_column(column.where(column.notna(), None) if column.dtype == object else column)
    return pa.table(columns)


def read_dataframe(frame: Any) -> SourceTable:
    """Read a pandas DataFrame or an Arrow table."""
    table = frame if isinstance(frame, pa.Table) else _convert_pandas_frame(frame)
    batches = (table.slice(start, BATCH_ROWS) for start in range(0, len(table), BATCH_ROWS))
    return SourceTable.from_batches("the DataFrame", batches)
