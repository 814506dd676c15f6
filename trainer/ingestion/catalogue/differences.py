"""Finds the cells that a catalogue file changed. An attribute override lasts until a file changes its cell."""

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.stock.flag_columns import STOCK_FLAGS, find_flag_columns, get_flag_name
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.store.contents import Catalogue
from item2vec.trainer.ingestion.catalogue.rows import EMPTY_ROWS, convert_catalogue_to_rows
from item2vec.trainer.ingestion.parsing.values import cast_to_text


def _get_cells(table: pa.Table, name: str, item_ids: pa.Array) -> pa.Array:
    """Return the column `name` for `item_ids`, with null where `table` lacks the row or the column."""
    if name not in table.column_names:
        return pa.nulls(len(item_ids), pa.string())
    return combine_chunks(table[name]).take(pc.index_in(item_ids, combine_chunks(table["item_id"])))


def _filter_changed(item_ids: pa.Array, name: str, old_table: pa.Table, new_table: pa.Table) -> pa.Array:
    old_cells, new_cells = _get_cells(old_table, name, item_ids), _get_cells(new_table, name, item_ids)
    if old_cells.type != new_cells.type:
        old_cells, new_cells = cast_to_text(old_cells), cast_to_text(new_cells)
    is_blank_in_one = pc.xor(old_cells.is_null(), new_cells.is_null())
    return item_ids.filter(pc.coalesce(pc.not_equal(old_cells, new_cells), is_blank_in_one))


class CatalogueDiff:
    """Compares `previous` with `catalogue`, which results from applying `file_rows` to it, in those rows' cells."""

    def __init__(self, previous: Catalogue | None, catalogue: Catalogue, file_rows: pa.Table) -> None:
        self._catalogue, self._file_rows = catalogue, file_rows
        self._old_rows, self._new_rows = convert_catalogue_to_rows(previous), convert_catalogue_to_rows(catalogue)
        self._old_products = previous.parts.products if previous else EMPTY_ROWS

    def _list_source_columns(self, attribute: str) -> list[str]:
        """Return the file's columns that correspond to `attribute`. All stock columns correspond to each other."""
        flag_columns = self._catalogue.manifest.flag_columns
        columns = find_flag_columns(attribute, flag_columns)
        if any(column.role in STOCK_FLAGS for column in columns):
            columns += [column for column in flag_columns if column.role in STOCK_FLAGS]
        names = {attribute, *(column.attribute for column in columns), *map(get_flag_name, columns)}
        return [name for name in self._file_rows.column_names if name in names]

    def _get_product_ids(self, item_ids: pa.Array) -> pa.Array:
        return _get_cells(self._catalogue.parts.entries, "product", item_ids)

    def find_changed_ids(self, attribute: str) -> pa.Array:
        """Return the ids whose cell for `attribute` changed. A change to an existing variant counts for its product."""
        file_ids = combine_chunks(self._file_rows["item_id"])
        product_ids, products = self._get_product_ids(file_ids), self._catalogue.parts.products
        changed_ids = [file_ids[:0]]
        for name in self._list_source_columns(attribute):
            row_ids = _filter_changed(file_ids, name, self._old_rows, self._new_rows)
            existing_ids = row_ids.filter(pc.is_in(row_ids, combine_chunks(self._old_rows["item_id"])))
            changed_ids += [row_ids, self._get_product_ids(existing_ids)]
            changed_ids.append(_filter_changed(product_ids, name, self._old_products, products))
        return pa.concat_arrays(changed_ids)
