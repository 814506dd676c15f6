"""A customer's purchase history: an immutable value that is read from a version and extended by later purchases."""

from typing import Any, NamedTuple

import numpy as np

from item2vec.index.kernels.bfloat16 import decode_bfloat16_array, encode_bfloat16_array
from item2vec.index.kernels.jit import make_readonly, subroutine
from item2vec.index.ranking.declaration import RankerTables, TableSpec

# Columns of `PurchaseHistory.values`. Ages are in years before the newest order of the version or of the history.
ORDER_SHARE, RECENT_SHARE, ORDERS_SINCE, LAST_PURCHASE_AGE, FIRST_PURCHASE_AGE = range(5)
HISTORY_COLUMN_COUNT = 5
MAX_HISTORY_CANDIDATES = 200  # only this many leading items of a history become candidates
ORDER_DECAY = 0.75  # the weight of an order relative to the customer's next order
DEFAULT_INTERVAL_YEARS = 0.1  # the repurchase interval of an item without data

TABLES = {
    "history_offsets": TableSpec("history_offsets", np.int64),
    "history_rows": TableSpec("history_rows", np.int32),
    "history_values": TableSpec("history_values", np.uint16, 2),
    "history_orders": TableSpec("history_orders", np.int32),
}


class PurchaseHistory(NamedTuple):
    """`rows` has every item bought: the MAX_HISTORY_CANDIDATES strongest, newest first, and then the rest.

    ORDER_SHARE is the number of orders with the item, over `order_count + 1`. RECENT_SHARE is the same with orders
    weighted by ORDER_DECAY.
    """

    rows: np.ndarray  # int32 (items,)
    values: np.ndarray  # bfloat16 (items, HISTORY_COLUMN_COUNT)
    order_count: int


NO_HISTORY = PurchaseHistory(
    make_readonly(np.empty(0, np.int32)), make_readonly(np.empty((0, HISTORY_COLUMN_COUNT), np.uint16)), 0
)


@subroutine
def lookup_history(tables: RankerTables, customer: int) -> PurchaseHistory:
    """Return the history of a customer index, inside a kernel. It is empty for -1."""
    if customer < 0:
        return PurchaseHistory(tables.history_rows[:0], tables.history_values[:0], 0)
    start, stop = tables.history_offsets[customer], tables.history_offsets[customer + 1]
    order_count: Any = np.int64(tables.history_orders[customer])
    return PurchaseHistory(tables.history_rows[start:stop], tables.history_values[start:stop], order_count)


def _sum_decayed_orders(order_count: int) -> float:
    """Return the denominator of RECENT_SHARE."""
    return (1 - ORDER_DECAY**order_count) / (1 - ORDER_DECAY) + 0.5


def count_item_orders(history: PurchaseHistory) -> np.ndarray:
    """Return the number of orders that have each of `history.rows`, to the precision of a bfloat16."""
    return decode_bfloat16_array(history.values[:, ORDER_SHARE]) * (history.order_count + 1)


def insert_order(history: PurchaseHistory, rows: np.ndarray, age: float) -> PurchaseHistory:
    """Return `history` with an order of the distinct `rows` that is older than its newest order.

    A history has only each item's last order, so ORDERS_SINCE and RECENT_SHARE are estimated from those.
    """
    new_rows = np.setdiff1d(rows, history.rows).astype(np.int32)
    all_rows = np.concatenate([new_rows, history.rows])
    values = np.concatenate(
        [np.zeros((len(new_rows), HISTORY_COLUMN_COUNT), np.float32), decode_bfloat16_array(history.values)]
    )
    counts = np.concatenate([np.zeros(len(new_rows)), count_item_orders(history)])
    recent = values[:, RECENT_SHARE] * _sum_decayed_orders(history.order_count)

    is_older = values[:, LAST_PURCHASE_AGE] > age
    orders_since = values[is_older, ORDERS_SINCE].min(initial=history.order_count)
    values[is_older, ORDERS_SINCE] += 1
    recent[is_older] *= ORDER_DECAY

    in_order = np.isin(all_rows, rows)
    is_last_purchase = in_order & (is_older | (counts == 0))
    values[is_last_purchase, ORDERS_SINCE] = orders_since
    values[is_last_purchase, LAST_PURCHASE_AGE] = age
    values[in_order, FIRST_PURCHASE_AGE] = np.maximum(values[in_order, FIRST_PURCHASE_AGE], age)
    counts[in_order] += 1
    recent[in_order] += ORDER_DECAY**orders_since
    values[:, ORDER_SHARE] = counts / (history.order_count + 2)
    values[:, RECENT_SHARE] = recent / _sum_decayed_orders(history.order_count + 1)

    indices = np.arange(len(all_rows))
    strongest_count = len(new_rows) + MAX_HISTORY_CANDIDATES
    indices[:strongest_count] = np.argsort(values[:strongest_count, ORDERS_SINCE], kind="stable")
    return PurchaseHistory(
        make_readonly(all_rows[indices]), make_readonly(encode_bfloat16_array(values[indices])), history.order_count + 1
    )


def append_purchases(
    history: PurchaseHistory, rows: np.ndarray, order_indices: np.ndarray, ages: np.ndarray
) -> PurchaseHistory:
    """Return `history` with later purchases of `rows`, which are sorted oldest first.

    `order_indices` numbers their orders from 0, without gaps. `ages` are in years; a negative age is after the
    history's reference time, which then advances to it.
    """
    added_order_count, elapsed = int(order_indices[-1]) + 1, max(0.0, -ages.min())
    all_rows = np.concatenate([rows[::-1], history.rows]).astype(np.int32)
    _, first_indices, inverse = np.unique(all_rows, return_index=True, return_inverse=True)
    indices = np.argsort(np.argsort(first_indices))[inverse]
    purchase_indices, history_indices = indices[: len(rows)][::-1], indices[len(rows) :]

    values = np.zeros((len(first_indices), HISTORY_COLUMN_COUNT), np.float32)
    values[history_indices] = decode_bfloat16_array(history.values)
    values[history_indices, ORDERS_SINCE] += added_order_count
    values[history_indices, LAST_PURCHASE_AGE] += elapsed
    values[history_indices, FIRST_PURCHASE_AGE] += elapsed
    counts = np.zeros(len(first_indices), np.float32)
    counts[history_indices] = count_item_orders(history)
    recent = values[:, RECENT_SHARE] * _sum_decayed_orders(history.order_count) * ORDER_DECAY**added_order_count
    for index, order_index, age in zip(
        purchase_indices.tolist(), order_indices.tolist(), (ages + elapsed).tolist(), strict=True
    ):
        orders_since = added_order_count - 1 - order_index
        if counts[index] and values[index, ORDERS_SINCE] == orders_since:  # twice in one order
            continue
        counts[index] += 1
        recent[index] += ORDER_DECAY**orders_since
        values[index, ORDERS_SINCE], values[index, LAST_PURCHASE_AGE] = orders_since, age
        values[index, FIRST_PURCHASE_AGE] = max(values[index, FIRST_PURCHASE_AGE], age)
    values[:, ORDER_SHARE] = counts / (history.order_count + added_order_count + 1)
    values[:, RECENT_SHARE] = recent / _sum_decayed_orders(history.order_count + added_order_count)
    return PurchaseHistory(
        make_readonly(all_rows[np.sort(first_indices)]),
        make_readonly(encode_bfloat16_array(values)),
        history.order_count + added_order_count,
    )
