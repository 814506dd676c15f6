"""`EventTracker`, a serving worker's interface to the event log."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from item2vec.events.core.errors import EventLogError, WouldBlockError
from item2vec.events.core.placements import PlacementLimiter, get_traffic_placement
from item2vec.events.core.rows import DAY, EventRow, get_time_microseconds, make_link_row
from item2vec.events.core.settings import IntakeSettings
from item2vec.events.experiments.assignment import ArmAssigner
from item2vec.events.experiments.design import Arm
from item2vec.events.ingestion.intake import Event, to_rows
from item2vec.events.log import EventLog
from item2vec.events.realtime.activity_reader import ActivityReader, ShopperKeys
from item2vec.events.realtime.enrolment import EnrolmentService
from item2vec.events.realtime.rate_limiter import MAX_UNKNOWN_ID_LENGTH, RateLimiter
from item2vec.events.realtime.writer import EventWriter, GroupCommit
from item2vec.index.core.errors import InputError
from item2vec.index.pipeline.requests.kinds import LIST_KINDS

POLL_SECONDS, MIN_POLL_SECONDS, POLL_RETRY_SECONDS = 0.15, 0.02, 1
STARTUP_TIMEOUT_SECONDS = 3  # for the first read; an unavailable log must not prevent serving lists
# How long a list waits for its sign-in to be logged, and for how long lists skip that wait after a timeout.
SIGN_IN_TIMEOUT_SECONDS, SIGN_IN_BACKOFF_SECONDS = 2, 20


class EventTracker(ActivityReader):
    """An `ActivityReader` that also writes: it accepts events, enrols shoppers and counts served lists.

    `on_error` is called with the message of each new error of the log, and with None when the log has recovered.
    """

    log: EventLog

    def __init__(self, settings: IntakeSettings, on_error: Callable[[str | None], None] = lambda message: None) -> None:
        self._rate_limiter, self._placement_limiter = RateLimiter(settings.track_limit), PlacementLimiter()
        super().__init__(EventLog.from_settings(settings), settings.keep_events, self._rate_limiter.count_logged)
        self.settings, self._on_error = settings, on_error
        self._errors: dict[str, str | None] = {}  # by operation: "read" or "write"
        self._reported_error: str | None = None
        self._new_rows_event, self._consumed_condition = threading.Event(), threading.Condition()
        self.writer = EventWriter(
            self.log,
            settings.keep_events,
            self._new_rows_event.set,
            lambda message: self._record_error("write", message),
        )
        self._enrolment = EnrolmentService(self.log, self.writer, self._rate_limiter, settings.track)
        self._backoff_deadline = math.inf  # when a list may next wait for the log; never, without a consumer thread

    @property
    def error(self) -> str | None:
        return self.log.corruption_message or self._errors.get("write") or self._errors.get("read")

    # Events

    def add_events(
        self, events: list[Event], unauthenticated: bool, get_product_id: Callable[[str], str | None]
    ) -> tuple[GroupCommit, int]:
        """Submit `events` to the writer. Return the commit to wait for, and the number of events in it.

        The other events are older than the retention, or than their customer's erasure. Raises `InputError` for an
        invalid event, `TooManyEventsError` over a rate limit, and `EventLogError` if the log is unavailable.
        """
        if self.log.location.unavailable_reason:
            raise EventLogError(self.log.location.unavailable_reason)
        now = get_time_microseconds()
        rows = to_rows(events, self.log.get_hasher(), get_product_id, unauthenticated, now)
        if unauthenticated:
            _validate_unknown_id_lengths(rows, get_product_id)
            self._rate_limiter.consume_quota([row.shopper for row in rows], now)
        cutoff, erasure_times = now - self._retention_microseconds, self.state.erased_customers
        rows = [row for row in rows if row.time >= cutoff and row.time > erasure_times.get(row.customer, -1)]
        pairs = {(row.shopper, row.customer) for row in rows if row.customer and row.customer != row.shopper}
        # An erased customer's events may be retries, which must leave no trace.
        links = [
            link for pair in pairs if pair[1] not in erasure_times and (link := self._make_link_if_new(*pair, now))
        ]
        return self.writer.submit(rows + links), len(rows)

    def _make_link_if_new(self, shopper: int, customer: int, now: int) -> EventRow | None:
        """Return the row that records this sign-in, or None if the log already has it."""
        state = self.state
        assigner = state.arm_assigner
        if assigner and not assigner.is_link_logged(shopper, customer):
            return assigner.make_link(shopper, customer, now)
        if shopper == customer or state.has_link(shopper, customer):
            return None
        return make_link_row(shopper, customer, now)

    # Lists

    def enrol(
        self,
        shopper: ShopperKeys,
        placement: str,
        unauthenticated: bool,
        is_version_loaded: Callable[[str], bool],
        may_block: bool = True,
    ) -> tuple[str, Arm] | tuple[None, None]:
        """Enrol `shopper` in the experiment that covers `placement`, and return their arm's name and the arm.

        A shopper who cannot be counted gets no arm. Nobody is enrolled until `is_version_loaded` accepts every version
        of the experiment, because one arm would otherwise lose visitors. Unless `may_block`, this raises
        `WouldBlockError` instead of waiting for the log.
        """
        assigner = self._consumer.state.arm_assigner
        if not assigner:
            return None, None
        design, (key, customer) = assigner.design, shopper
        if not (design.has_placement(placement) and all(map(is_version_loaded, design.versions))):
            return None, None
        if customer and self._is_new_sign_in(key, customer):
            if not may_block:
                raise WouldBlockError("The sign-in must be read back from the event log, but may_block is false.")
            self._sync_arm_assignment(assigner, key, customer)
        arm_name = assigner.assign_arm(key, customer)
        if not self._enrolment.enrol(design.name, key, arm_name, unauthenticated, not self.error, may_block):
            self.writer.count_uncounted_list(design.name)
            return None, None
        if customer:
            self._enqueue_sign_in(key, customer)
        return arm_name, design.arms[arm_name]

    def _enqueue_sign_in(self, key: int, customer: int) -> None:
        if new_link := self._make_link_if_new(key, customer, get_time_microseconds()):
            self.writer.enqueue_link(new_link)

    def _is_new_sign_in(self, key: int, customer: int | None) -> bool:
        """Return whether a list must wait for this sign-in: it is not logged yet, and the log is responsive."""
        assigner = self.state.arm_assigner
        if not (assigner and customer) or assigner.is_link_logged(key, customer):
            return False
        return not self.error and monotonic() >= self._backoff_deadline

    def _sync_arm_assignment(self, assigner: ArmAssigner, key: int, customer: int) -> None:
        """Log the sign-in and wait to read it back, since another worker may have just given this customer an arm."""
        with suppress(EventLogError):
            self.writer.submit([assigner.make_link(key, customer, get_time_microseconds())])
        with self._consumed_condition:
            if not self._consumed_condition.wait_for(
                lambda: not self._is_new_sign_in(key, customer), SIGN_IN_TIMEOUT_SECONDS
            ):
                self._backoff_deadline = monotonic() + SIGN_IN_BACKOFF_SECONDS

    def record_served_list(self, shopper: ShopperKeys, arm: Arm | None, placement: str, unauthenticated: bool) -> str:
        """Count a served list, and return its `list_id`."""
        now = get_time_microseconds()
        if placement not in LIST_KINDS:
            placement = self._placement_limiter.register_placement(
                placement, unauthenticated, now, self.writer.converting_placements
            )
        if not self.log.location.unavailable_reason and (self.settings.track or not unauthenticated):
            if not (arm and arm.off):
                self.writer.count_list(now // DAY, get_traffic_placement(placement))
            key, customer = shopper
            if customer and customer != key:
                self._enqueue_sign_in(key, customer)
        return self.log.get_hasher(create=False).create_list_id(placement)

    # The consumer thread

    @contextmanager
    def run_consumer(self) -> Iterator[None]:
        """Poll the log in a background thread for the duration of the block, then stop the writer and close the log."""
        stop_event, first_poll_event = threading.Event(), threading.Event()

        def poll_until_stopped() -> None:
            while not stop_event.is_set():
                self._new_rows_event.clear()
                self.poll_log()
                first_poll_event.set()
                with self._consumed_condition:
                    self._consumed_condition.notify_all()
                stop_event.wait(POLL_RETRY_SECONDS if self._errors.get("read") else MIN_POLL_SECONDS)
                self._new_rows_event.wait(POLL_SECONDS)

        threading.Thread(target=poll_until_stopped, name="event consumer", daemon=True).start()
        first_poll_event.wait(STARTUP_TIMEOUT_SECONDS)
        self._backoff_deadline = 0
        try:
            yield
        finally:
            self._backoff_deadline = math.inf
            stop_event.set()
            self.writer.stop()
            self.log.close()

    def wait_for_consumer(self) -> None:
        """Wait until this worker has read all rows committed so far, or until a timeout."""
        with self._consumed_condition:
            for _ in range(2):  # a poll that is in progress may have begun before the commit
                self._new_rows_event.set()
                self._consumed_condition.wait(SIGN_IN_TIMEOUT_SECONDS)

    def poll_log(self) -> None:
        """Read the log's new rows. On failure, set `error` and keep `state`. Only one thread may call this."""
        try:
            if self._consume_log():
                self.writer.start()  # the writer's thread also deletes expired rows
        except Exception as error:
            self._record_error("read", str(error) if isinstance(error, EventLogError) else repr(error))
        else:
            self._record_error("read", None)

    def _record_error(self, operation: str, message: str | None) -> None:
        self._errors[operation] = message
        if (current_error := self.error) != self._reported_error:
            self._reported_error = current_error
            self._on_error(current_error)


def _validate_unknown_id_lengths(rows: list[EventRow], get_product_id: Callable[[str], str | None]) -> None:
    for index, row in enumerate(rows):
        if len(row.item) > MAX_UNKNOWN_ID_LENGTH and get_product_id(row.item) is None:
            field = f"events.{index}.item_id"
            raise InputError(
                f"{field}: without an API key, an unknown id may have at most {MAX_UNKNOWN_ID_LENGTH} characters.",
                field,
            )
