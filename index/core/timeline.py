"""Statistics of an export's event times. `hours` has shape (hours, 2): each hour's first time and event count."""

import numpy as np

DAY_SECONDS = 86400
OUTLIER_SHARE = 0.01  # of the events, at each end: a mistyped date must not stretch the span
MAX_OUTLIER_SECONDS = 30 * DAY_SECONDS  # after the bulk of the events
MAX_UTC_OFFSET_SECONDS = 14 * 3600  # an export's local times are read as UTC
MIN_MIDNIGHT_SHARE = 0.1  # of the events of a date-only export, to which the event log may have added exact times


def get_bulk_period(hours: np.ndarray) -> tuple[float, float]:
    """Return when the events begin and end, without the outliers."""
    times, counts = hours.T
    first, last = np.searchsorted(counts.cumsum() / counts.sum(), [OUTLIER_SHARE, 1 - OUTLIER_SHARE])
    return float(times[first]), float(times[last])


def get_age_origin(hours: np.ndarray, newest_event: float) -> float:
    """Return the time from which ages count. A mistyped date must not make all other events look old."""
    if not len(hours):
        return newest_event
    return min(newest_event, get_bulk_period(hours)[1] + MAX_OUTLIER_SECONDS)


def is_date_only(hours: np.ndarray) -> bool:
    times, counts = hours.T
    return bool(counts[times % DAY_SECONDS == 0].sum() > MIN_MIDNIGHT_SHARE * counts.sum())


def get_time_error(hours: np.ndarray) -> tuple[float, float]:
    """Return `(shift, tolerance)` in seconds: an event's true time is its exported time + shift ± tolerance."""
    shift = DAY_SECONDS / 2 if is_date_only(hours) else 0
    return shift, shift + MAX_UTC_OFFSET_SECONDS
