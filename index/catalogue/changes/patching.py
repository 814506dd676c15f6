"""Application of stock and attribute changes to a `ProductTable`. `base_table` is the table without any."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import is_all_null, set_null_where
from item2vec.index.catalogue.changes.log import CREATION_FIELD, STOCK_FIELD, TRUE_TEXT, filter_by_name
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.stock.entry_flags import FlagUpdate
from item2vec.index.catalogue.stock.flag_columns import get_flag_name, parse_override
from item2vec.index.kernels.strings import combine_chunks


@dataclass
class PatchResult:
    product_table: ProductTable
    changed_rows: dict[str, np.ndarray] = field(default_factory=dict)  # by attribute name


def _list_flag_updates(changes: pa.Table, product_table: ProductTable) -> list[FlagUpdate]:
    """Return the flag updates for those `changes` that set a stock or status attribute."""
    updates = []
    for name in pc.unique(changes["name"].filter(pc.not_equal(changes["name"], STOCK_FIELD))).to_pylist():
        for column in product_table.get_flag_columns(name):
            sequence = np.flatnonzero(pc.equal(changes["name"], name))
            texts = pc.dictionary_encode(combine_chunks(changes["value"].take(sequence)))
            values = pa.array([parse_override(text, column) for text in texts.dictionary.to_pylist()], pa.bool_())
            item_ids = combine_chunks(changes["item_id"].take(sequence))
            updates.append(FlagUpdate(get_flag_name(column), item_ids, values.take(texts.indices), sequence))
    return updates


def can_apply_incrementally(changes: pa.Table, product_table: ProductTable, base_table: ProductTable) -> bool:
    """Return whether applying `changes` to `product_table` equals applying the whole log to `base_table`.

    It does unless they remove a row or a column, reset a flag, or create a product again. Created products are in the
    order of their latest creation, so that moves its row.
    """
    created_rows = product_table.id_index.get_rows(filter_by_name(changes, CREATION_FIELD)["item_id"])
    if (created_rows >= len(base_table)).any():
        return False
    if any(update.values.null_count for update in _list_flag_updates(changes, base_table)):
        return False
    cleared_names = pc.unique(changes["name"].filter(changes["value"].is_null())).to_pylist()
    return all(
        name == STOCK_FIELD or (name != CREATION_FIELD and name in base_table.products.column_names)
        for name in cleared_names
    )


def _get_or_create_column(changes: pa.Table, products: pa.Table, name: str) -> pa.Array:
    """Return the column `name`, or a column of nulls if it has no values yet.

    A new column is numeric if it is `price`, or if all non-blank values in `changes` are numbers.
    """
    if name in products.column_names and not is_all_null(products[name]):
        return combine_chunks(products[name])
    has_text = pc.any(pc.and_not(pc.not_equal(changes["value"], ""), changes["is_number"])).as_py()
    is_numeric = name == "price" or (pc.any(changes["is_number"]).as_py() and not has_text)
    return pa.nulls(len(products), pa.float64() if is_numeric else pa.string())


def _compute_new_cells(
    changes: pa.Table, rows: np.ndarray, data_type: pa.DataType, base_column: pa.ChunkedArray | None
) -> pa.Array:
    """Return the new value of each of `rows`, as `data_type`.

    A clearing change restores the value in `base_column`. So does a text value if the column has since become numeric.
    """
    values = combine_chunks(changes["value"])
    is_blank = pc.equal(values, "").fill_null(False)
    if pa.types.is_floating(data_type):
        values = set_null_where(values, pc.invert(combine_chunks(changes["is_number"])))
    values = values.cast(data_type)
    if base_column is not None and base_column.type == data_type and values.null_count:
        values = pc.coalesce(values, combine_chunks(base_column.take(pa.array(rows, mask=rows >= len(base_column)))))
    return set_null_where(values, is_blank)


def _patch_attribute(result: PatchResult, changes: pa.Table, name: str, base_table: ProductTable) -> None:
    product_table = result.product_table
    rows = product_table.id_index.get_rows(changes["item_id"])
    changes, rows = changes.filter(rows >= 0), rows[rows >= 0]
    if not len(rows):
        return
    column = _get_or_create_column(changes, product_table.products, name)
    base_column = base_table.products[name] if name in base_table.products.column_names else None
    cells = _compute_new_cells(changes, rows, column.type, base_column)
    source_indices = np.arange(len(column))
    source_indices[rows] = len(column) + np.arange(len(rows))
    result.product_table = product_table.with_column(name, pa.concat_arrays([column, cells]).take(source_indices))
    result.changed_rows[name] = rows


def patch_product_table(product_table: ProductTable, changes: pa.Table, base_table: ProductTable) -> PatchResult:
    """Apply `changes`, at most one per cell, to a copy of `product_table`. Changes to unknown ids are ignored."""
    names = pc.unique(changes["name"]).to_pylist()
    if CREATION_FIELD in names:
        product_table = product_table.with_products(combine_chunks(filter_by_name(changes, CREATION_FIELD)["item_id"]))
    if STOCK_FIELD in names:
        stock = filter_by_name(changes, STOCK_FIELD)
        product_table = product_table.with_stock(
            combine_chunks(stock["item_id"]), combine_chunks(pc.equal(stock["value"], TRUE_TEXT))
        )
    if updates := _list_flag_updates(changes, product_table):
        product_table = product_table.update_flags(updates)
    result = PatchResult(product_table)
    for name in names:
        if name not in (CREATION_FIELD, STOCK_FIELD):
            _patch_attribute(result, filter_by_name(changes, name), name, base_table)
    return result
