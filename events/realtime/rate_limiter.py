"""Hourly rate limits for unauthenticated senders.

Anyone can invent visitor ids, so only the limit on the total bounds the log's growth.
"""

import threading
from collections import Counter

from item2vec.events.core.errors import TooManyEventsError
from item2vec.events.core.rows import HOUR

MAX_HOURLY_VISITOR_EVENTS = 1000
MAX_UNKNOWN_ID_LENGTH = 64  # characters, of an unknown `item_id` in an unauthenticated event


class RateLimiter:
    """Counts unauthenticated events and enrolments in a fixed window of one hour."""

    def __init__(self, hourly_limit: int) -> None:
        self._hourly_limit, self._lock = hourly_limit, threading.Lock()
        self._hour, self._visitor_counts = 0, Counter[int]()
        self._admitted_count = 0  # by this worker
        self._logged_count = 0  # by all workers, as far as this one has read

    def count_logged(self, event_count: int) -> None:
        with self._lock:
            self._logged_count += event_count

    def consume_quota(self, visitors: list[int], now: int) -> None:
        """Count one event per entry of `visitors`. Over a limit, count none and raise `TooManyEventsError`."""
        with self._lock:
            self._advance_window(now)
            if max(self._admitted_count, self._logged_count) + len(visitors) > self._hourly_limit:
                raise TooManyEventsError(
                    "Events without an API key have reached --track-limit for this hour. Retry later."
                )
            counts = Counter(visitors)
            if any(
                self._visitor_counts[visitor] + count > MAX_HOURLY_VISITOR_EVENTS for visitor, count in counts.items()
            ):
                raise TooManyEventsError(
                    f"A visitor may send {MAX_HOURLY_VISITOR_EVENTS:,} events per hour without an API key.",
                    "visitor_id",
                )
            self._visitor_counts.update(counts)
            self._admitted_count += len(visitors)

    def try_admit_visitor(self, visitor: int, now: int) -> bool:
        """Return whether `visitor` may be enrolled in an experiment. That counts as one event, once per hour."""
        with self._lock:
            self._advance_window(now)
            if visitor in self._visitor_counts:
                return True
            if max(self._admitted_count, self._logged_count) >= self._hourly_limit:
                return False
            self._visitor_counts[visitor] = 0
            self._admitted_count += 1
            return True

    def _advance_window(self, now: int) -> None:
        if self._hour != now // HOUR:
            if self._hour:
                self._logged_count = 0
            self._hour, self._visitor_counts, self._admitted_count = now // HOUR, Counter(), 0
