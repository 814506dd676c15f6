"""Find the logged purchases that a version's history lacks.

A history has no order ids, so purchases are matched on each item's order count and its first and last purchase times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from math import inf

import numpy as np

from item2vec.index.core.timeline import get_age_origin, get_time_error
from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.ranking.declaration import YEAR_SECONDS
from item2vec.index.ranking.history import FIRST_PURCHASE_AGE, LAST_PURCHASE_AGE, PurchaseHistory, count_item_orders
from item2vec.index.store.contents import Version

AGE_PRECISION = 2**-8  # the relative error of a bfloat16
Purchase = tuple[int, float]  # a product's row, and seconds since 1970


@dataclass(frozen=True)
class PurchaseMatcher:
    """Times are in seconds since 1970. See `get_time_error` for `shift` and `tolerance`."""

    age_origin: float | None  # None if the export had no times
    shift: float
    tolerance: float
    trained_at: float
    by_customer: bool  # every item of a history has the time of the customer's last order
    counts_repeats: bool

    @classmethod
    def from_version(cls, version: Version) -> "PurchaseMatcher":
        data, timeline = version.manifest.data, version.parts.timeline
        hours = np.empty((0, 2)) if timeline is None else timeline
        age_origin = None if data.newest_event is None else get_age_origin(hours, data.newest_event)
        trained_at = datetime.fromisoformat(version.manifest.created).timestamp()
        counts_repeats = not data.by_customer or data.order == "sequence"
        return cls(age_origin, *get_time_error(hours), trained_at, data.by_customer, counts_repeats)

    def find_missing(self, history: PurchaseHistory, purchases: Sequence[Purchase]) -> list[Purchase]:
        """Return the `purchases` that `history` lacks, in their order."""
        times_by_row: dict[int, set[float]] = {}
        for row, time in purchases:
            times_by_row.setdefault(row, set()).add(time)
        values, order_counts = decode_bfloat16_array(history.values), count_item_orders(history)
        matched: set[Purchase] = set()
        for index in np.flatnonzero(np.isin(history.rows, list(times_by_row))):
            row = int(history.rows[index])
            times = self._match_item(sorted(times_by_row[row]), round(order_counts[index]), values[index].tolist())
            matched.update((row, time) for time in times)
        return [purchase for purchase in purchases if purchase not in matched]

    def get_backdated_cutoff(self, history: PurchaseHistory) -> float:
        """Return the time before which a purchase is certainly older than the newest order of `history`."""
        if self.age_origin is None or self.by_customer or not len(history.rows):
            return -inf
        centre, tolerance = self._get_time_range(
            float(decode_bfloat16_array(history.values[:, LAST_PURCHASE_AGE]).min())
        )
        return centre - tolerance

    def _match_item(self, times: list[float], order_count: int, values: list[float]) -> list[float]:
        """Return those of one item's sorted logged `times` that are among its `order_count` exported orders."""
        if self.age_origin is None:
            return self._limit_to_order_count([time for time in times if time <= self.trained_at], order_count)
        last_time, last_matches = self._match_age(times, values[LAST_PURCHASE_AGE])
        earlier = [time for time in times if time < last_time and time <= self.trained_at]
        if self.by_customer:
            return self._limit_to_order_count(earlier + last_matches, order_count)
        if order_count == 1:
            return last_matches
        first_time, first_matches = self._match_age(earlier, values[FIRST_PURCHASE_AGE])
        between = [time for time in earlier if time > first_time]
        return first_matches + between[: order_count - 2] + last_matches

    def _limit_to_order_count(self, times: list[float], order_count: int) -> list[float]:
        return times[:order_count] if self.counts_repeats else times

    def _match_age(self, times: list[float], age: float) -> tuple[float, list[float]]:
        """Return the best estimate of an exported order's time, and the nearest of `times` if one is in range."""
        centre, tolerance = self._get_time_range(age)
        # A purchase dated after the training is in the export only if one clock, ahead of UTC, dated both.
        exported_time, rounding_error = centre - self.shift, tolerance - self.tolerance
        candidates = [
            time
            for time in times
            if abs(time - centre) <= tolerance
            and (time <= self.trained_at or abs(time - exported_time) <= rounding_error)
        ]
        if not candidates:
            return centre, []
        nearest = min(candidates, key=lambda time: abs(time - centre))
        return nearest, [nearest]

    def _get_time_range(self, age: float) -> tuple[float, float]:
        """Return the centre and the half-width of the true time of an order that is `age` years old."""
        assert self.age_origin is not None
        seconds = age * YEAR_SECONDS
        return self.age_origin - seconds + self.shift, self.tolerance + seconds * AGE_PRECISION
