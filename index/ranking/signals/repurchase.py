"""Repurchase timing: the time since the customer last bought an item, relative to their repurchase interval."""

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.history import (
    DEFAULT_INTERVAL_YEARS,
    FIRST_PURCHASE_AGE,
    LAST_PURCHASE_AGE,
    ORDER_SHARE,
    RECENT_SHARE,
    PurchaseHistory,
)
from item2vec.index.ranking.query import RankerQuery

DAY_IN_YEARS = 1 / 365

TABLES = {"repurchase_intervals": TableSpec("intervals", np.float32)}  # per item, in years, across customers
FEATURES = (
    Feature("purchase_rate", "history"),
    Feature("ripeness", "history"),
    Feature("times_bought", "history"),
)
PURCHASE_RATE, ELAPSED_RATIO, PURCHASE_COUNT = range(len(FEATURES))


@inline
def _count_purchases(history: PurchaseHistory, index: int) -> float:
    return max(float(from_bfloat16(history.values[index, ORDER_SHARE])) * (history.order_count + 1), 1.0)


@inline
def _estimate_interval(tables: RankerTables, history: PurchaseHistory, index: int) -> float:
    """Return the customer's mean repurchase interval in years. The mean of all buyers adds half an observation."""
    row, span = (
        history.rows[index],
        from_bfloat16(history.values[index, FIRST_PURCHASE_AGE])
        - from_bfloat16(history.values[index, LAST_PURCHASE_AGE]),
    )
    item_interval = (
        tables.repurchase_intervals[row] if row < len(tables.repurchase_intervals) else DEFAULT_INTERVAL_YEARS
    )
    if span <= 0:
        return float(item_interval + DAY_IN_YEARS)
    return float((span + 0.5 * item_interval) / (_count_purchases(history, index) - 0.5) + DAY_IN_YEARS)


@inline
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    history = query.history
    for n, index in enumerate(candidates.history_indices):
        if index >= 0:
            interval, age = (
                _estimate_interval(tables, history, index),
                from_bfloat16(history.values[index, LAST_PURCHASE_AGE]),
            )
            features[PURCHASE_RATE, n] = np.log(np.float32(1 + 1 / interval))
            features[ELAPSED_RATIO, n] = 4 * age / (age + interval)
            features[PURCHASE_COUNT, n] = np.log(np.float32(_count_purchases(history, index)))


@kernel
def compute_repurchase_scores(tables: RankerTables, history: PurchaseHistory) -> np.ndarray:
    """Return a float32 score from 0 to 1 for each item of `history`.

    It is high if the customer buys the item often, and its repurchase interval has elapsed recently.
    """
    scores = np.empty(len(history.rows), np.float32)
    for index in range(len(scores)):
        elapsed_intervals = (
            from_bfloat16(history.values[index, LAST_PURCHASE_AGE]) + DAY_IN_YEARS
        ) / _estimate_interval(tables, history, index)
        frequency = (
            from_bfloat16(history.values[index, ORDER_SHARE]) + from_bfloat16(history.values[index, RECENT_SHARE])
        ) / 2
        scores[index] = frequency * min(elapsed_intervals, 1) ** 2 / (1 + (elapsed_intervals / 4) ** 2)
    return scores


SIGNAL = Signal(TABLES, features=FEATURES, compute_features=compute_features)
