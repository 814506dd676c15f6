"""A worker's bounded in-memory caches of sessions and purchase histories. Each evicts its oldest entries first.

One thread writes. Other threads may read concurrently, so they get copies or immutable values.
"""

import sys
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from item2vec.events.core.ledger import MAX_ORDER_LINES, compute_net_purchases, find_refunded_order
from item2vec.events.core.rows import SECOND, SESSION_TIMEOUT_MICROSECONDS, EventKind, EventRow

MAX_SESSION_ITEMS = 10
_MAX_STORED_VIEWS = 2 * MAX_SESSION_ITEMS  # of one shopper; more are deduplicated
MAX_SESSION_ENTRIES = 400_000  # over all sessions; about 40 MB
_SESSION_OVERHEAD_ENTRIES = 2  # a session takes as much memory as this many views
MAX_HISTORY_ROWS = 200_000  # over all customers; about 60 MB
MAX_ROWS_PER_CUSTOMER = 2 * MAX_ORDER_LINES
MAX_UNMATCHED_ORDERS, MAX_UNMATCHED_REFUNDS_PER_ORDER = 10_000, 10

TimedPurchases = tuple[tuple[str, float], ...]  # items and their times in seconds, oldest first
# `[time, item, time, item, ...]`, sorted by time. With a tuple for each view, cache misses dominate a session's lookup.
_Views = list[Any]


class SessionCache:
    """Each shopper's recent views, with the least recently active shopper first."""

    def __init__(self) -> None:
        self._views: OrderedDict[int, _Views] = OrderedDict()
        self._entry_count = 0

    def add_view(self, shopper: int, time: int, item: str) -> None:
        views, item = self._views.get(shopper), sys.intern(item)
        if views is None:
            self._views[shopper] = [time, item]
            self._entry_count += _SESSION_OVERHEAD_ENTRIES + 1
            return
        self._views.move_to_end(shopper)
        if time >= views[-2]:
            views += time, item
        else:  # replace the list, since another thread may be reading it
            index = 2 * bisect_right(views[::2], time)
            self._views[shopper] = views = [*views[:index], time, item, *views[index:]]
        self._entry_count += 1
        if len(views) // 2 > _MAX_STORED_VIEWS:
            self._views[shopper] = unique_views = _deduplicate_views(views)
            self._entry_count -= (len(views) - len(unique_views)) // 2

    def evict_expired(self, now: int) -> None:
        while self._views:
            shopper, views = next(iter(self._views.items()))
            if self._entry_count <= MAX_SESSION_ENTRIES and views[-2] > now - SESSION_TIMEOUT_MICROSECONDS:
                return
            self.erase_shopper(shopper)

    def erase_shopper(self, shopper: int) -> None:
        if views := self._views.pop(shopper, None):
            self._entry_count -= _SESSION_OVERHEAD_ENTRIES + len(views) // 2

    def get_items(self, shopper: int, now: int) -> list[str]:
        """Return the distinct items of the shopper's current session, in the order of their last views."""
        views = self._views.get(shopper)
        if views is None:
            return []
        if views[0] <= now - SESSION_TIMEOUT_MICROSECONDS:  # otherwise no gap can be as long as the timeout
            views = _select_current_session(views, now)
        newest_first = list(dict.fromkeys(views[::-2]))
        return newest_first[MAX_SESSION_ITEMS - 1 :: -1]


def _select_current_session(views: _Views, now: int) -> _Views:
    """Return the `views` that follow the last gap of at least `SESSION_TIMEOUT_MICROSECONDS`, up to `now`."""
    start, next_view_time = len(views), now
    while start and views[start - 2] > next_view_time - SESSION_TIMEOUT_MICROSECONDS:
        start -= 2
        next_view_time = min(views[start], now)
    return views[start:]


def _deduplicate_views(views: _Views) -> _Views:
    """Return the last view of each of the `MAX_SESSION_ITEMS` most recent items."""
    last_view_times: dict[str, int] = {}
    for time, item in zip(views[::2], views[1::2], strict=True):
        last_view_times.pop(item, None)
        last_view_times[item] = time
    return [value for item, time in list(last_view_times.items())[-MAX_SESSION_ITEMS:] for value in (time, item)]


class PurchaseHistoryCache:
    """Each customer's purchases, net of refunds."""

    def __init__(self) -> None:
        self._sales: OrderedDict[int, list[EventRow]] = OrderedDict()
        self._net_purchases: dict[int, TimedPurchases] = {}
        self._customer_by_order: dict[int | None, int] = {}  # for refunds that have no customer
        # Refunds with no customer, by order, until a purchase of that order arrives.
        self._unmatched_refunds: OrderedDict[int | None, list[EventRow]] = OrderedDict()
        self._row_count = 0

    def add_sales(self, sales: Iterable[EventRow]) -> None:
        changed_customers, revisions = set(), set()
        for row in sales:
            if row.revision is not None and (row.order, row.revision) not in revisions:
                revisions.add((row.order, row.revision))
                changed_customers |= self._drop_other_revisions(row)
            customer = (
                self._customer_by_order.get(row.order, row.customer) if row.kind == EventKind.REFUND else row.customer
            )
            if customer:
                self._store_row(customer, row)
                changed_customers.add(customer)
            elif row.kind == EventKind.REFUND and row.order:
                self._store_unmatched_refund(row)
        for customer in changed_customers:
            self._rebuild_history(customer)
        while self._row_count > MAX_HISTORY_ROWS:
            self.erase_shopper(next(iter(self._sales)))

    def erase_shopper(self, customer: int) -> None:
        self._net_purchases.pop(customer, None)
        self._drop_rows(self._sales.pop(customer, []))

    def get_purchases(self, customer: int, since: int) -> TimedPurchases:
        """Return the customer's purchases from `since` on. `since` is in microseconds."""
        purchases = self._net_purchases.get(customer, ())
        if purchases and purchases[0][1] < since // SECOND:
            return tuple(purchase for purchase in purchases if purchase[1] >= since // SECOND)
        return purchases

    def _drop_other_revisions(self, row: EventRow) -> set[int]:
        """Drop the rows that the revision of `row` replaces. Returns the customer who had them, if any."""
        self._unmatched_refunds.pop(row.order, None)
        customer = self._customer_by_order.get(row.order)
        if customer is None:
            return set()
        rows = self._sales[customer]
        self._sales[customer] = [sale for sale in rows if sale.order != row.order or sale.revision == row.revision]
        self._row_count -= len(rows) - len(self._sales[customer])
        if row.customer != customer:
            del self._customer_by_order[row.order]
        return {customer}

    def _store_row(self, customer: int, row: EventRow) -> None:
        item, product = sys.intern(row.item), sys.intern(row.product or "")
        rows = [
            EventRow(
                row.kind, row.time, item=item, product=product, order=row.order, value=row.value, revision=row.revision
            )
        ]
        if row.kind == EventKind.PURCHASE:
            self._customer_by_order[row.order] = customer
            rows += self._unmatched_refunds.pop(row.order, [])
        self._sales.setdefault(customer, []).extend(rows)
        self._sales.move_to_end(customer)
        self._row_count += len(rows)

    def _store_unmatched_refund(self, refund: EventRow) -> None:
        refunds = [*self._unmatched_refunds.get(refund.order, []), refund]
        self._unmatched_refunds[refund.order] = refunds[-MAX_UNMATCHED_REFUNDS_PER_ORDER:]
        if len(self._unmatched_refunds) > MAX_UNMATCHED_ORDERS:
            self._unmatched_refunds.popitem(last=False)

    def _drop_rows(self, rows: list[EventRow]) -> None:
        self._row_count -= len(rows)
        for row in rows:
            self._customer_by_order.pop(row.order, None)

    def _rebuild_history(self, customer: int) -> None:
        rows = self._sales[customer]
        rows.sort(key=lambda row: (row.time, row.kind))
        self._drop_rows(rows[:-MAX_ROWS_PER_CUSTOMER])
        del rows[:-MAX_ROWS_PER_CUSTOMER]
        order_start_times: dict[int | None, int] = {}  # the ranker distinguishes orders by their times
        purchases = [
            (line.item, order_start_times.setdefault(line.order, line.time // SECOND))
            for line in compute_net_purchases(_infer_refund_orders(rows))
        ]
        self._net_purchases[customer] = tuple(sorted(purchases, key=itemgetter(1)))


def _infer_refund_orders(sales: list[EventRow]) -> Iterable[EventRow]:
    """Yield one customer's time-sorted `sales`, assigning each refund with no order to the last order of its item."""
    purchases: defaultdict[str | None, list[EventRow]] = defaultdict(list)  # by item and by product
    for row in sales:
        if row.kind == EventKind.PURCHASE:
            for name in {row.item, row.product}:
                purchases[name].append(row)
        if row.order:
            yield row
        else:
            yield row._replace(order=find_refunded_order(row, purchases[row.product] or purchases[row.item]))
