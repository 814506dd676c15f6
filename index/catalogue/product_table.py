"""The product table: a version's sold items joined with the catalogue, which can be newer or older.

The first rows are the version's, in the same order. Products without sales follow them.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.catalogue.stock.entry_flags import FlagUpdate, apply_flag_updates, get_entry_flags
from item2vec.index.catalogue.stock.flag_columns import find_flag_columns
from item2vec.index.kernels.strings import IdIndex, combine_chunks, find_indices
from item2vec.index.store.contents import Catalogue
from item2vec.index.store.manifest import FlagColumn
from item2vec.index.store.parts import CatalogueParts

_UNSET = -1  # no stock override; an override is 1 (in stock) or 0 (sold out)


def _join_items_with_catalogue(items: pa.Table, catalogue: CatalogueParts) -> pa.Table:
    """Return the catalogue's attributes for each row, plus the columns of `items` that the catalogue lacks."""
    entries, products = catalogue.entries, catalogue.products
    # Map each item that has become a variant since training to its parent.
    parent_ids = entries["product"].take(pc.index_in(items["item_id"], combine_chunks(entries["item_id"])))
    sold_ids = combine_chunks(pc.coalesce(parent_ids, items["item_id"]))
    unsold_ids = combine_chunks(products["item_id"].filter(pc.invert(pc.is_in(products["item_id"], sold_ids))))
    ids = pa.concat_arrays([sold_ids, unsold_ids])
    joined = products.take(pc.index_in(ids, combine_chunks(products["item_id"]))).set_column(0, "item_id", ids)
    for name in items.column_names:
        if name not in joined.column_names:
            nulls = pa.nulls(len(unsold_ids), items[name].type)
            joined = joined.append_column(name, pa.concat_arrays([combine_chunks(items[name]), nulls]))
    return joined


def _replace_flags(flags: np.ndarray, ids: pa.Array, changed_ids: pa.Array, values: np.ndarray) -> np.ndarray:
    """Return a copy of `flags`, which is aligned with `ids`, with `values` assigned to `changed_ids`."""
    change_indices = find_indices(ids, changed_ids)
    return np.where(change_indices >= 0, values[change_indices], flags)


def _extend_array(array: np.ndarray, count: int, value: int) -> np.ndarray:
    return np.concatenate([array, np.full(count, value, array.dtype)])


class ProductTable:
    """Products with their attributes and stock. Immutable: `update_flags` and the `with_` methods return copies.

    An *entry* is an id that has stock: a product or one of its variants. A product is *listed* if it has an entry.
    """

    def __init__(
        self, items: pa.Table, catalogue: CatalogueParts | None = None, flag_columns: Sequence[FlagColumn] = ()
    ) -> None:
        self._flag_columns = flag_columns
        self._sold_ids = combine_chunks(items["item_id"])
        self.sold_count = len(items)
        self.products = _join_items_with_catalogue(items, catalogue) if catalogue else items
        self.ids = combine_chunks(self.products["item_id"])
        if catalogue:
            self._entry_ids = combine_chunks(catalogue.entries["item_id"])
            self._entry_rows = find_indices(catalogue.entries["product"], self.ids)
            self._entry_stock_mask = np.array(catalogue.entries["available"])
        else:
            self._entry_ids, self._entry_rows = self.ids, np.arange(self.sold_count)
            self._entry_stock_mask = np.ones(self.sold_count, np.bool_)
        self._catalogue_flags = self._flags = get_entry_flags(self._entry_ids, catalogue)
        self._entry_stock_overrides = np.full(len(self._entry_ids), _UNSET, np.int8)
        self._product_stock_overrides = np.full(len(self.ids), _UNSET, np.int8)
        self._base_row_count = len(self.ids)
        # For each row, the first row of the same product. None unless a sold item has become a variant since training.
        self.parent_rows = (
            None if self.ids[: self.sold_count].equals(self._sold_ids) else find_indices(self.ids, self.ids)
        )
        self._build_index()

    @classmethod
    def from_catalogue(cls, items: pa.Table, catalogue: Catalogue | None) -> Self:
        if catalogue is None:
            return cls(items)
        return cls(items, catalogue.parts, catalogue.manifest.flag_columns)

    def _build_index(self) -> None:
        rows = np.arange(len(self.ids))
        self.listed_mask = np.bincount(self._entry_rows, minlength=len(rows)) > 0
        if self._entry_ids is self.ids:
            self.id_index = IdIndex(self.ids, rows)
        else:
            known_ids = pa.concat_arrays([self._entry_ids, self.ids, self._sold_ids])
            self.id_index = IdIndex(known_ids, np.concatenate([self._entry_rows, rows, rows[: self.sold_count]]))

    def __len__(self) -> int:
        return len(self.ids)

    def get_known_rows(self, item_ids: list[str]) -> list[int]:
        """Return the rows of `item_ids`, skipping unknown ids. A variant maps to its parent's row."""
        return [row for row in map(self.id_index.get_row, item_ids) if row >= 0]

    def get_listed_product_id(self, item_id: str) -> str | None:
        """Return the product id of `item_id`, or None if the product is unknown or not listed."""
        row = self.id_index.get_row(item_id)
        return str(self.ids[row].as_py()) if row >= 0 and self.listed_mask[row] else None

    def compute_stock_mask(self) -> np.ndarray:
        """Return the padded mask of the listed products that have an entry in stock.

        A stock override on a product takes precedence over the stock of its variants.
        """
        in_stock = np.where(
            self._entry_stock_overrides == _UNSET, self._entry_stock_mask, self._entry_stock_overrides == 1
        )
        mask = create_mask(len(self), False)
        mask[self._entry_rows[in_stock]] = True
        overridden_rows = np.flatnonzero((self._product_stock_overrides != _UNSET) & self.listed_mask)
        mask[overridden_rows] = self._product_stock_overrides[overridden_rows] == 1
        return mask

    def with_stock(self, item_ids: pa.Array, available: pa.Array) -> Self:
        """Return a copy with stock overrides for the distinct `item_ids`. A null in `available` clears one."""
        updated, values = copy.copy(self), np.asarray(available.cast(pa.int8()).fill_null(_UNSET))
        updated._entry_stock_overrides = _replace_flags(self._entry_stock_overrides, self._entry_ids, item_ids, values)
        updated._product_stock_overrides = _replace_flags(self._product_stock_overrides, self.ids, item_ids, values)
        return updated

    def list_forced_available_ids(self) -> set[str]:
        """Return the entries and products that have the override `available: true`."""
        entry_ids = self._entry_ids.filter(self._entry_stock_overrides == 1)
        product_ids = self.ids.filter(self._product_stock_overrides == 1)
        return {*entry_ids.to_pylist(), *product_ids.to_pylist()}

    def get_flag_columns(self, attribute: str) -> list[FlagColumn]:
        """Return the availability roles of `attribute`. An ordinary attribute has none."""
        return find_flag_columns(attribute, self._flag_columns)

    def update_flags(self, updates: list[FlagUpdate]) -> Self:
        """Return a copy with `updates` applied, and with the availability that follows from the new flags."""
        updated = copy.copy(self)
        updated._flags, updated._entry_stock_mask = apply_flag_updates(
            self._flags, self._catalogue_flags, self._entry_stock_mask, updates
        )
        return updated

    def with_column(self, name: str, column: pa.Array) -> Self:
        updated, names = copy.copy(self), self.products.column_names
        if name in names:
            updated.products = self.products.set_column(names.index(name), name, column)
        else:
            updated.products = self.products.append_column(name, column)
        return updated

    def with_products(self, item_ids: pa.Array) -> Self:
        """Return a table in which the unlisted ones of the distinct `item_ids` are listed and in stock.

        An unknown id gets a new row.
        """
        rows = self.id_index.get_rows(item_ids)
        unlisted_mask = (rows < 0) | ~self.listed_mask[rows]
        if not unlisted_mask.any():
            return self
        item_ids, rows = item_ids.filter(unlisted_mask), rows[unlisted_mask]
        new_ids = item_ids.filter(rows < 0)
        rows[rows < 0] = len(self) + np.arange(len(new_ids))

        updated = copy.copy(self)
        updated.products = self._append_blank_rows(new_ids)
        updated.ids = pa.concat_arrays([self.ids, new_ids])
        updated._product_stock_overrides = _extend_array(self._product_stock_overrides, len(new_ids), _UNSET)
        updated._entry_ids = pa.concat_arrays([self._entry_ids, item_ids])
        updated._entry_rows = np.concatenate([self._entry_rows, rows])
        updated._entry_stock_mask = _extend_array(self._entry_stock_mask, len(rows), True)
        added_entries = get_entry_flags(item_ids, None)
        updated._flags = pa.concat_tables([self._flags, added_entries], promote_options="default")
        updated._catalogue_flags = pa.concat_tables([self._catalogue_flags, added_entries], promote_options="default")
        updated._entry_stock_overrides = _extend_array(self._entry_stock_overrides, len(rows), _UNSET)
        updated._build_index()
        return updated

    def _append_blank_rows(self, new_ids: pa.Array) -> pa.Table:
        """Return `products` with a row of nulls for each of `new_ids`, without copying the catalogue's rows."""
        null_columns = {field.name: pa.nulls(len(new_ids), field.type) for field in self.products.schema}
        added_rows = pa.concat_tables(
            [self.products[self._base_row_count :], pa.table(null_columns | {"item_id": new_ids})]
        )
        return pa.concat_tables([self.products[: self._base_row_count], added_rows.combine_chunks()])
