"""Export a list for every item, or for each of the given customers, as one table."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from item2vec.index.core.errors import InputError
from item2vec.index.export.escaping import FORMULA_PATTERN, escape_ids, escape_label
from item2vec.index.export.settings import ExportSettings
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.pipeline.execution.batch_executor import BatchExecutor
from item2vec.index.pipeline.requests.kinds import LIST_KINDS
from item2vec.index.serving.snapshot import Snapshot

ID_COLUMNS = ("item_id", "user_id", "neighbour_id")


def write_neighbours(
    snapshot: Snapshot,
    output_path: Path,
    settings: ExportSettings,
    users: Sequence[str] | None,
    parameters: dict[str, Any],
) -> int:
    """Write CSV, or Parquet if `output_path` ends in .parquet. Return the number of lists."""
    kind, product_table = LIST_KINDS[settings.lists], snapshot.model.product_table
    if users is None and not kind.has_query:
        raise InputError(
            f"--lists {kind.name} is the same for every item. Add --users, or choose another kind of list."
        )
    if users is not None and kind.has_parameter("item_id"):
        raise InputError(f"--lists {kind.name} is for items. With --users, use --lists recommend.")
    item_ids = product_table.ids.filter(product_table.listed_mask).to_pylist()
    executor = BatchExecutor(
        snapshot.executor, kind, "item_id" if users is None else "user_id", {"k": settings.k, **parameters}
    )
    keys = item_ids if users is None else users
    if output_path.suffix == ".parquet":
        _write_tables(pyarrow.parquet.ParquetWriter, output_path, executor.iter_tables(keys))
    else:
        # Raise for an unsafe id before anything is written.
        escape_ids([*item_ids, *(users or ())], FORMULA_PATTERN, settings)
        _write_tables(
            pyarrow.csv.CSVWriter, output_path, (_escape_table(table, settings) for table in executor.iter_tables(keys))
        )
    return len(keys)


def _write_tables(writer_type: Any, output_path: Path, tables: Iterator[pa.Table]) -> None:
    first_table = next(tables)
    with writer_type(str(output_path), first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _escape_table(table: pa.Table, settings: ExportSettings) -> pa.Table:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in ID_COLUMNS and settings.escape:
            column = _map_distinct_values(column, lambda ids: escape_ids(ids, FORMULA_PATTERN, settings))
        elif name not in ID_COLUMNS and pa.types.is_string(column.type):
            column = _map_distinct_values(column, lambda labels: list(map(escape_label, labels)))
        columns[name] = column
    return pa.table(columns)


def _map_distinct_values(column: pa.ChunkedArray, transform: Callable[[list[str]], list[str]]) -> pa.Array:
    encoded = pc.dictionary_encode(combine_chunks(column))
    return pa.array(transform(encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
