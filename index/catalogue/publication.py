"""Detection of unpublished products, such as drafts. Like sold-out products, they are not `available`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.stock.availability import PUBLISHED_PREFIX, VISIBLE_PREFIX
from item2vec.index.catalogue.stock.flag_columns import STATUS_PREFIXES, parse_override
from item2vec.index.kernels.strings import IdIndex, combine_chunks, find_indices
from item2vec.index.store.parts import CatalogueParts

# A flag's name or source cell that matches this describes stock, as `is_sold_out` or `status = out of stock` does.
SOLD_OUT_PATTERN = r"out.?of.?stock|sold.?out|not.in.stock|ausverkauft|nicht auf lager|épuisé|rupture de stock|agotado"


class UnpublishedIds(NamedTuple):
    product_ids: IdIndex
    variant_ids: IdIndex  # only those whose product is published


def _is_sold_out_text(texts: pa.Array) -> np.ndarray:
    matches = pc.match_substring_regex(texts.cast(pa.string()), SOLD_OUT_PATTERN, ignore_case=True)
    return np.asarray(matches.fill_null(False))


def _find_publication_flags(entries: pa.Table) -> list[str]:
    names = [name for name in entries.column_names if name.startswith((PUBLISHED_PREFIX, VISIBLE_PREFIX))]
    describes_stock = _is_sold_out_text(pa.array(names, pa.string()))
    return [name for name, is_stock in zip(names, describes_stock, strict=True) if not is_stock]


def _read_flag(catalogue: CatalogueParts, name: str, product_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the entries that the flag publishes and unpublishes. A blank is in neither."""
    values = combine_chunks(catalogue.entries[name])
    is_true, is_false = np.asarray(values.fill_null(False)), ~np.asarray(values.fill_null(True))
    attribute = name.removeprefix(PUBLISHED_PREFIX).removeprefix(VISIBLE_PREFIX)
    if attribute in catalogue.products.column_names:
        is_false &= ~_is_sold_out_text(combine_chunks(catalogue.products[attribute]))[product_rows]
    return is_true, is_false


def _find_unpublished_masks(catalogue: CatalogueParts, product_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask over `catalogue.products` and one over `catalogue.entries`."""
    entries = catalogue.entries

    def compute_product_mask(entry_mask: np.ndarray) -> np.ndarray:
        return np.bincount(product_rows[entry_mask], minlength=len(catalogue.products)) > 0

    entry_mask = np.zeros(len(entries), np.bool_)
    if catalogue.variants is None:  # store format 1 has no flags, so any unavailable product may be a draft
        return ~compute_product_mask(np.asarray(entries["available"])), entry_mask

    product_mask = np.zeros(len(catalogue.products), np.bool_)
    is_product_entry = np.asarray(pc.equal(entries["item_id"], entries["product"]))
    for name in _find_publication_flags(entries):
        is_true, is_false = _read_flag(catalogue, name, product_rows)
        product_mask |= compute_product_mask(is_false & is_product_entry)
        if name.startswith(PUBLISHED_PREFIX):  # often set on the first variant only
            product_mask |= compute_product_mask(is_false) & ~compute_product_mask(is_true)
            entry_mask |= is_false
    return product_mask, entry_mask


def has_unpublished_status(product_table: ProductTable, row: int) -> bool:
    """Return whether a current attribute of the product, such as a patched `status`, unpublishes it."""
    columns = (
        column for name in product_table.products.column_names for column in product_table.get_flag_columns(name)
    )
    for column in columns:
        if column.role in STATUS_PREFIXES:
            text = product_table.products[column.attribute][row].cast(pa.string()).as_py()
            if (
                parse_override(text, column) is False
                and not _is_sold_out_text(pa.array([column.attribute, text])).any()
            ):
                return True
    return False


def _build_id_index(ids: pa.ChunkedArray, mask: np.ndarray) -> IdIndex:
    return IdIndex(combine_chunks(ids.filter(mask)), np.flatnonzero(mask))


def find_unpublished_ids(catalogue: CatalogueParts) -> UnpublishedIds:
    """Return the ids that a column such as `status`, `published` or `archived` hides from the storefront."""
    product_ids = catalogue.products["item_id"]
    product_rows = find_indices(combine_chunks(catalogue.entries["product"]), product_ids)
    product_mask, entry_mask = _find_unpublished_masks(catalogue, product_rows)
    variant_mask = entry_mask & ~product_mask[product_rows]
    return UnpublishedIds(
        _build_id_index(product_ids, product_mask), _build_id_index(catalogue.entries["item_id"], variant_mask)
    )
