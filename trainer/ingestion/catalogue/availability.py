"""Derives availability flags from the stock and status columns of a catalogue file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import AMBIGUOUS_PLACEHOLDERS, normalize_attribute_name
from item2vec.index.catalogue.stock.availability import (
    OWN_STOCK_FLAG,
    PUBLISHED_PREFIX,
    STOCK_COUNT_FLAG,
    STOCK_STATUS_FLAG,
    UNLIMITED_STOCK_FLAG,
    VISIBLE_PREFIX,
)
from item2vec.index.catalogue.stock.flag_columns import STATUS_PREFIXES, STOCK_FLAGS, is_checked, parse_flag
from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.store.manifest import FlagColumn
from item2vec.trainer.ingestion.catalogue.column_mapping import CatalogueColumnMapping
from item2vec.trainer.ingestion.catalogue.text_table import mask_placeholders, normalize_number_text
from item2vec.trainer.ingestion.parsing.values import cast_to_text, parse_amounts


def list_flag_columns(mapping: CatalogueColumnMapping) -> list[FlagColumn]:
    """Return the file's columns that determine availability."""
    pairs = [(column, role) for role in STOCK_FLAGS if (column := mapping.get_column(role))]
    pairs += [(column, role) for role in STATUS_PREFIXES for column in mapping.find_columns(role)]
    return [
        FlagColumn(attribute=normalize_attribute_name(column), role=role, codes=mapping.get_codes(column))
        for column, role in pairs
    ]


def read_flag(cells: pa.Table, column: str, mapping: CatalogueColumnMapping, strict: bool = False) -> pa.Array:
    """Parse `column` as booleans from keywords, system codes or counts.

    An unrecognised value becomes null, or raises `InputError` if `strict` is true.
    """
    encoded = pc.dictionary_encode(mask_placeholders(cast_to_text(combine_chunks(cells[column]))))
    texts = normalize_number_text(encoded.dictionary).to_pylist()
    codes = mapping.get_codes(column)

    def parse_cell(text: str, amount: float | None) -> bool | None:
        value = parse_flag(text, amount, codes)
        if value is None and strict and text.lower() not in AMBIGUOUS_PLACEHOLDERS:
            raise InputError(
                f"The catalogue's {column!r} has the value {text[:80]!r}. Write true or false, or a count in stock."
            )
        return value

    return pa.array(map(parse_cell, texts, parse_amounts(texts)), pa.bool_()).take(encoded.indices)


def _compute_not_withdrawn(cells: pa.Table, column: str) -> pa.Array:
    """Return false where a column such as `discontinued` has a true value or its own name, and true elsewhere."""
    texts = combine_chunks(cells[column])
    true_values = [text for text in pc.unique(texts.drop_null()).to_pylist() if is_checked(text, column)]
    return pc.invert(pc.is_in(texts, pa.array(true_values, pa.string())))


def _read_unlimited_flag(cells: pa.Table, mapping: CatalogueColumnMapping) -> pa.Array | None:
    """Return which rows meet one of the system's `unlimited` conditions, or None if the file lacks their columns."""
    condition_masks = []
    for conditions in mapping.system.unlimited:
        columns = [mapping.match_names([name]) for name in conditions]
        if all(columns):
            column_masks = [
                np.asarray(pc.is_in(pc.ascii_lower(cells[matches[0]].fill_null("")), pa.array(values)))
                for matches, values in zip(columns, conditions.values(), strict=True)
            ]
            condition_masks.append(np.all(column_masks, axis=0))
    return pa.array(np.any(condition_masks, axis=0)) if condition_masks else None


def read_flags(cells: pa.Table, mapping: CatalogueColumnMapping) -> dict[str, pa.Array]:
    """Return the flag arrays by flag name, omitting flags for which the file has no column."""
    flags = {}
    status_column, count_column = mapping.get_column("available"), mapping.get_column("stock")
    if status_column:
        flags[STOCK_STATUS_FLAG] = read_flag(cells, status_column, mapping, strict=True)
        if mapping.system.parent_stock and (children_column := mapping.get_column("children")):
            is_parent = combine_chunks(cells[children_column]).is_valid()
            flags[VISIBLE_PREFIX + normalize_attribute_name(status_column)] = pc.if_else(
                is_parent, flags[STOCK_STATUS_FLAG], None
            )
    if count_column:
        flags[STOCK_COUNT_FLAG] = read_flag(
            cells,
            count_column,
            mapping,
            strict=not status_column and not mapping.is_fallback_column(count_column, "stock"),
        )
    if (is_unlimited := _read_unlimited_flag(cells, mapping)) is not None:
        flags[UNLIMITED_STOCK_FLAG] = is_unlimited
        if status_column:
            flags[STOCK_STATUS_FLAG] = pc.if_else(is_unlimited, True, flags[STOCK_STATUS_FLAG])
    if mapping.system.only_variants:
        flags[OWN_STOCK_FLAG] = pa.repeat(True, len(cells))
    for role, prefix in (("published", PUBLISHED_PREFIX), ("visible", VISIBLE_PREFIX)):
        for column in mapping.find_columns(role):
            flags[prefix + normalize_attribute_name(column)] = read_flag(cells, column, mapping)
    for column in mapping.find_columns("withdrawn"):
        flags[PUBLISHED_PREFIX + normalize_attribute_name(column)] = _compute_not_withdrawn(cells, column)
    if (date_column := mapping.get_column("since")) and (group_column := mapping.get_column("group")):
        groups = combine_chunks(cells[group_column])
        flags[PUBLISHED_PREFIX + normalize_attribute_name(date_column)] = pc.is_in(
            groups, groups.filter(combine_chunks(cells[date_column]).is_valid())
        )
    return flags
