"""Read the customer ids in an order export, a customer table, or a plain list of ids."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import GUEST_IDS
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.formats.sources import (
    describe_source,
    expand_sources,
    open_tables,
    translate_read_errors,
)
from item2vec.trainer.ingestion.parsing.categorical import CategoricalColumn, dictionary_encode
from item2vec.trainer.ingestion.parsing.column_names import find_columns_by_name, is_known_column, tokenize_name
from item2vec.trainer.ingestion.parsing.tables import SUMMARY_ROW_PATTERN, BadRowHandler, SourceTable
from item2vec.trainer.ingestion.schema.column_mapping import ColumnMapping, format_header, map_columns_by_name
from item2vec.trainer.ingestion.schema.order_lines import select_role_columns
from item2vec.trainer.ingestion.schema.sample import MIN_MATCH_FRACTION, TableSample

_ID_PATTERN = r"[\d@]"  # ids and email addresses match, and most column names do not
CustomerPredicate = Callable[[str], bool]


def _is_header_an_id(
    table: SourceTable, sample: TableSample, settings: InputSettings, is_customer: CustomerPredicate
) -> bool:
    """Check whether the header of a one-column table is its first id."""
    [name] = sample.header
    if not table.first_rows or is_known_column(name) or name == settings.user_column:
        return False
    return (
        bool(re.search(_ID_PATTERN, name))
        or is_customer(name)
        or sample.get_match_fraction(name, _ID_PATTERN) < MIN_MATCH_FRACTION
    )


def _map_customer_column(table: SourceTable, settings: InputSettings) -> ColumnMapping:
    """Return a mapping that has only the user role. Raises `InputError` if the column is missing or ambiguous."""
    mapping = map_columns_by_name(table, settings)
    user_column = mapping.columns.get("user")
    is_customer_table = mapping.columns.keys().isdisjoint(["item", "session"]) and not settings.user_column
    top_level_columns = [name for name in mapping.header if "." not in name]
    id_columns = find_columns_by_name(["id"], top_level_columns) if is_customer_table else []
    if id_columns and user_column and "id" not in tokenize_name(user_column):
        raise InputError(
            f"{table.name} has both {id_columns[0]} and {user_column}. Name the one that identifies customers in the "
            f"orders: --user-column {id_columns[0]!r} or --user-column {user_column!r}."
        )
    if user_column is None and not id_columns:
        raise InputError(
            f"{table.name} has no column that looks like a customer id. It has: {format_header(mapping.header)}. "
            "Give its name or number with --user-column."
        )
    return ColumnMapping(
        columns={"user": user_column or id_columns[0]},
        fallback_columns={"user": mapping.fallback_columns.get("user", ())},
        null_values=mapping.null_values,
    )


def _iter_id_batches(
    table: SourceTable, settings: InputSettings, null_values: set[str], is_customer: CustomerPredicate
) -> Iterator[pa.Array]:
    """Yield batches of customer ids, and add the table's placeholders for a missing id to `null_values`."""
    sample = TableSample(table.sample, [])
    if len(sample.header) == 1:
        mapping = ColumnMapping(columns={"user": sample.header[0]})
        if _is_header_an_id(table, sample, settings, is_customer):
            yield pa.array(sample.header)
    else:
        mapping = _map_customer_column(table, settings)
    null_values.update(mapping.null_values)
    if is_known_column(column := mapping.columns["user"]):  # concatenated files repeat the header
        null_values.add(column.lower())
    for batch in table.iter_batches(mapping.get_used_columns()):
        yield select_role_columns(batch, mapping)["user"]


def read_user_ids(
    source: Any, settings: InputSettings, is_customer: CustomerPredicate = lambda text: False
) -> list[str]:
    """Return the distinct customer ids in order of first occurrence, normalized as in training. Raises `InputError`.

    `is_customer` decides whether a list's first line is an id or a header, if its format differs from the others.
    """
    user_column = None if settings.user_column == "none" else settings.user_column
    settings = InputSettings(  # the other column options describe the order export, not this file
        user_column=user_column, encoding=settings.encoding, query=settings.query, skip_bad_rows=settings.skip_bad_rows
    )
    batches, null_values = [], set(GUEST_IDS)
    for single_source in expand_sources(source):
        with translate_read_errors(describe_source(single_source)):
            for table in open_tables(single_source, settings, BadRowHandler(settings.skip_bad_rows)):
                if table.sample.num_columns:
                    batches += [
                        dictionary_encode(ids)
                        for ids in _iter_id_batches(table, settings, null_values, is_customer)
                        if len(ids)
                    ]
    if batches:
        users = CategoricalColumn.from_batches(batches, list(null_values), lowercase_emails=True)
        ids = users.values.take(pc.unique(pa.array(users.codes[users.codes >= 0])))
        if user_ids := ids.filter(~np.asarray(pc.match_substring_regex(ids, SUMMARY_ROW_PATTERN))).to_pylist():
            return list(user_ids)
    raise InputError("The customer file contains no customer ids. Check the export.")
