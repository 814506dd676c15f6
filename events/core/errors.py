"""The errors of the event log."""

from item2vec.index.core.errors import InputError, Item2VecError


class EventLogError(Item2VecError):
    """The event log is not configured, full, corrupt or unreachable. Lists are still served without it."""


class MismatchError(EventLogError, InputError):
    """`user_secret` or `events_db` is not the one that the store is bound to."""

    http_status = 503


class WouldBlockError(Item2VecError):
    """A list must wait for the event log, but `may_block` is false. Nothing was recorded, so it can be retried."""


class TooManyEventsError(Item2VecError):
    """Unauthenticated senders have exceeded an hourly rate limit."""

    http_status = 429
