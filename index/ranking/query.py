"""The input of the signals: a cart, mapped to items that the tables cover, and a purchase history."""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.ranking.declaration import RankerTables, TableSpec
from item2vec.index.ranking.history import PurchaseHistory

MAX_PREFIX_LENGTH = 50  # the most items of a sequence that are used as a cart
MAX_CONTEXT_ITEMS = 16  # the more expensive signals use only this many items, from the end of the cart
PROXY_COUNT = 2  # proxy items per cold-start product
MIN_PROXY_ORDERS = 50  # with fewer orders, a proxy item's terms are more informative than its sales

TABLES = {
    "single_buyer_mask": TableSpec("lone", np.bool_),
    "proxy_rows": TableSpec("stand_ins", np.int32, 2),
    "orders": TableSpec("orders", np.int32),
}


class RankerQuery(NamedTuple):
    """The most informative items come last: the newest of a sequence, or the rarest of a basket."""

    cart: np.ndarray  # int32: the items whose sales data represent the cart
    weights: np.ndarray  # float32, one for each of `cart`; they sum to 1
    content_rows: np.ndarray  # int32: the items whose attributes represent the cart
    content_weights: np.ndarray  # float32, one for each of `content_rows`; they sum to 1
    history: PurchaseHistory


@inline
def compute_position_weight(is_sequence: bool, position: int, length: int) -> np.float32:
    """Return the weight of a cart item: 1 in a basket, and a power of its distance from the end in a sequence."""
    return np.float32(1 / (length - position) ** 0.7 if is_sequence else 1)


@inline
def has_usable_sales(tables: RankerTables, row: int) -> bool:
    """Return whether the product `row` was sold, and to more than a single buyer."""
    return row < len(tables.single_buyer_mask) and not tables.single_buyer_mask[row]


@inline
def _insert_row(is_sequence: bool, rows: np.ndarray, count: int, row: int) -> int:
    """Append `row` to `rows[:count]` for a sequence, or insert it in order for a set. Return the new count."""
    position = count
    while not is_sequence and position and rows[position - 1] >= row:
        position -= 1
    if position < count and rows[position] == row:
        return count
    for i in range(count, position, -1):
        rows[i] = rows[i - 1]
    rows[position] = row
    return count + 1


@inline
def has_terms(tables: RankerTables, item: int) -> bool:
    return item < len(tables.item_terms) and tables.item_terms[item, 0] >= 0


@inline
def _can_use_proxy_sales(tables: RankerTables, proxy: int) -> bool:
    return not has_terms(tables, proxy) or tables.orders[proxy] >= MIN_PROXY_ORDERS


@subroutine
def build_ranker_query(tables: RankerTables, requested_rows: np.ndarray, history: PurchaseHistory) -> RankerQuery:
    """Build the query for int32 product rows. Unsold and single-buyer products are replaced by their proxy items."""
    # If a sentence is all of a customer's purchases, the cart continues it.
    prefix_length = min(len(history.rows), MAX_PREFIX_LENGTH) if tables.by_customer else 0
    capacity = PROXY_COUNT * (prefix_length + len(requested_rows))
    cart, content_rows = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    cart_count = content_count = 0
    for position in range(prefix_length + len(requested_rows)):
        row = (
            history.rows[prefix_length - 1 - position]
            if position < prefix_length
            else requested_rows[position - prefix_length]
        )
        is_sold = row < len(tables.single_buyer_mask)
        if is_sold:
            content_count = _insert_row(tables.ordered, content_rows, content_count, row)
        if has_usable_sales(tables, row):
            cart_count = _insert_row(tables.ordered, cart, cart_count, row)
        elif row < len(tables.proxy_rows):
            for proxy in tables.proxy_rows[row, :PROXY_COUNT]:
                if proxy >= 0 and has_usable_sales(tables, proxy):
                    if _can_use_proxy_sales(tables, proxy):
                        cart_count = _insert_row(tables.ordered, cart, cart_count, proxy)
                    if not is_sold:
                        content_count = _insert_row(tables.ordered, content_rows, content_count, proxy)
    weights, content_weights = (
        _compute_position_weights(tables.ordered, cart_count),
        _compute_position_weights(tables.ordered, content_count),
    )
    return RankerQuery(cart[:cart_count], weights, content_rows[:content_count], content_weights, history)


@subroutine
def _compute_position_weights(is_sequence: bool, length: int) -> np.ndarray:
    weights, total = np.empty(length, np.float32), np.float32(0)
    for position in range(length):
        weights[position] = compute_position_weight(is_sequence, position, length)
        total += weights[position]
    for position in range(length):
        weights[position] /= total
    return weights
