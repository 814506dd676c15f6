"""Limits the number of placement names in the results, without losing any placement's sales.

A name over the limit gets an overflow prefix. Its lists and clicks, which need no API key, are counted as `other`. Its
orders need the API key, so they are attributed to the name itself.
"""

from collections.abc import Collection

from item2vec.events.core.rows import DAY

MAX_UNAUTHENTICATED_PLACEMENTS = 100  # distinct names per day and worker
MAX_AUTHENTICATED_PLACEMENTS = 1000
OTHER_PLACEMENT = "other"
_OVERFLOW_PREFIX = "\x01"  # a caller's placement is printable, so it cannot begin with this


def get_traffic_placement(placement: str) -> str:
    """Return the name under which a list or a click is counted."""
    return OTHER_PLACEMENT if placement.startswith(_OVERFLOW_PREFIX) else placement


def get_sales_placement(placement: str) -> str:
    """Return the name to which an order is attributed."""
    return placement.removeprefix(_OVERFLOW_PREFIX)


class PlacementLimiter:
    """Counts one worker's placement names of the current day. Unauthenticated callers have a separate limit."""

    def __init__(self) -> None:
        self._day = 0
        self._unauthenticated_names: set[str] = set()
        self._authenticated_names: set[str] = set()

    def register_placement(self, name: str, unauthenticated: bool, now: int, exempt_names: Collection[str]) -> str:
        """Return `name`, with the overflow prefix if it exceeds the limit. `now` is in microseconds."""
        if self._day != now // DAY:
            self._day, self._unauthenticated_names, self._authenticated_names = now // DAY, set(), set()
        names = self._unauthenticated_names if unauthenticated else self._authenticated_names
        if name in names or name in exempt_names or name in self._authenticated_names:
            return name
        if len(names) >= (MAX_UNAUTHENTICATED_PLACEMENTS if unauthenticated else MAX_AUTHENTICATED_PLACEMENTS):
            return _OVERFLOW_PREFIX + name
        names.add(name)
        return name
