"""Data for the console's item map: the 2D coordinates, title and category of each item."""

import threading
import weakref
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from item2vec.index.kernels.strings import find_indices
from item2vec.index.serving.inspection import map_projection
from item2vec.index.serving.snapshot import Snapshot
from item2vec.index.store.contents import Version

MAX_CATEGORIES, COORDINATE_SCALE = 11, 10_000
_layout_cache: weakref.WeakKeyDictionary[Version, np.ndarray] = weakref.WeakKeyDictionary()
_layout_lock = threading.Lock()


def _get_coordinates(version: Version) -> np.ndarray:
    """Return the items' map coordinates, of shape (item_count, 2), with NaN for items that are not on the map.

    A version that has only vectors, or that an earlier release wrote, stores none. They are then computed on first use
    and cached.
    """
    if map_projection.MAP_POINTS_PART in version.parts.tables:
        return np.asarray(version.parts.tables[map_projection.MAP_POINTS_PART])
    with _layout_lock:
        if version not in _layout_cache:
            with threadpool_limits(1):  # leave the other cores for serving requests
                _layout_cache[version] = map_projection.compute_map_points(version)
        return _layout_cache[version]


def _group_by_category(products: pa.Table) -> tuple[list[str], np.ndarray]:
    """Return the most frequent top-level categories, and each product's index into them (-1 for any other)."""
    if "category" not in products.column_names:
        return [], np.full(len(products), -1)
    top_level_categories = pc.replace_substring_regex(products["category"].cast(pa.string()), r"\s*[|>].*", "")
    counts = pc.value_counts(top_level_categories.drop_null())
    frequent_categories = counts.field("values").take(
        np.argsort(-np.asarray(counts.field("counts")), kind="stable")[:MAX_CATEGORIES]
    )
    return frequent_categories.to_pylist(), find_indices(top_level_categories, frequent_categories)


def build_item_map(snapshot: Snapshot) -> dict[str, Any]:
    """Return the eligible items as columns, best seller first. `group` indexes `categories`; -1 is any other."""
    model = snapshot.model
    points = _get_coordinates(model.version)
    rows = np.flatnonzero(snapshot.eligible_mask[: len(points)] & ~np.isnan(points[:, 0]))
    public_columns = [name for name in ("title", "category") if name in model.filters.public_names]
    products = model.product_table.products.select(["item_id", *public_columns]).take(rows)
    categories, category_indices = _group_by_category(products)
    x, y = np.ascontiguousarray((points[rows] * COORDINATE_SCALE).astype(np.int32).T)
    return {
        "ids": products["item_id"].to_pylist(),
        "titles": products["title"].to_pylist() if "title" in public_columns else [],
        "x": x,
        "y": y,
        "group": category_indices,
        "categories": categories,
    }
