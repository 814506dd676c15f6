"""Upgrade artifacts that earlier releases wrote. Each step works in memory; the files are never modified.

A step gets the manifest and the parts as plain dicts. It must not use constants of the current code, which may change.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.index.kernels.bfloat16 import decode_bfloat16_array

FORMAT_VERSION = 2
MigrationStep = Callable[[dict[str, Any], dict[str, Any]], None]


def _add_single_buyer_mask(manifest: dict[str, Any], parts: dict[str, Any]) -> None:
    """Derive the single-buyer mask, which format 1 did not store, from the ranker's tables."""
    item_count = len(parts["items"])
    if not manifest["ranker"]:
        parts["lone"] = np.zeros(item_count, np.bool_)
        return
    log_count, order_share = parts["sales"][:, 5], parts["history_values"][:, 0]
    posting_counts = np.diff(parts["posting_offsets"])
    order_counts = np.where(posting_counts > 0, posting_counts, np.round(np.expm1(log_count)))
    # A history stores order_share = (the customer's orders with the item) / (all their orders + 1).
    denominators = np.repeat(parts["history_orders"] + 1, np.diff(parts["history_offsets"]))
    max_orders_per_customer = np.ones(item_count)
    np.maximum.at(
        max_orders_per_customer, parts["history_rows"], np.round(decode_bfloat16_array(order_share) * denominators)
    )
    customer_counts = np.bincount(parts["history_rows"], minlength=item_count)
    parts["lone"] = (order_counts <= 1) | ((customer_counts == 1) & (order_counts <= max_orders_per_customer))


def _add_feature_names(manifest: dict[str, Any], parts: dict[str, Any]) -> None:
    """Add the feature names and the ages. Format 1 identified features by position, and stored only the latest age."""
    if not manifest["ranker"]:
        return
    names = (
        "confidence strongest_confidence recent_confidence count_cosine follows last_confidence follows_last "
        "near_orders recent_near_orders times_seen seen_lately order_share recent_order_share bought_lately "
        "bought_newly positive_regression sales recent_sales sales_lately sales_just_now loyalty regression predicted "
        "predicts cosine nearest_cosine last_cosine history_predicted history_cosine cart_size cart_sales "
        "customer_orders"
    )
    parts["features"] = pa.table({"name": names.split()})
    parts["occurrences"] = np.round(np.expm1(parts["sales"][:, 5]))
    offset_count = len(parts["sentence_offsets"])
    parts["sentence_ages"] = (1 - np.arange(offset_count - 1) / offset_count).astype(np.float32)
    # The first purchase's age is set to the last one's.
    parts["history_values"] = parts["history_values"].take([0, 1, 2, 3, 3], axis=1)


# By the format that they upgrade from, in execution order.
VERSION_MIGRATIONS: dict[int, list[MigrationStep]] = {1: [_add_single_buyer_mask, _add_feature_names]}
CATALOGUE_MIGRATIONS: dict[int, list[MigrationStep]] = {1: []}


def apply_migrations(
    steps: dict[int, list[MigrationStep]], stored_format: int, manifest: dict[str, Any], parts: dict[str, Any]
) -> None:
    for format_version in range(stored_format, FORMAT_VERSION):
        for step in steps[format_version]:
            step(manifest, parts)
