"""Decides which visitors an experiment counts. Only those are served an arm's lists."""

from item2vec.events import storage
from item2vec.events.access.handle import LogHandle
from item2vec.events.core.errors import EventLogError, WouldBlockError
from item2vec.events.core.rows import get_time_microseconds
from item2vec.events.realtime.rate_limiter import RateLimiter
from item2vec.events.realtime.writer import EventWriter

MAX_CACHED_ENROLMENTS = 200_000


class EnrolmentService:
    """Enrols shoppers before their list is computed, so that neither the arm nor the response affects who is counted.

    An unauthenticated request enrols a new visitor only if `tracks_unauthenticated` is set and `rate_limiter` admits
    it.
    """

    def __init__(
        self, log: LogHandle, writer: EventWriter, rate_limiter: RateLimiter, tracks_unauthenticated: bool
    ) -> None:
        self._log, self._writer, self._rate_limiter = log, writer, rate_limiter
        self._tracks_unauthenticated = tracks_unauthenticated
        self._enrolled: set[tuple[str, int]] = set()  # a cache of (experiment, shopper)

    def enrol(
        self, experiment: str, shopper: int, arm: str, unauthenticated: bool, may_query_log: bool, may_block: bool
    ) -> bool:
        """Enrol `shopper` if that is allowed, and return whether they are enrolled, now or from an earlier request.

        Raises `WouldBlockError` if that needs a query of the log and `may_block` is false.
        """
        if unauthenticated and (experiment, shopper) in self._enrolled:
            return True
        if not unauthenticated or self._try_admit_unauthenticated(shopper):
            is_enrolled = self._writer.enqueue_exposure(experiment, shopper, arm, get_time_microseconds())
        elif may_query_log and not may_block:
            raise WouldBlockError("The enrolment needs a query of the event log, but may_block is false.")
        else:
            is_enrolled = may_query_log and self._is_enrolled_in_log(experiment, shopper)
        if is_enrolled:
            self._cache_enrolment(experiment, shopper)
        return is_enrolled or (experiment, shopper) in self._enrolled

    def _try_admit_unauthenticated(self, shopper: int) -> bool:
        return self._tracks_unauthenticated and self._rate_limiter.try_admit_visitor(shopper, get_time_microseconds())

    def _is_enrolled_in_log(self, experiment: str, shopper: int) -> bool:
        """Query the log, since another worker, or this one before a restart, may have enrolled `shopper`."""
        try:
            with self._log.database.open_connection() as connection:
                return storage.experiments.has_exposure(connection, experiment, shopper)
        except EventLogError:
            return False

    def _cache_enrolment(self, experiment: str, shopper: int) -> None:
        if len(self._enrolled) >= MAX_CACHED_ENROLMENTS:
            self._enrolled = set()
        self._enrolled.add((experiment, shopper))
