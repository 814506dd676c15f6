"""Infer a table's schema from its column names, then from its values. An ambiguous schema raises `InputError`."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain

from item2vec.index.core.errors import InputError
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.formats.baskets import detect_basket_format
from item2vec.trainer.ingestion.parsing.column_names import tokenize_name
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, SourceTable
from item2vec.trainer.ingestion.parsing.times import NON_MIDNIGHT_TIME_PATTERN
from item2vec.trainer.ingestion.schema.column_mapping import (
    KEY_ROLES,
    ColumnMapping,
    format_header,
    has_header,
    is_first_row_only,
    map_columns_by_name,
)
from item2vec.trainer.ingestion.schema.item_lists import expand_history_lists, expand_item_lists, find_splitter
from item2vec.trainer.ingestion.schema.numbered_columns import stack_numbered_columns
from item2vec.trainer.ingestion.schema.order_lines import ForwardFiller, select_role_columns
from item2vec.trainer.ingestion.schema.sample import MAX_BLANK_FRACTION, TableSample
from item2vec.trainer.ingestion.schema.value_inference import (
    infer_session_column,
    infer_time_column,
    is_numbered_by_customer,
)


class MissingColumnError(InputError):
    """The sample lacks a required column. A later sample may have it."""


def _make_no_item_column_error(table: SourceTable, mapping: ColumnMapping, settings: InputSettings) -> InputError:
    problem = f"{table.name} has no column that looks like a product id."
    if settings.format == "auto" and (basket_format := detect_basket_format(table)):
        return MissingColumnError(f"{problem} If each row is a basket, give --format {basket_format}.")
    options = "--item-column"
    if mapping.columns.keys().isdisjoint(["session", "user"]):
        options += ", and that of the order id with --session-column"
    if not has_header(mapping.header):
        return MissingColumnError(
            f"{problem} It has {format_header(mapping.header)}. Give the product id's column number with {options}."
        )
    return MissingColumnError(
        f"{problem} It has: {format_header(mapping.header)}. "
        f"If one of them is the product id, give its name or number with {options}. "
        "Otherwise, export the orders with their line items."
    )


def _make_no_grouping_column_error(table: SourceTable, mapping: ColumnMapping, settings: InputSettings) -> InputError:
    problem = f"{table.name} has no column to group rows by. It has: {format_header(mapping.header)}."
    if "session" in mapping.columns:
        return MissingColumnError(f"{problem} Name the customer id with --user-column, or give --sentences session.")
    if settings.format == "auto" and (basket_format := detect_basket_format(table)):
        return MissingColumnError(f"{problem} If each row is a basket, give --format {basket_format}.")
    options = "--user-column" if settings.sentences == "user" else "--session-column or --user-column"
    return MissingColumnError(f"{problem} Name one with {options}, or export the orders with their ids.")


def _build_filled_sample(table: SourceTable, mapping: ColumnMapping) -> TableSample:
    """Return the sample with fallback columns and forward filling applied to the key columns."""
    columns = select_role_columns(table.sample, mapping)
    if mapping.needs_forward_fill and len(table.sample):
        columns |= ForwardFiller().fill_batch(columns)
    return TableSample(table.sample, mapping.null_values).replace_columns(
        {mapping.columns[role]: columns[role] for role in KEY_ROLES if role in columns}
    )


def _split_item_cells(
    table: SourceTable, mapping: ColumnMapping, settings: InputSettings
) -> tuple[SourceTable, ColumnMapping]:
    """If the item column holds lists, return the table with a row per item, and the mapping of that table."""
    splitter = find_splitter(mapping, TableSample(table.sample, mapping.null_values), settings.item_separator)
    if splitter is None:
        return table, mapping
    mapping = mapping.with_note("item", f"its cells hold {splitter.description}").with_fallbacks("item", [])
    mapping = mapping.without_roles("title", "price", "line_total", "position")  # they describe the whole list
    return expand_item_lists(table, mapping.columns["item"], splitter), mapping


def _needs_forward_fill(table: SourceTable, mapping: ColumnMapping) -> bool:
    """Check whether only the first row of each order has the order id, or the customer id if there is no order id.

    The sample of a large shuffled file has no repeated ids either, so the ids must also be blank often enough, unless
    a customer or time column lets `ForwardFiller` verify each row.
    """
    sample = TableSample(table.sample, mapping.null_values)
    if "event" in mapping.columns and sample.count_distinct(mapping.columns["event"]) > 1:  # views have no order id
        return False
    if session := mapping.columns.get("session"):
        is_verifiable = not mapping.columns.keys().isdisjoint(["user", "time"])
        return is_first_row_only(sample, session) and (is_verifiable or sample.get_blank_fraction(session) > 0.05)
    user = mapping.columns.get("user")
    if user is None or sample.get_blank_fraction(user) < MAX_BLANK_FRACTION:
        return False
    return is_first_row_only(sample, user) and sample.get_duplicate_fraction(user) == 0


def _resolve_sparse_session_column(table: SourceTable, mapping: ColumnMapping) -> ColumnMapping:
    """Drop the session role if its column is often blank. Raises `InputError` if no customer id can replace it."""
    session = mapping.columns["session"]
    sample = _build_filled_sample(table, mapping).filter_non_blank(mapping.columns["item"])
    if "user" in mapping.columns:
        max_blank_fraction = MAX_BLANK_FRACTION if "event" in mapping.columns else 0.5  # views have no order id
        if sample.filter_non_blank(mapping.columns["user"], session).get_blank_fraction(session) > max_blank_fraction:
            mapping = replace(mapping.without_roles("session"), needs_forward_fill=False)
            if "event" in mapping.columns and "transaction" in tokenize_name(session):
                mapping = mapping.with_role("transaction", session, "its name; only purchases have one")
    elif (blank_fraction := sample.get_blank_fraction(session)) >= 0.4:
        raise InputError(
            f"{blank_fraction:.0%} of the rows of {table.name} have no {session}. Fill it in on every row, or give "
            f"--session-column {session!r} to leave those rows out."
        )
    return mapping


def _resolve_time_column(table: SourceTable, mapping: ColumnMapping, settings: InputSettings) -> ColumnMapping:
    """Infer a missing time column, and keep the time-of-day column only if the time column has bare dates."""
    sample = _build_filled_sample(table, mapping)
    if "time" not in mapping.columns and not settings.time_column:
        mapping = infer_time_column(mapping, sample.filter_non_blank(mapping.columns["item"]), settings)
    if (
        "time" not in mapping.columns
        or sample.get_match_fraction(mapping.columns["time"], NON_MIDNIGHT_TIME_PATTERN) > 0
    ):
        return mapping.without_roles("clock")
    return mapping


def _resolve_session_column(table: SourceTable, mapping: ColumnMapping, settings: InputSettings) -> ColumnMapping:
    """Infer a missing order id column, and detect order ids that restart for each customer."""
    if "session" not in mapping.columns and not settings.session_column:
        mapping = infer_session_column(mapping, table)
        if "session" in mapping.columns:
            mapping = replace(mapping, needs_forward_fill=_needs_forward_fill(table, mapping))
    if {"session", "user"} <= mapping.columns.keys():
        session, user = mapping.columns["session"], mapping.columns["user"]
        if session != RECORD_COLUMN and is_numbered_by_customer(session, user, _build_filled_sample(table, mapping)):
            return replace(
                mapping.with_note("session", "it starts again for each customer"), is_numbered_by_customer=True
            )
    return mapping


def _infer_from_sample(table: SourceTable, settings: InputSettings) -> tuple[SourceTable, ColumnMapping]:
    if not settings.item_column:
        table = expand_history_lists(table)
    table = stack_numbered_columns(table, settings)
    mapping = map_columns_by_name(table, settings)
    if "item" not in mapping.columns:
        raise _make_no_item_column_error(table, mapping, settings)
    if settings.format != "lines":
        table, mapping = _split_item_cells(table, mapping, settings)
    mapping = replace(mapping, needs_forward_fill=_needs_forward_fill(table, mapping))
    # In a ledger, which has an entry type, the fees have no order id.
    if "session" in mapping.columns and "entry" not in mapping.columns and not settings.session_column:
        mapping = _resolve_sparse_session_column(table, mapping)
    mapping = _resolve_time_column(table, mapping, settings)
    mapping = _resolve_session_column(table, mapping, settings)
    if "user" not in mapping.columns and ("session" not in mapping.columns or settings.sentences == "user"):
        raise _make_no_grouping_column_error(table, mapping, settings)
    return table, mapping


def infer_schema(table: SourceTable, settings: InputSettings) -> tuple[SourceTable, ColumnMapping]:
    """Return `table` expanded to one item per row, and its immutable schema. Raises `InputError`.

    A log may begin with many records that have no item, so the first sample that has items is used.
    """
    for sample in chain([table.sample], table.later_samples):
        with suppress(MissingColumnError):
            expanded_table, mapping = _infer_from_sample(replace(table, sample=sample), settings)
            if _build_filled_sample(expanded_table, mapping).get_blank_fraction(mapping.columns["item"]) < 1:
                return expanded_table, mapping
    return _infer_from_sample(table, settings)
