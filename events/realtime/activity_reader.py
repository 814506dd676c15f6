"""Reads the event log into memory, and looks up the real-time activity that a list request uses."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from item2vec.events.access.handle import LogHandle
from item2vec.events.core.errors import EventLogError, MismatchError
from item2vec.events.core.rows import DAY, get_time_microseconds
from item2vec.events.core.settings import DEFAULT_RETENTION_DAYS, MAX_RETENTION_DAYS
from item2vec.events.realtime.log_consumer import LogConsumer, RealtimeState
from item2vec.index.pipeline.requests.activity import NO_ACTIVITY, RealtimeActivity
from item2vec.index.pipeline.requests.kinds import LIST_KINDS, ListRequest
from item2vec.index.pipeline.requests.options import ListOptions

if TYPE_CHECKING:  # commands that compute no list do not need to load the pipeline
    from item2vec.index.serving.snapshot import Snapshot

TRENDING_KIND = LIST_KINDS["trending"]

# The shopper key, which is the visitor key if there is one and else the customer key; and the customer key.
# It is a plain tuple because creating a named tuple for each list is measurably slower.
ShopperKeys = tuple[int, int | None]


class ActivityReader:
    """Keeps the sessions, purchases and running experiment of `log` in memory. It records no events or lists.

    `retention_days` overrides the retention that the log stores. `on_unauthenticated_rows` is passed to `LogConsumer`.
    """

    def __init__(
        self,
        log: LogHandle,
        retention_days: float | None = None,
        on_unauthenticated_rows: Callable[[int], None] = lambda row_count: None,
    ) -> None:
        self.log, self._retention_days = log, retention_days
        self._consumer, self._read_lock = LogConsumer(on_unauthenticated_rows), threading.Lock()
        self._is_binding_verified = False
        self._set_retention(MAX_RETENTION_DAYS)  # until the log has been read, no event is rejected as expired

    @property
    def state(self) -> RealtimeState:
        return self._consumer.state

    def identify_shopper(self, options: ListOptions) -> ShopperKeys | None:
        """Return the keys of the shopper in `options`, or None if it identifies neither a visitor nor a customer."""
        visitor_id, customer_id = options.visitor_id, options.customer_id
        if customer_id:
            hasher = self.log.get_hasher(create=False)
            customer = hasher.hash_customer(customer_id)
            return hasher.hash_visitor(visitor_id) if visitor_id else customer, customer
        if visitor_id:
            return self.log.get_hasher(create=False).hash_visitor(visitor_id), None
        return None

    def get_activity(self, snapshot: "Snapshot", request: ListRequest, shopper: ShopperKeys | None) -> RealtimeActivity:
        """Return the activity for `request` from memory, without reading the log.

        A visitor key gives access to the session only. Purchases need the customer key, which needs the API key.
        """
        kind, state = request.kind, self._consumer.state
        trend = state.recent_sales.get_trend(snapshot.model) if kind is TRENDING_KIND else None
        session_items: Sequence[str] = ()
        if shopper:
            key, customer = shopper
            now = get_time_microseconds()
            if kind.has_cart:
                session_items = state.sessions.get_items(key, now)
                if customer and not session_items:
                    session_items = state.sessions.get_items(customer, now)
                if session_items:
                    cart = request.item_ids
                    session_items = [item_id for item_id in session_items if item_id not in cart]
            if customer:
                purchases = state.histories.get_purchases(customer, now - self._retention_microseconds)
                return RealtimeActivity(session_items, purchases, customer in state.erased_customers, trend)
        return RealtimeActivity(session_items, (), False, trend) if session_items or trend else NO_ACTIVITY

    def read_activity(self, snapshot: "Snapshot", request: ListRequest) -> RealtimeActivity:
        """Read the log's new rows and return the activity for `request`, in a process with no consumer thread.

        Raises `MismatchError` for a wrong secret or log. Any other failure of the log is logged as a warning.
        """
        options = request.options
        if not (options.has_shopper or request.kind is TRENDING_KIND):
            return NO_ACTIVITY
        try:
            with self._read_lock:
                if not self._is_binding_verified:
                    self.log.verify_binding()
                    self._is_binding_verified = True
                self._consume_log()
        except MismatchError:
            raise
        except EventLogError as error:
            logging.getLogger("item2vec").warning("%s This list is computed without the latest events.", error)
        return self.get_activity(snapshot, request, self.identify_shopper(options))

    def _consume_log(self) -> bool:
        """Apply the log's new rows to `state`. Return whether a log exists."""
        if not self.log.exists():
            self._set_retention(DEFAULT_RETENTION_DAYS)
            return False
        database = self.log.database
        with database.open_connection() as connection:
            self.log.erasures.update_log_if_changed(database)
            self._consumer.consume_new_rows(connection, database.epoch)
        self._set_retention(database.retention_days)
        return True

    def _set_retention(self, log_retention_days: float) -> None:
        self._retention_microseconds = int((self._retention_days or log_retention_days) * DAY)
