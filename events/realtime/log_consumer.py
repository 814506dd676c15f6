"""Applies the log's new rows to a worker's in-memory state, so that it sees the events that other workers received."""

from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from item2vec.events import storage
from item2vec.events.core.rows import (
    BROWSING_KINDS,
    DAY,
    SALE_KINDS,
    SESSION_TIMEOUT_MICROSECONDS,
    EventKind,
    EventRow,
    get_time_microseconds,
)
from item2vec.events.experiments.assignment import ArmAssigner
from item2vec.events.realtime.recent_activity import MAX_HISTORY_ROWS, PurchaseHistoryCache, SessionCache
from item2vec.events.realtime.sales import RecentSales

MAX_RELOADED_VIEWS = 100_000
RELOAD_PERIOD_MICROSECONDS = 4 * SESSION_TIMEOUT_MICROSECONDS  # of browsing events that are read at startup
MAX_CACHED_LINKS = 100_000
# Plain integers, which are faster to compare than enum members.
_ERASED_KIND, _MAX_BROWSING_KIND, _MAX_SALE_KIND = int(EventKind.ERASED), int(max(BROWSING_KINDS)), int(max(SALE_KINDS))


class RealtimeState:
    """The in-memory state that results from the log's rows up to `last_seq`."""

    def __init__(self) -> None:
        self.last_seq = 0
        self.sessions, self.histories, self.recent_sales = SessionCache(), PurchaseHistoryCache(), RecentSales()
        self.erased_customers: dict[int | None, int] = {}  # erasure time by customer key
        self.arm_assigner: ArmAssigner | None = None
        self._links: set[tuple[int, int | None]] = set()
        self._links_day = 0

    def has_link(self, shopper: int, customer: int) -> bool:
        """Return whether this sign-in was logged today. It is logged again each day, so that it does not expire."""
        return (shopper, customer) in self._links

    def apply_rows(self, rows: list[EventRow]) -> None:
        sales, add_view = list[EventRow](), self.sessions.add_view
        for row in rows:
            if row.kind > _MAX_SALE_KIND:
                if row.kind == EventKind.FORGET:  # apply the earlier sales first, so that they are erased too
                    self._apply_sales(sales)
                self._apply_control_row(row)
            elif row.kind > _MAX_BROWSING_KIND:
                sales.append(row)
            elif row.kind != _ERASED_KIND:
                add_view(row.shopper, row.time, row.item)
                if row.customer and row.customer != row.shopper:
                    add_view(row.customer, row.time, row.item)
        self._apply_sales(sales)

    def evict_expired(self) -> None:
        now = get_time_microseconds()
        self.sessions.evict_expired(now)
        if self._links_day != now // DAY or len(self._links) > MAX_CACHED_LINKS:
            self._links, self._links_day = set(), now // DAY

    def _apply_sales(self, sales: list[EventRow]) -> None:
        if sales:
            self.histories.add_sales(sales)
            self.recent_sales.add_sales(sales, get_time_microseconds())
            sales.clear()

    def _apply_control_row(self, row: EventRow) -> None:
        if row.kind == EventKind.LINK:
            self._links.add((row.shopper, row.customer))
            if self.arm_assigner:
                self.arm_assigner.record_link(row)
        elif row.kind == EventKind.FORGET:
            self._links = set()
            for cache in (self.sessions, self.histories, self.recent_sales, self.arm_assigner):
                if cache:
                    cache.erase_shopper(row.shopper)


class LogConsumer:
    """Keeps `state` up to date. `on_unauthenticated_rows` is called with each page's count of unauthenticated rows."""

    def __init__(self, on_unauthenticated_rows: Callable[[int], None]) -> None:
        self.state = RealtimeState()
        self._on_unauthenticated_rows = on_unauthenticated_rows
        self._epoch: object = None

    def consume_new_rows(self, connection: Any, epoch: object) -> None:
        """Read the new rows, or reload `state` if `epoch` (the database's) has changed."""
        last_seq = storage.journal.get_last_seq(connection)
        if epoch != self._epoch or last_seq < self.state.last_seq:  # a backup has been restored
            self.state, self._epoch = _load_state(connection, last_seq), epoch
        state = self.state
        while state.last_seq < last_seq:
            rows = storage.journal.read_page_after(connection, state.last_seq, last_seq)
            end_seq = rows[-1].seq if len(rows) == storage.journal.PAGE_ROWS else last_seq
            kinds = {row.kind for row in rows}
            if EventKind.FORGET in kinds:
                state.erased_customers = _load_erased_customers(connection)
            if EventKind.EXPERIMENT in kinds:
                state.arm_assigner = _load_arm_assigner(connection, state.last_seq)
            state.apply_rows(rows)
            state.last_seq = end_seq
            state.sessions.evict_expired(get_time_microseconds())
            self._on_unauthenticated_rows(sum(row.keyless for row in rows))
        state.evict_expired()


def _load_erased_customers(connection: Any) -> dict[int | None, int]:
    return {customer: time for customer, _, time in storage.erasure.read_erased_customers(connection)}


def _load_arm_assigner(connection: Any, last_seq: int) -> ArmAssigner | None:
    experiment = storage.experiments.find_running_experiment(connection)
    if experiment is None:
        return None
    return ArmAssigner(experiment.design, storage.experiments.load_sign_ins(connection, experiment, last_seq))


def _load_state(connection: Any, last_seq: int) -> RealtimeState:
    """Rebuild the state as of `last_seq` from the newest rows only, instead of replaying the whole log."""

    def read_newest_rows(kind: EventKind, start: int, max_rows: int) -> list[EventRow]:
        pages = storage.journal.iter_pages(connection, kind, start)
        return [
            row for page in islice(pages, max_rows // storage.journal.PAGE_ROWS) for row in page if row.seq <= last_seq
        ]

    state = RealtimeState()
    browsing = (
        read_newest_rows(kind, get_time_microseconds() - RELOAD_PERIOD_MICROSECONDS, MAX_RELOADED_VIEWS)
        for kind in BROWSING_KINDS
    )
    sales = (read_newest_rows(kind, 0, MAX_HISTORY_ROWS) for kind in SALE_KINDS)
    for row_groups in (browsing, sales):
        state.apply_rows(sorted(chain.from_iterable(row_groups), key=lambda row: row.seq))
    state.last_seq = last_seq
    state.erased_customers = _load_erased_customers(connection)
    state.arm_assigner = _load_arm_assigner(connection, last_seq)
    return state
