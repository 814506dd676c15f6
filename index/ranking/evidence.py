"""Evidence flags: which signals link a candidate to the query. A candidate with no flag is merely popular."""

from typing import Any

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.ranking.declaration import LOG_SCALE_FLOOR, RankerTables
from item2vec.index.ranking.features import FEATURE_NAMES
from item2vec.index.ranking.signals.pairs import CONFIDENCE, CONFIDENCE_SHRINKAGE, COSINE, COSINE_SHRINKAGE
from item2vec.index.ranking.signals.sales import ALL_TIME_SALES, LOG_COUNT

PAIR_FLAG, SESSION_KNN_FLAG, SEEN_FLAG, PURCHASED_FLAG, CONTENT_FLAG, TERM_PAIR_FLAG, VECTOR_FLAG, PROFILE_FLAG = (
    1 << bit for bit in range(8)
)

BEST_SELLER_COUNT = 64  # these co-occur with everything by chance, so they need stronger evidence
MIN_LIFT = 1.3  # a pair's observed order count over its expected count
MIN_LOG_LIKELIHOOD_RATIO = 3  # of the observed count against the expected count
MIN_PAIR_ORDERS = 1.5  # two orders, allowing for bfloat16 rounding
MIN_TERM_LIFT = 3
MIN_TERM_SIMILARITY = 0.2  # the weighted fraction of a product's terms that are shared
MIN_COSINE, MIN_BEST_SELLER_COSINE = 0.3, 0.6

_CONFIDENCE = FEATURE_NAMES.index("strongest_confidence")
_SESSION_KNN = FEATURE_NAMES.index("near_orders")
_TIMES_SEEN = FEATURE_NAMES.index("times_seen")
_ORDER_SHARE = FEATURE_NAMES.index("order_share")
_TERM_SIMILARITY = FEATURE_NAMES.index("nearest_likeness")
_TERM_CONFIDENCE = FEATURE_NAMES.index("term_confidence")
_COSINE = FEATURE_NAMES.index("nearest_cosine")
_HISTORY_COSINE = FEATURE_NAMES.index("history_cosine")
_HISTORY_CONFIDENCE = FEATURE_NAMES.index("history_confidence")
_ZERO_TOLERANCE = 1e-3  # `compute_log` is approximate, so a log-scaled 0 is not exactly 0


@inline
def compute_base_rate(tables: RankerTables, row: int) -> Any:
    """Return the confidence that a rule for the item `row` would have if purchases were independent."""
    return np.exp(tables.sales[row, ALL_TIME_SALES]) / np.float32(len(tables.sales))


@inline
def get_sales_count(tables: RankerTables, row: int) -> Any:
    return np.exp(tables.sales[row, LOG_COUNT]) - np.float32(1)


@inline
def is_significant_pair(tables: RankerTables, pair_index: int, sales_count: float, base_rate: float) -> bool:
    """Return whether a pair occurs significantly more often than its partner's `base_rate` predicts.

    `pair_index` indexes the pair tables, and `sales_count` is that of the pair's first item.
    """
    lift = (
        from_bfloat16(tables.pair_values[pair_index, CONFIDENCE])
        * (sales_count + CONFIDENCE_SHRINKAGE)
        / (sales_count * base_rate)
    )
    if lift < MIN_LIFT:
        return False
    partner_sales_count = get_sales_count(tables, tables.pair_rows[pair_index])
    pair_orders = from_bfloat16(tables.pair_values[pair_index, COSINE]) * (
        np.sqrt(sales_count * partner_sales_count) + COSINE_SHRINKAGE
    )
    return bool(
        pair_orders > MIN_PAIR_ORDERS and pair_orders * (np.log(lift) - 1 + 1 / lift) >= MIN_LOG_LIKELIHOOD_RATIO
    )


@inline
def _mark_significant_best_sellers(tables: RankerTables, cart: np.ndarray, base_rates: np.ndarray) -> None:
    """Zero the base rate of each best seller that forms a significant pair with an item of `cart`.

    `base_rates` is float32 (BEST_SELLER_COUNT + 1,). Rows with a rate of 0 are skipped; the last stands for all others.
    """
    offsets, partners = tables.pair_offsets, tables.pair_rows
    for item in cart:
        sales_count = get_sales_count(tables, item)
        for pair_index in range(np.uint64(offsets[item]), np.uint64(offsets[item + 1])):
            partner = min(np.uint32(partners[pair_index]), np.uint32(BEST_SELLER_COUNT))
            if base_rates[partner] > 0 and is_significant_pair(tables, pair_index, sales_count, base_rates[partner]):
                base_rates[partner] = 0


@inline
def _compute_common_flags(features: np.ndarray, n: int) -> int:
    flags = 0
    if features[_TIMES_SEEN, n] > _ZERO_TOLERANCE:
        flags |= SEEN_FLAG
    if features[_ORDER_SHARE, n] > _ZERO_TOLERANCE:
        flags |= PURCHASED_FLAG
    if features[_TERM_SIMILARITY, n] >= MIN_TERM_SIMILARITY:
        flags |= CONTENT_FLAG
    return flags


@inline
def _compute_best_seller_flags(features: np.ndarray, n: int, is_significant: bool, base_rate: float) -> int:
    flags = PAIR_FLAG if is_significant else 0
    if (
        features[_TERM_CONFIDENCE, n] > _ZERO_TOLERANCE
        and np.exp(features[_TERM_CONFIDENCE, n]) > 1 + MIN_TERM_LIFT * base_rate / LOG_SCALE_FLOOR
    ):
        flags |= TERM_PAIR_FLAG
    if features[_HISTORY_COSINE, n] >= MIN_BEST_SELLER_COSINE:
        flags |= PROFILE_FLAG
    return flags


@inline
def _compute_long_tail_flags(features: np.ndarray, n: int) -> int:
    flags = 0
    if features[_CONFIDENCE, n] > _ZERO_TOLERANCE:
        flags |= PAIR_FLAG
    elif features[_SESSION_KNN, n] > _ZERO_TOLERANCE:
        flags |= SESSION_KNN_FLAG
    if features[_TERM_CONFIDENCE, n] > _ZERO_TOLERANCE:
        flags |= TERM_PAIR_FLAG
    if features[_COSINE, n] >= MIN_COSINE:
        flags |= VECTOR_FLAG
    if features[_HISTORY_COSINE, n] >= MIN_COSINE or features[_HISTORY_CONFIDENCE, n] > _ZERO_TOLERANCE:
        flags |= PROFILE_FLAG
    return flags


@subroutine
def compute_evidence_flags(
    tables: RankerTables, cart: np.ndarray, rows: np.ndarray, features: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return the int32 flags of the candidates `rows[indices]`. `features` is float32 (FEATURE_COUNT, candidates)."""
    flags, base_rates = np.empty(len(indices), np.int32), np.zeros(BEST_SELLER_COUNT + 1, np.float32)
    for n in indices:
        if rows[n] < BEST_SELLER_COUNT:
            base_rates[rows[n]] = compute_base_rate(tables, rows[n])
    _mark_significant_best_sellers(tables, cart, base_rates)
    for i, n in enumerate(indices):
        if rows[n] < BEST_SELLER_COUNT:
            flags[i] = _compute_common_flags(features, n) | _compute_best_seller_flags(
                features, n, base_rates[rows[n]] == 0, compute_base_rate(tables, rows[n])
            )
        else:
            flags[i] = _compute_common_flags(features, n) | _compute_long_tail_flags(features, n)
    return flags


@subroutine
def compute_all_evidence_flags(
    tables: RankerTables, cart: np.ndarray, rows: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Return the int32 flags of every candidate."""
    return compute_evidence_flags(tables, cart, rows, features, np.arange(len(rows), dtype=np.int32))
