"""Convert wide format to long format. A wide table has a row per order, and columns such as `Item 1` and `Item 2`.

A *series* is a group of columns that differ only in their number. It is keyed by the name without the number.
"""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.parsing.column_names import (
    ORDER_CONFIG,
    find_columns_by_synonym,
    is_known_column,
    strip_column_number,
)
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, ExpandedRows, SourceTable
from item2vec.trainer.ingestion.parsing.values import PADDING_VALUES, to_nullable_text
from item2vec.trainer.ingestion.schema.column_mapping import is_count_column, map_columns_by_name
from item2vec.trainer.ingestion.schema.sample import TableSample


def _parse_column_number(column: str) -> int:
    return int(re.findall(r"\d+", column)[0])


def _find_column_series(header: list[str]) -> dict[str, list[str]]:
    """Find the known names that are repeated or numbered consecutively, which excludes a name such as `ean13`."""
    groups = defaultdict(list)
    for column in header:
        groups[strip_column_number(column)].append(column)
    series = {}
    for name, columns in groups.items():
        numbered = [column for column in columns if column != name]
        if numbered and (is_known_column(name) or find_columns_by_synonym(ORDER_CONFIG["columns"]["item"], [name])):
            numbers = sorted(map(_parse_column_number, numbered))
            is_repeated = all(re.search(r" \(column \d+\)$|\.\d+$", column) for column in numbered)
            if name in columns and (is_repeated or numbers[0] == 2):
                series[name] = columns
            elif numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1:
                series[name] = sorted(numbered, key=_parse_column_number)
    return series


def _stack_batch(batch: pa.Table, series: dict[str, list[str]], item_series: list[str]) -> ExpandedRows:
    """Return a row for each order line that has a value in one of `item_series`, and at least one row per order."""
    order_count, line_count = len(batch), len(series[item_series[0]])
    present_columns = set(batch.column_names)
    stacks = {}
    for name, columns in series.items():
        if not present_columns.isdisjoint(columns):
            texts = [
                to_nullable_text(batch[column], PADDING_VALUES)
                if column in present_columns
                else pa.nulls(order_count, pa.string())
                for column in columns
            ]
            stacks[name] = pa.concat_arrays(texts)
    keep_mask = np.zeros((line_count, order_count), np.bool_)
    for name in stacks.keys() & item_series:
        keep_mask |= np.asarray(stacks[name].is_valid()).reshape(line_count, order_count)
    keep_mask[0] |= ~keep_mask.any(axis=0)
    rows, line_indices = np.nonzero(keep_mask.T)
    stacked_columns = {column for columns in series.values() for column in columns}
    order_columns = {name: batch[name].take(rows) for name in batch.column_names if name not in stacked_columns}
    line_columns = {name: stack.take(line_indices * order_count + rows) for name, stack in stacks.items()}
    return pa.table(order_columns | line_columns), rows


def _is_long_format(table: SourceTable, stacked_columns: set[str], settings: InputSettings) -> bool:
    """Check whether the table already has a row per item, so that a column such as `sku2` is an alternative id."""
    mapping = map_columns_by_name(table, settings.model_copy(update={"item_column": None}))
    sample = TableSample(table.sample, mapping.null_values)
    if "session" in mapping.columns:
        if sample.get_duplicate_fraction(mapping.columns["session"]) < 0.02:  # one row per order
            return False
    elif mapping.columns.get("item") in stacked_columns:
        return False
    return "item" in mapping.columns and not is_count_column(sample, mapping.columns["item"])


def _reject_numbered_id_baskets(table: SourceTable) -> None:
    """Raise `InputError` if a first row such as `SKU-1,SKU-2` is a basket: the other rows hold only such ids too."""
    distinct_rows = {tuple(filter(None, row)) for row in table.first_rows}
    cells = [cell for row in distinct_rows for cell in row]
    is_header_repeated = any(cells.count(name) > 1 for name in table.sample.column_names[:100])
    if is_header_repeated and len(set(map(strip_column_number, cells))) == 1:
        raise InputError(f"{table.name} has no header. If each row is a basket, give --format baskets.")


def stack_numbered_columns(table: SourceTable, settings: InputSettings) -> SourceTable:
    """Return `table` with a row per order line if its items are in numbered columns, and otherwise unchanged."""
    series = _find_column_series([name for name in table.sample.column_names if name != RECORD_COLUMN])
    item_series = find_columns_by_synonym(ORDER_CONFIG["columns"]["item"], list(series))
    if not item_series or (settings.item_column and settings.item_column not in series):
        return table
    _reject_numbered_id_baskets(table)
    series = {name: columns for name, columns in series.items() if len(columns) == len(series[item_series[0]])}
    item_series = [name for name in item_series if name in series]
    if _is_long_format(table, {column for columns in series.values() for column in columns}, settings):
        return table

    def get_source_columns(requested: list[str]) -> list[str]:
        return [column for name in dict.fromkeys([*requested, *item_series]) for column in series.get(name, [name])]

    stacked = table.expand_rows(lambda batch: _stack_batch(batch, series, item_series), get_source_columns)
    return stacked if map_columns_by_name(stacked, settings).columns["item"] in series else table
