"""Availability flags, and how they combine. A flag is true, false or null, and its name contains a space."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import set_null_where
from item2vec.index.catalogue.variant_groups import VariantGroups
from item2vec.index.kernels.strings import combine_chunks

STOCK_STATUS_FLAG = "said in stock"
STOCK_COUNT_FLAG = "counted in stock"
UNLIMITED_STOCK_FLAG = "is unlimited"  # available regardless of the count
OWN_STOCK_FLAG = "is sold itself"  # has stock of its own, even if other rows have its id as their parent
PUBLISHED_PREFIX, VISIBLE_PREFIX = "published by ", "visible by "  # each is followed by a column's name


def get_flag_names(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if " " in name]


def get_flag(rows: pa.Table, name: str) -> pa.Array:
    """Return the flag column `name`, or nulls if no file has provided it."""
    return combine_chunks(rows[name]) if name in rows.column_names else pa.nulls(len(rows), pa.bool_())


def _is_explicitly_false(values: pa.Array) -> np.ndarray:
    return ~np.asarray(values.fill_null(True))


def compute_availability(rows: pa.Table, groups: VariantGroups) -> np.ndarray:
    """Return the mask of the `rows` that can be bought.

    A stock status takes precedence over a count, and a row with neither is available.
    """
    counted_in_stock = pc.if_else(
        get_flag(rows, UNLIMITED_STOCK_FLAG).fill_null(False), True, get_flag(rows, STOCK_COUNT_FLAG)
    )
    available = ~_is_explicitly_false(pc.coalesce(get_flag(rows, STOCK_STATUS_FLAG), counted_in_stock))

    has_own_stock = np.asarray(get_flag(rows, OWN_STOCK_FLAG).fill_null(False))
    is_parent_only = groups.is_parent_row & groups.broadcast_any(~groups.is_parent_row) & ~has_own_stock
    available &= ~is_parent_only

    for name in get_flag_names(rows):
        values = get_flag(rows, name)
        if name.startswith(PUBLISHED_PREFIX):  # often set on a product's first row only
            product_values = groups.aggregate_first_valid(values).take(groups.group_indices)
            available &= ~_is_explicitly_false(pc.coalesce(values, product_values))
        if name.startswith((PUBLISHED_PREFIX, VISIBLE_PREFIX)):
            available &= ~groups.broadcast_any(groups.is_parent_row & _is_explicitly_false(values))
    return available


def get_status_after_count(old_rows: pa.Table, new_count_flag: pa.Array) -> pa.Array:
    """Return the stock status flag of `old_rows`, set to null where `new_count_flag` has a value.

    A status that contradicted the old count, such as a preorder, is retained.
    """
    status = get_flag(old_rows, STOCK_STATUS_FLAG)
    overrides_count = pc.not_equal(status, get_flag(old_rows, STOCK_COUNT_FLAG)).fill_null(False)
    return set_null_where(status, pc.and_not(new_count_flag.is_valid(), overrides_count))
