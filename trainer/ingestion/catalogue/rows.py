"""A catalogue as one table of rows, and its conversion to and from the stored `CatalogueParts`.

There is one row per id, with `item_id`, `parent`, flags, and then attributes. A flag is true, false or null. Flag names
contain a space, and attribute names never do.

Of the parts, `entries` has each id with its `product`, whether it is `available`, and its flags. `products` has the
attributes. `variants` has those of every row of a product with variants, so that a later file can update one row.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import EMBEDDING_COLUMN, get_max_text_length, is_all_null, set_null_where
from item2vec.index.catalogue.stock.availability import (
    PUBLISHED_PREFIX,
    STOCK_COUNT_FLAG,
    STOCK_STATUS_FLAG,
    VISIBLE_PREFIX,
    compute_availability,
    get_flag_names,
)
from item2vec.index.catalogue.variant_groups import VariantGroups, take_first_valid
from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.index.store.contents import Catalogue
from item2vec.index.store.parts import CatalogueParts
from item2vec.trainer.ingestion.catalogue.availability import read_flag
from item2vec.trainer.ingestion.catalogue.column_mapping import CatalogueColumnMapping
from item2vec.trainer.ingestion.catalogue.embeddings import FLOAT_LIST_TYPE, to_fixed_size_vectors
from item2vec.trainer.ingestion.parsing.values import truncate_strings

PARENT_COLUMN = "parent"

EMPTY_ROWS = pa.table({"item_id": pa.nulls(0, pa.string()), PARENT_COLUMN: pa.nulls(0, pa.string())})


def get_attribute_names(rows: pa.Table) -> list[str]:
    """Return the columns of `rows` that are not ids or flags."""
    return [name for name in rows.column_names if " " not in name and name not in ("item_id", PARENT_COLUMN)]


def merge_duplicate_ids(rows: pa.Table) -> pa.Table:
    """Merge the rows of each id, such as one per warehouse. It is in stock if any row is, and hidden if any row is."""
    ids = pc.unique(rows["item_id"])
    if len(ids) == len(rows):
        return rows
    groups, merged_columns = find_indices(combine_chunks(rows["item_id"]), ids), {}
    for name in rows.column_names:
        column, order = combine_chunks(rows[name]), None
        if name in get_flag_names(rows):
            dominant_value = not name.startswith((PUBLISHED_PREFIX, VISIBLE_PREFIX))
            order = np.argsort(np.asarray(column.fill_null(False)) != dominant_value, kind="stable")
        merged_columns[name] = take_first_valid(column, groups, len(ids), order)
    return pa.table(merged_columns)


def _find_unpublished_variants(rows: pa.Table, groups: VariantGroups) -> pa.Array:
    is_unpublished = np.zeros(len(rows), np.bool_)
    for name in get_flag_names(rows):
        if name.startswith(PUBLISHED_PREFIX):
            is_unpublished |= ~np.asarray(combine_chunks(rows[name]).fill_null(True))
    return pa.array(is_unpublished & ~groups.is_parent_row)


def _select_product_values(cells: pa.Array, groups: VariantGroups, unpublished_variants: pa.Array) -> pa.Array:
    """Return each product's value. An unpublished variant supplies it only if no other row has one."""
    values = groups.aggregate_first_valid(cells)
    if not unpublished_variants.true_count:
        return values
    return pc.coalesce(groups.aggregate_first_valid(set_null_where(cells, unpublished_variants)), values)


def convert_rows_to_parts(rows: pa.Table) -> CatalogueParts:
    ids = combine_chunks(rows["item_id"])
    groups = VariantGroups(ids, combine_chunks(rows[PARENT_COLUMN]))
    entries = {"item_id": ids, "product": groups.row_product_ids, "available": compute_availability(rows, groups)}
    entries |= {name: rows[name] for name in get_flag_names(rows)}

    products = {"item_id": groups.product_ids}
    unpublished_variants = _find_unpublished_variants(rows, groups)
    for name in get_attribute_names(rows):
        values = _select_product_values(combine_chunks(rows[name]), groups, unpublished_variants)
        if name != EMBEDDING_COLUMN:
            products[name] = (
                truncate_strings(values, get_max_text_length(name)) if pa.types.is_string(values.type) else values
            )
        elif not is_all_null(values):
            products[name] = to_fixed_size_vectors(values, groups.product_ids)
    variants = rows.select(list(products)).filter(groups.broadcast_any(~groups.is_parent_row))
    return CatalogueParts(entries=pa.table(entries), products=pa.table(products), variants=variants)


def _infer_flags(cells: pa.Table, available: pa.Array, is_standalone: pa.Array) -> dict[str, pa.Array]:
    """Reconstruct the flags of a format 1 catalogue, which stored only `available`, from its attributes.

    `is_standalone` marks the rows of products that have no variants.
    """
    mapping, flags = CatalogueColumnMapping(cells, [], {}), {}
    is_published = np.ones(len(cells), np.bool_)
    for column in mapping.find_columns("published"):
        flags[PUBLISHED_PREFIX + column] = pc.or_kleene(read_flag(cells, column, mapping), available)
        is_published &= np.asarray(flags[PUBLISHED_PREFIX + column].fill_null(True))
    in_stock = set_null_where(available, pa.array(~is_published))
    if count_column := mapping.get_column("stock"):
        count_flag = read_flag(cells, count_column, mapping)
        flags[STOCK_COUNT_FLAG] = pc.if_else(is_standalone, count_flag, pc.coalesce(in_stock, count_flag))
        in_stock = set_null_where(in_stock, pc.equal(in_stock, flags[STOCK_COUNT_FLAG]))
    return flags | {STOCK_STATUS_FLAG: in_stock}


def convert_catalogue_to_rows(catalogue: Catalogue | None) -> pa.Table:
    """Invert `convert_rows_to_parts`. Format 1 has no `variants`, so each row gets its product's attributes."""
    if catalogue is None:
        return EMPTY_ROWS
    entries, products, variants = catalogue.parts.entries, catalogue.parts.products, catalogue.parts.variants
    ids, product_ids = combine_chunks(entries["item_id"]), combine_chunks(entries["product"])
    parents = set_null_where(product_ids, pc.equal(product_ids, ids))
    if EMBEDDING_COLUMN in products.column_names:
        column_index, vectors = products.column_names.index(EMBEDDING_COLUMN), products[EMBEDDING_COLUMN]
        products = products.drop_columns(EMBEDDING_COLUMN)
        if pa.types.is_nested(vectors.type):
            products = products.add_column(column_index, EMBEDDING_COLUMN, vectors.cast(FLOAT_LIST_TYPE))
    if variants is not None:
        cells = pa.concat_tables([variants, products])
        cells = cells.take(pc.index_in(ids, combine_chunks(cells["item_id"])))
        flags = {name: entries[name] for name in get_flag_names(entries)}
    else:
        cells = products.take(pc.index_in(product_ids, combine_chunks(products["item_id"])))
        is_standalone = pc.invert(pc.is_in(product_ids, parents))
        flags = _infer_flags(cells, combine_chunks(entries["available"]), is_standalone)
    rows = pa.table(
        {"item_id": ids, PARENT_COLUMN: parents} | flags | {name: cells[name] for name in get_attribute_names(cells)}
    )
    return rows if variants is not None else merge_duplicate_ids(rows)
