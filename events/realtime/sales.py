"""A columnar buffer of the whole shop's latest purchases, for real-time trending."""

from collections import OrderedDict
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from item2vec.events.core.ledger import compute_net_purchases, find_refunded_order
from item2vec.events.core.rows import SECOND, EventKind, EventRow
from item2vec.index.retrieval.trending import LivePurchases, TrendRanking

if TYPE_CHECKING:
    from item2vec.index.pipeline.model import ServingModel

MAX_BUFFERED_LINES = 200_000
TREND_REFRESH_SECONDS = 0.3  # the minimum interval between recomputations
MAX_REFUNDED_ORDERS = 20_000  # whose refunds are kept, for purchases and further refunds that arrive later
_LINE_DTYPE = np.dtype(
    [
        ("item", np.int32),
        ("product", np.int32),
        ("buyer", np.int64),
        ("time", np.int64),
        ("order", np.int64),
        ("value", np.float64),
        ("revision", np.int64),
        ("is_refunded", np.bool_),
    ]
)


class _CachedTrend(NamedTuple):
    trend: TrendRanking
    rows: np.ndarray  # the model's row for each item index so far, or -1
    revision: int
    computed_at: float


class RecentSales:
    """One thread adds and erases lines. It replaces the array, so that readers on other threads need no lock."""

    def __init__(self) -> None:
        self._revision = 0
        self._item_indices: dict[str, int] = {}
        self._items: list[str] = []  # by item index
        self._lines = np.empty(0, _LINE_DTYPE)
        self._refunds: OrderedDict[int | None, list[EventRow]] = OrderedDict()  # by order
        self._trend_cache: WeakKeyDictionary[ServingModel, _CachedTrend] = WeakKeyDictionary()

    def add_sales(self, sales: list[EventRow], now: int) -> None:
        purchases = np.array(
            [self._encode_line(row, now) for row in sales if row.kind == EventKind.PURCHASE], _LINE_DTYPE
        )
        lines = np.concatenate([self._lines, purchases])[-MAX_BUFFERED_LINES:]
        if revisions := {row.order: row.revision for row in sales if row.revision is not None}:
            lines = _drop_other_revisions(lines, revisions)
        orders = self._add_refunds(sales, lines) | {row.order for row in sales}
        self._mark_refunded_lines(lines, [order for order in orders if order in self._refunds])
        while len(self._refunds) > MAX_REFUNDED_ORDERS:
            self._refunds.popitem(last=False)
        self._lines = lines
        self._revision += 1

    def erase_shopper(self, shopper: int) -> None:
        is_erased = self._lines["buyer"] == shopper
        for order in self._lines["order"][is_erased].tolist():
            self._refunds.pop(order, None)
        self._lines = self._lines[~is_erased]
        self._revision += 1

    def get_trend(self, model: "ServingModel") -> TrendRanking | None:
        """Return the model's trend including these purchases, or None if there are none.

        The result is cached, and may be up to `TREND_REFRESH_SECONDS` old.
        """
        if not self._revision:
            return None
        cached = self._trend_cache.get(model)
        if cached is None or (
            cached.revision != self._revision and monotonic() > cached.computed_at + TREND_REFRESH_SECONDS
        ):
            cached = self._trend_cache[model] = self._compute_trend(
                model, cached.rows if cached else np.empty(0, np.int32)
            )
        return cached.trend

    def _compute_trend(self, model: "ServingModel", rows: np.ndarray) -> _CachedTrend:
        revision, lines = self._revision, self._lines
        new_rows = map(model.product_table.id_index.get_row, self._items[len(rows) :])
        rows = np.concatenate([rows, np.fromiter(new_rows, np.int32)])
        lines = lines[(lines["time"] / SECOND > model.trending.cutoff_time) & (rows[lines["item"]] >= 0)]
        lines = lines[~lines["is_refunded"]]
        purchases = LivePurchases(rows[lines["item"]], lines["buyer"].astype(np.uint64), lines["time"] / SECOND)
        return _CachedTrend(model.trending.rank_with_purchases(purchases), rows, revision, monotonic())

    def _get_item_index(self, item: str) -> int:
        if item not in self._item_indices:
            self._item_indices[item] = len(self._items)
            self._items.append(item)
        return self._item_indices[item]

    def _encode_line(self, row: EventRow, now: int) -> tuple[float, ...]:
        item, product = self._get_item_index(row.item), self._get_item_index(row.product or row.item)
        buyer, time = row.customer or row.shopper, min(row.time, now)
        return item, product, buyer, time, row.order or 0, row.value or 0, row.revision or 0, False

    def _decode_lines(self, lines: np.ndarray, indices: np.ndarray) -> list[EventRow]:
        """Return the purchases at `indices`, each with its index as `seq`."""
        columns = lines[indices][["item", "product", "time", "order", "value"]].tolist()
        return [
            EventRow(
                EventKind.PURCHASE, time, 0, None, self._items[item], self._items[product], order, value, seq=index
            )
            for index, (item, product, time, order, value) in zip(indices.tolist(), columns, strict=True)
        ]

    def _add_refunds(self, sales: list[EventRow], lines: np.ndarray) -> set[int | None]:
        """Keep the refunds in `sales`, in place of those that a new revision replaces. Returns their orders."""
        orders: set[int | None] = set()
        for row in sales:
            if row.revision is not None and row.order in self._refunds:
                self._refunds[row.order] = [
                    refund for refund in self._refunds[row.order] if refund.revision == row.revision
                ]
            if row.kind == EventKind.REFUND and (order := row.order or self._find_order(row, lines)):
                refund = EventRow(
                    row.kind, row.time, 0, None, row.item, row.product, order, row.value, revision=row.revision
                )
                self._refunds.setdefault(order, []).append(refund)
                orders.add(order)
        return orders

    def _find_order(self, refund: EventRow, lines: np.ndarray) -> int | None:
        indices = np.flatnonzero(lines["buyer"] == (refund.customer or refund.shopper))
        return find_refunded_order(refund, self._decode_lines(lines, indices))

    def _mark_refunded_lines(self, lines: np.ndarray, orders: list[int | None]) -> None:
        if not orders:
            return
        indices = np.flatnonzero(np.isin(lines["order"], np.array(orders, np.int64)))
        refunds = [refund for order in orders for refund in self._refunds[order]]
        remaining = [line.seq for line in compute_net_purchases(self._decode_lines(lines, indices) + refunds)]
        lines["is_refunded"][indices] = ~np.isin(indices, remaining)


def _drop_other_revisions(lines: np.ndarray, revisions: Mapping[int | None, int]) -> np.ndarray:
    """Return `lines` without those whose order has another revision in `revisions`."""
    indices = np.flatnonzero(np.isin(lines["order"], np.array(list(revisions), np.int64)))
    current_revisions = [revisions[order] for order in lines["order"][indices].tolist()]
    outdated_indices = indices[lines["revision"][indices] != np.array(current_revisions, np.int64)]
    return np.delete(lines, outdated_indices) if len(outdated_indices) else lines
