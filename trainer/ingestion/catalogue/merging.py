"""Applies a file's rows to the current catalogue's. Columns that the file lacks keep their current values."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import EMBEDDING_COLUMN, is_all_null
from item2vec.index.catalogue.stock.availability import (
    PUBLISHED_PREFIX,
    STOCK_COUNT_FLAG,
    STOCK_STATUS_FLAG,
    get_flag,
    get_status_after_count,
)
from item2vec.index.catalogue.stock.flag_columns import get_flag_name
from item2vec.index.catalogue.variant_groups import VariantGroups
from item2vec.index.kernels.strings import combine_chunks
from item2vec.trainer.ingestion.catalogue.file_contents import CatalogueContents
from item2vec.trainer.ingestion.catalogue.rows import PARENT_COLUMN, get_attribute_names
from item2vec.trainer.ingestion.catalogue.values import convert_if_numeric
from item2vec.trainer.ingestion.parsing.values import cast_to_text


def _subtract_ids(ids: pa.Array, others: pa.Array) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, others))) if len(ids) else ids  # avoids hashing `others`


def _collect_merged_ids(contents: CatalogueContents, current_rows: pa.Table, merge: bool) -> pa.Array:
    """Return the ids of the resulting rows. A variant that keeps its current parent also keeps the parent's row."""
    ids, current_ids = combine_chunks(contents.rows["item_id"]), combine_chunks(current_rows["item_id"])
    if merge:
        ids = pa.concat_arrays([current_ids, _subtract_ids(ids, current_ids)])
    elif PARENT_COLUMN not in contents.rows.column_names and not is_all_null(current_rows[PARENT_COLUMN]):
        parents = combine_chunks(current_rows[PARENT_COLUMN]).filter(pc.is_in(current_ids, ids))
        ids = pa.concat_arrays([ids, _subtract_ids(current_ids.filter(pc.is_in(current_ids, parents)), ids)])
    return pa.concat_arrays([ids, _subtract_ids(pc.unique(contents.child_links["item_id"]), ids)])


def _align_rows(ids: pa.Array, rows: pa.Table) -> pa.Table:
    """Return `rows` in the order of `ids`, with a null row for each id that it lacks."""
    row_ids = combine_chunks(rows["item_id"])
    return rows if row_ids.equals(ids) else rows.take(pc.index_in(ids, row_ids))


def _copy_from_removed_rows(current_rows: pa.Table, ids: pa.Array) -> pa.Table:
    """Copy product-level values, such as the title or status, to the remaining rows of a group that loses a row."""
    groups = VariantGroups(combine_chunks(current_rows["item_id"]), combine_chunks(current_rows[PARENT_COLUMN]))
    is_removed = ~np.asarray(pc.is_in(current_rows["item_id"], ids))
    is_inheriting = groups.broadcast_any(is_removed) & ~is_removed
    if not is_inheriting.any():
        return current_rows
    group_indices = pa.array(groups.group_indices, mask=~is_inheriting)
    for index, name in enumerate(current_rows.column_names):
        if name.startswith(PUBLISHED_PREFIX) or name in get_attribute_names(current_rows):
            values = combine_chunks(current_rows[name])
            current_rows = current_rows.set_column(
                index, name, pc.coalesce(values, groups.aggregate_first_valid(values).take(group_indices))
            )
    return current_rows


def _merge_attribute(
    name: str, file_values: pa.Array, current_values: pa.Array, is_from_file: pa.Array, decimal_mark: str | None
) -> pa.Array:
    """Take `file_values` where `is_from_file`, and `current_values` elsewhere, as numbers if all are numeric."""
    if name == EMBEDDING_COLUMN:
        return pc.if_else(is_from_file, file_values, current_values)
    if not pc.and_not(current_values.is_valid(), is_from_file).true_count:
        return convert_if_numeric(name, file_values, decimal_mark)
    if pa.types.is_string(current_values.type):
        return convert_if_numeric(name, pc.if_else(is_from_file, file_values, current_values), decimal_mark)
    file_values = convert_if_numeric(name, file_values, decimal_mark)
    if pa.types.is_floating(file_values.type) or is_all_null(file_values):
        return pc.if_else(is_from_file, file_values.cast(current_values.type), current_values)
    return pc.if_else(is_from_file, file_values, cast_to_text(current_values))


def _list_availability_columns(contents: CatalogueContents) -> set[str]:
    """Return the flags and attributes in which a blank means unchanged. In a `withdrawn` column it means false."""
    columns = [column for column in contents.flag_columns if column.role != "withdrawn"]
    return {name for column in columns for name in (column.attribute, get_flag_name(column))}


def merge_rows(current_rows: pa.Table, contents: CatalogueContents, merge: bool) -> pa.Table:
    """Return the new catalogue's rows.

    If `merge` is true, rows that the file lacks are kept, as are stock and status values that it leaves blank.
    """
    ids = _collect_merged_ids(contents, current_rows, merge)
    current_rows = _copy_from_removed_rows(current_rows, ids)
    old_rows, file_rows = _align_rows(ids, current_rows), _align_rows(ids, contents.rows)
    has_file_row = combine_chunks(file_rows["item_id"]).is_valid()
    unchanged_if_blank = _list_availability_columns(contents) if merge else set()

    columns = {name: combine_chunks(old_rows[name]) for name in old_rows.column_names} | {"item_id": ids}
    if STOCK_COUNT_FLAG in file_rows.column_names:
        columns[STOCK_STATUS_FLAG] = get_status_after_count(old_rows, get_flag(file_rows, STOCK_COUNT_FLAG))
    for name in file_rows.column_names[1:]:
        cells = combine_chunks(file_rows[name])
        nulls = pa.nulls(len(ids), cells.type)
        is_from_file = cells.is_valid() if name in unchanged_if_blank else has_file_row
        if name in get_attribute_names(file_rows):
            current_values = columns.get(name, nulls) if merge else nulls
            columns[name] = _merge_attribute(name, cells, current_values, is_from_file, contents.decimal_mark)
        else:
            columns[name] = pc.if_else(is_from_file, cells, columns.get(name, nulls))
    linked_parents = contents.child_links[PARENT_COLUMN].take(
        pc.index_in(ids, combine_chunks(contents.child_links["item_id"]))
    )
    columns[PARENT_COLUMN] = pc.coalesce(combine_chunks(linked_parents), columns[PARENT_COLUMN])
    return pa.table(columns)


def _find_products(rows: pa.Table, listed_ids: pa.Array) -> pa.Array:
    """Return a mask of the rows that are listed or titled, or that share a product with an id that is."""
    ids = combine_chunks(rows["item_id"])
    is_product = pc.is_in(ids, listed_ids)
    if "title" in rows.column_names:
        is_product = pc.or_(is_product, combine_chunks(rows["title"]).is_valid())
    if PARENT_COLUMN not in rows.column_names:
        return is_product
    product_ids = pc.coalesce(combine_chunks(rows[PARENT_COLUMN]), ids)
    accepted_ids = pa.concat_arrays([listed_ids, ids.filter(is_product), product_ids.filter(is_product)])
    return pc.or_(pc.is_in(ids, accepted_ids), pc.is_in(product_ids, accepted_ids))


def split_unknown_ids(contents: CatalogueContents, listed_ids: pa.Array) -> tuple[CatalogueContents, list[str]]:
    """Return `contents` without the rows that would create an untitled product, and the ids of those rows.

    In a file that is merged, such a row is usually a price or a stock count for a mistyped id.
    """
    is_product = _find_products(contents.rows, listed_ids)
    unknown_ids = combine_chunks(contents.rows["item_id"]).filter(pc.invert(is_product))
    if not len(unknown_ids):
        return contents, []
    remaining = replace(
        contents,
        rows=contents.rows.filter(is_product),
        child_links=contents.child_links.filter(pc.invert(pc.is_in(contents.child_links[PARENT_COLUMN], unknown_ids))),
        dropped_counts=contents.dropped_counts | {"with an unknown id and no title": len(unknown_ids)},
    )
    return remaining, unknown_ids.to_pylist()
