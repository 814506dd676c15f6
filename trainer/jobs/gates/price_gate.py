"""Rejects a catalogue whose prices are in a different unit from the served prices, such as cents."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.core.errors import QualityError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.store.contents import Catalogue, Version

UNIT_FACTOR = 100  # between a currency's major and minor units
UNIT_TOLERANCE = 0.05  # relative; a price that is divided by 100 may also be rounded to two decimals
MIN_OUTLIER_FACTOR = 50  # a discount of 90% is a factor of 10
MIN_OUTLIER_COUNT = 4  # fewer outliers are treated as individual price corrections
MIN_OUTLIER_SHARE = 0.1  # of the prices compared


def _get_prices(catalogue: Catalogue | None, live: Version, product_ids: pa.Array) -> np.ndarray:
    """Return the price of each product, from the catalogue or else from the orders. A missing price is NaN."""
    products = ProductTable.from_catalogue(live.parts.items, catalogue).products
    if "price" not in products.column_names:
        return np.full(len(product_ids), np.nan)
    prices = products["price"].take(pc.index_in(product_ids, combine_chunks(products["item_id"])))
    return np.asarray(prices.cast(pa.float64()).fill_null(np.nan))


def _is_unit_change(factors: np.ndarray) -> bool:
    """Return whether `factors`, each product's ratio of the larger to the smaller price, indicate a unit change."""
    if not len(factors):
        return False
    if np.allclose(factors, UNIT_FACTOR, rtol=UNIT_TOLERANCE):
        return True
    outlier_count = np.count_nonzero(factors >= MIN_OUTLIER_FACTOR)
    return bool(outlier_count >= max(MIN_OUTLIER_COUNT, MIN_OUTLIER_SHARE * len(factors)))


def require_same_price_scale(
    catalogue: Catalogue, active: Catalogue | None, live: Version, file_rows: pa.Table
) -> None:
    """Raise `QualityError` if the prices of the products in `file_rows` are far above or below those of `active`."""
    if "price" not in file_rows.column_names:
        return
    entries = catalogue.parts.entries
    product_ids = pc.unique(
        entries["product"].filter(pc.is_in(entries["item_id"], combine_chunks(file_rows["item_id"])))
    )
    old_prices, new_prices = _get_prices(active, live, product_ids), _get_prices(catalogue, live, product_ids)
    compared_indices = np.flatnonzero((old_prices > 0) & (new_prices > 0))
    factors = (
        np.maximum(old_prices, new_prices)[compared_indices] / np.minimum(old_prices, new_prices)[compared_indices]
    )
    if not _is_unit_change(factors):
        return
    outliers = compared_indices[factors >= MIN_OUTLIER_FACTOR]
    example = int(outliers[0])
    raise QualityError(
        f"The catalogue was not accepted: {len(outliers):,} of {len(compared_indices):,} prices would change by a "
        f"factor of {MIN_OUTLIER_FACTOR} or more, such as {product_ids[example].as_py()!r} from "
        f"{old_prices[example]:g} to {new_prices[example]:g}. Check the file's currency unit and decimal mark; "
        "--force overrides."
    )
