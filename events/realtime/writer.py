"""Group commit: all events that arrive during one commit are written together in the next."""

import asyncio
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from item2vec.events import storage
from item2vec.events.access.handle import LogHandle
from item2vec.events.core.errors import EventLogError
from item2vec.events.core.rows import DAY, EventRow, get_time_microseconds

MAX_PENDING_ROWS = 50_000
MAX_PENDING_WRITES = 100_000  # buffered while the log is unavailable
COMMIT_TIMEOUT_SECONDS = 10
MAINTENANCE_INTERVAL_SECONDS, MAINTENANCE_RETRY_SECONDS, EXPIRY_INTERVAL_SECONDS = 0.4, 2, 600
CONVERTING_PLACEMENT_DAYS = 30
# Callers may be unauthenticated, so the cause goes only to the service's own log.
UNAVAILABLE_MESSAGE = (
    "The event log cannot be written now. Send these events again; give each an `id`, so that it counts once."
)


class GroupCommit:
    """Rows that are committed in one transaction. `future` resolves to whether the commit succeeded."""

    def __init__(self) -> None:
        self.rows: list[EventRow] = []
        self.future: Future[bool] = Future()
        self._loop_events: dict[asyncio.AbstractEventLoop, asyncio.Event] = {}

    async def wait_until_durable(self) -> None:
        """Wait for the commit. Raises `EventLogError` if it fails, or takes over `COMMIT_TIMEOUT_SECONDS`."""
        loop = asyncio.get_running_loop()
        done_event = self._loop_events.get(loop) or self._create_loop_event(loop)
        await done_event.wait()
        if not (self.future.done() and self.future.result()):
            raise EventLogError(UNAVAILABLE_MESSAGE)

    def _create_loop_event(self, loop: asyncio.AbstractEventLoop) -> asyncio.Event:
        """Create one event for all requests of `loop`, since a cross-thread wake-up per request is expensive."""
        done_event = self._loop_events[loop] = asyncio.Event()
        timeout_handle = loop.call_later(COMMIT_TIMEOUT_SECONDS, done_event.set)

        def set_done() -> None:
            timeout_handle.cancel()
            done_event.set()

        def notify_loop(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(set_done)

        self.future.add_done_callback(notify_loop)
        return done_event


@dataclass
class PendingWrites:
    """Writes that result from serving lists. They are flushed periodically, and no request waits for them."""

    # By day and placement. It is incremented for each list, which is slower with a `Counter`.
    list_counts: defaultdict[tuple[int, str], int] = field(default_factory=lambda: defaultdict(int))
    exposures: dict[tuple[str, int], tuple[str, int]] = field(default_factory=dict)  # arm, time by experiment, shopper
    links: dict[tuple[int, int | None], EventRow] = field(default_factory=dict)
    uncounted_lists: Counter[str] = field(default_factory=Counter)  # by experiment

    def __len__(self) -> int:
        return len(self.list_counts) + len(self.exposures) + len(self.links) + len(self.uncounted_lists)

    def merge(self, newer: "PendingWrites") -> None:
        for key, count in newer.list_counts.items():
            self.list_counts[key] += count
        self.uncounted_lists += newer.uncounted_lists
        self.exposures = newer.exposures | self.exposures
        if len(self) < MAX_PENDING_WRITES:
            self.links |= newer.links


class EventWriter:
    """A thread, started by the first write, that commits events, flushes pending writes, attributes and expires.

    It calls `on_commit` after each commit, and `on_error` with each error message, or with None once the log has
    recovered.
    """

    def __init__(
        self,
        log: LogHandle,
        retention_days: float | None,
        on_commit: Callable[[], None],
        on_error: Callable[[str | None], None],
    ) -> None:
        self._log, self._on_commit, self._on_error = log, on_commit, on_error
        self._retention_days = retention_days  # None keeps the log's
        self._configured_epoch: object = None
        self._lock, self._flush_lock, self._wake_event = threading.Lock(), threading.Lock(), threading.Event()
        self._commit, self._pending_writes, self._unflushed_writes = GroupCommit(), PendingWrites(), PendingWrites()
        self._thread: threading.Thread | None = None
        self._needs_attribution, self._next_expiry = True, 0.0
        self.converting_placements: set[str] = set()  # those with a recent order; refreshed at each expiry

    def submit(self, rows: list[EventRow]) -> GroupCommit:
        """Add `rows` to the next commit, and return it. Raises `EventLogError` if `MAX_PENDING_ROWS` are waiting."""
        with self._lock:
            commit = self._commit
            if len(commit.rows) >= MAX_PENDING_ROWS:
                raise EventLogError(UNAVAILABLE_MESSAGE)
            commit.rows += rows
        if not self._wake_event.is_set():
            self._wake_event.set()
        self.start()
        return commit

    def count_list(self, day: int, placement: str) -> None:
        with self._lock:
            self._pending_writes.list_counts[day, placement] += 1
        self.start()

    def count_uncounted_list(self, experiment: str) -> None:
        """Count a list that `experiment` covers, but whose visitor could not be enrolled."""
        with self._lock:
            self._pending_writes.uncounted_lists[experiment] += 1
        self.start()

    def enqueue_exposure(self, experiment: str, shopper: int, arm: str, time: int) -> bool:
        """Return False, and enqueue nothing, if `MAX_PENDING_WRITES` exposures are already buffered."""
        with self._lock:
            if len(self._pending_writes.exposures) + len(self._unflushed_writes.exposures) >= MAX_PENDING_WRITES:
                return False
            self._pending_writes.exposures.setdefault((experiment, shopper), (arm, time))
        self.start()
        return True

    def enqueue_link(self, link: EventRow) -> None:
        with self._lock:
            if len(self._pending_writes.links) < MAX_PENDING_WRITES:
                self._pending_writes.links[link.shopper, link.customer] = link
        self.start()

    def start(self) -> None:
        if self._thread is None:
            with self._lock:
                if self._thread is None:
                    self._thread = threading.Thread(target=self._run_loop, name="event writer", daemon=True)
                    self._thread.start()

    def stop(self) -> None:
        """Stop the thread after a final commit and maintenance run. A later write starts it again."""
        thread, self._thread = self._thread, None
        if thread:
            self._wake_event.set()
            thread.join(COMMIT_TIMEOUT_SECONDS)

    def flush_pending_writes(self) -> None:
        """Commit the pending writes. On failure, raise `EventLogError` and keep them for the next flush."""
        with self._flush_lock:
            with self._lock:
                new_writes, self._pending_writes = self._pending_writes, PendingWrites()
            writes = self._unflushed_writes
            writes.merge(new_writes)
            if not writes:
                return
            with self._log.database.begin_write() as connection:
                counts = [
                    storage.totals.DailyTotal(*key, list_count=count) for key, count in writes.list_counts.items()
                ]
                storage.totals.add_totals(connection, counts)
                exposures = [(*key, *arm_and_time) for key, arm_and_time in writes.exposures.items()]
                storage.experiments.insert_exposures(
                    connection, storage.erasure.exclude_erased_exposures(connection, exposures)
                )
                storage.experiments.add_uncounted_lists(connection, writes.uncounted_lists)
                storage.journal.append_rows(
                    connection, storage.erasure.exclude_erased(connection, [*writes.links.values()])
                )
            self._unflushed_writes = PendingWrites()
        self._needs_attribution |= bool(writes.links)
        self._on_commit()

    def _run_loop(self) -> None:
        next_maintenance_time = monotonic() + MAINTENANCE_INTERVAL_SECONDS
        while True:
            self._wake_event.wait(max(next_maintenance_time - monotonic(), 0))
            self._wake_event.clear()
            is_stopping = self._thread is not threading.current_thread()
            self._commit_events()
            if is_stopping or monotonic() >= next_maintenance_time:
                succeeded = self._try_operation(self._run_maintenance, ignore_missing_file=True)
                next_maintenance_time = monotonic() + (
                    MAINTENANCE_INTERVAL_SECONDS if succeeded else MAINTENANCE_RETRY_SECONDS
                )
            if is_stopping:
                return

    def _commit_events(self) -> None:
        with self._lock:
            commit, self._commit = self._commit, GroupCommit()

        def append_rows() -> None:
            with self._log.database.begin_write() as connection:
                storage.journal.append_rows(connection, storage.erasure.exclude_erased(connection, commit.rows))

        if not commit.rows:
            commit.future.set_result(True)
        elif self._try_operation(append_rows):
            self._try_operation(self._configure_log)
            commit.future.set_result(True)
            self._needs_attribution = True
            self._on_commit()
            self._on_error(None)
        else:
            commit.future.set_result(False)

    def _run_maintenance(self) -> None:
        self.flush_pending_writes()
        if not self._log.location.exists():
            return
        self._configure_log()
        if self._needs_attribution:
            storage.attribution.update_attribution(self._log.database)
            self._needs_attribution = False
        if monotonic() >= self._next_expiry and not storage.erasure.delete_expired_batch(self._log.database):
            self._log.erasures.update_log(self._log.database)
            self._next_expiry = monotonic() + EXPIRY_INTERVAL_SECONDS
            self._on_error(None)
            self._refresh_converting_placements()

    def _configure_log(self) -> None:
        """Set the retention if it was given, and bind the store. This is repeated only for a replaced log."""
        database = self._log.database
        if database.epoch == self._configured_epoch:
            return
        if self._retention_days is not None:
            storage.erasure.set_retention(database, self._retention_days)
        self._log.record_secret()
        self._log.record_log(update_address=True)
        self._configured_epoch = database.epoch

    def _refresh_converting_placements(self) -> None:
        with self._log.database.open_connection() as connection:
            totals = storage.totals.read_totals_since(
                connection, get_time_microseconds() // DAY - CONVERTING_PLACEMENT_DAYS
            )
        self.converting_placements = {total.placement for total in totals if total.order_count}

    def _try_operation(self, operation: Callable[[], None], ignore_missing_file: bool = False) -> bool:
        """Run `operation`, report any exception to `on_error`, and return whether it succeeded.

        With `ignore_missing_file`, nothing is reported if the SQLite file does not exist: a shop with a read-only store
        that sends no events does not need a log.
        """
        try:
            operation()
        except Exception as error:
            file = self._log.location.file
            if not (ignore_missing_file and file and not os.access(file, os.F_OK)):
                self._on_error(str(error) if isinstance(error, EventLogError) else repr(error))
            self._next_expiry = 0  # the next maintenance run then checks whether the log is writable again
            return False
        return True
