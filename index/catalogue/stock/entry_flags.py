"""Application of stock and status overrides to a catalogue's flags, with the same result as a merged file.

A table of entry flags has the columns `item_id` and `product`, and the flags of availability.py.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.stock.availability import (
    PUBLISHED_PREFIX,
    STOCK_COUNT_FLAG,
    STOCK_STATUS_FLAG,
    compute_availability,
    get_flag,
    get_status_after_count,
)
from item2vec.index.catalogue.variant_groups import VariantGroups
from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.index.store.parts import CatalogueParts


class FlagUpdate(NamedTuple):
    """New values of one flag. A product's id applies to all of its variants."""

    name: str
    item_ids: pa.Array  # distinct
    values: pa.Array  # null leaves the flag unchanged
    sequence: np.ndarray  # each value's index in the change log; the highest applies


def get_entry_flags(entry_ids: pa.Array, catalogue: CatalogueParts | None) -> pa.Table:
    if catalogue is None:
        return pa.table({"item_id": entry_ids, "product": entry_ids})
    entries = catalogue.entries
    if catalogue.variants is not None:
        return entries.drop_columns("available")
    # Format 1 does not record why an entry is unavailable. It may be a draft, so a count must not make it available.
    flags = {STOCK_STATUS_FLAG: entries["available"], STOCK_COUNT_FLAG: pa.repeat(True, len(entries))}
    return pa.table({"item_id": entry_ids, "product": entries["product"], **flags})


def _resolve_updates(entries: pa.Table, updates: list[FlagUpdate], name: str) -> tuple[pa.Array, np.ndarray]:
    """Return each entry's latest value of the flag `name` and its sequence number, or null and -1."""
    values, sequence = pa.nulls(len(entries), pa.bool_()), np.full(len(entries), -1)
    for update in (update for update in updates if update.name == name):
        for key in ("item_id", "product"):
            indices = find_indices(combine_chunks(entries[key]), update.item_ids)
            candidates = update.values.take(pa.array(indices, mask=indices < 0))
            is_later = np.asarray(candidates.is_valid()) & (update.sequence[indices] > sequence)
            values = pc.if_else(is_later, candidates, values)
            sequence = np.where(is_later, update.sequence[indices], sequence)
    return values, sequence


def _compute_stock_flags(
    entries: pa.Table, catalogue_flags: pa.Table, updates: list[FlagUpdate]
) -> dict[str, pa.Array]:
    """Return the stock status and count flags. If both are updated, the later update takes precedence."""
    count_flag, count_sequence = _resolve_updates(entries, updates, STOCK_COUNT_FLAG)
    status, status_sequence = _resolve_updates(entries, updates, STOCK_STATUS_FLAG)
    fallback_status = pc.if_else(
        count_flag.is_valid(), get_status_after_count(catalogue_flags, count_flag), get_flag(entries, STOCK_STATUS_FLAG)
    )
    return {
        STOCK_STATUS_FLAG: pc.if_else(status_sequence > count_sequence, status, fallback_status),
        STOCK_COUNT_FLAG: pc.coalesce(count_flag, get_flag(entries, STOCK_COUNT_FLAG)),
    }


def _compute_status_flag(entries: pa.Table, groups: VariantGroups, updates: list[FlagUpdate], name: str) -> pa.Array:
    """Return the updated flag `name`, with inherited values made explicit so that sibling variants keep theirs."""
    values = get_flag(entries, name)
    if name.startswith(PUBLISHED_PREFIX):
        values = pc.coalesce(values, groups.aggregate_first_valid(values).take(groups.group_indices), True)
    return pc.coalesce(_resolve_updates(entries, updates, name)[0], values)


def apply_flag_updates(
    flags: pa.Table, catalogue_flags: pa.Table, stock_mask: np.ndarray, updates: list[FlagUpdate]
) -> tuple[pa.Table, np.ndarray]:
    """Return new `flags` and `stock_mask`. Only the products that `updates` name are recomputed."""
    item_ids = pa.concat_arrays([update.item_ids for update in updates])
    product_ids = pa.concat_arrays(
        [item_ids, combine_chunks(flags["product"].filter(pc.is_in(flags["item_id"], item_ids)))]
    )
    is_affected = combine_chunks(pc.is_in(flags["product"], product_ids))
    if not is_affected.true_count:
        return flags, stock_mask

    entries = flags.filter(is_affected)
    groups = VariantGroups(combine_chunks(entries["item_id"]), combine_chunks(entries["product"]))
    new_flags = _compute_stock_flags(entries, catalogue_flags.filter(is_affected), updates)
    for name in {update.name for update in updates}.difference(new_flags):
        new_flags[name] = _compute_status_flag(entries, groups, updates, name)

    columns = dict(zip(flags.column_names, flags.columns, strict=True))
    for name, values in new_flags.items():
        columns[name] = pc.replace_with_mask(get_flag(flags, name), is_affected, values)
    flags, stock_mask = pa.table(columns), stock_mask.copy()
    stock_mask[np.asarray(is_affected)] = compute_availability(flags.filter(is_affected), groups)
    return flags, stock_mask
