"""The table behind `/trending`: each item's distinct buyers in the last week and in the preceding weeks."""

import math
import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from item2vec.index.core.timeline import is_date_only
from item2vec.index.kernels.strings import find_indices
from item2vec.index.retrieval.trending import (
    BASELINE_BUYERS,
    DAY_SECONDS,
    LATEST_BUYERS,
    RECENT_WINDOW_DAYS,
    WEEK_BUYERS,
)
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.corpus.shards import Corpus, Shard

LATEST_DAYS = 3
BASELINE_WEEKS = 4
MIN_SPAN_SECONDS = 2 * DAY_SECONDS
EVENTS_PER_GROUP = 2_000_000  # buyers are counted one group at a time, to bound memory


@dataclass(frozen=True)
class TrendWindow:
    """The weeks to count, ending at `end`. If the export spans under two weeks, a "week" is half of its span."""

    end: float
    week_seconds: float

    @property
    def start(self) -> float:
        return self.end - (1 + BASELINE_WEEKS) * self.week_seconds

    def compute_ages(self, times: np.ndarray) -> np.ndarray:
        """Return ages in weeks. Times are truncated to seconds, because Ray workers add fractions to break ties."""
        return np.asarray((math.floor(self.end) - np.floor(times)) / self.week_seconds)


def _select_group_orders(shard: Shard, window: TrendWindow, group: int, group_count: int) -> Sentences:
    """Return the orders in `window` of buyer group `group`. A customer is in the same group on every shard."""
    first, last = np.searchsorted(shard.sentences.times, [window.start - 1, window.end + 1])
    indices = np.arange(first, last)
    users, ages = shard.sentences.users[first:last], window.compute_ages(shard.sentences.times[first:last])
    in_group = np.where(users < 0, indices, users) % group_count == group
    return shard.sentences.take(indices[in_group & (ages >= 0) & (ages < 1 + BASELINE_WEEKS)])


def _count_buyers(orders: Sentences, window: TrendWindow, purchase_weight: float) -> np.ndarray:
    """Count distinct buyers, as a float32 (items, 3) array with the columns of the part `trend`.

    Each guest order counts as a separate buyer. Only purchases count or, if the data set has none, the events with a
    weight of at least `purchase_weight`.
    """
    guest_ids = orders.users.max(initial=0) + 1 + np.arange(len(orders))
    buyers, ages = np.where(orders.users < 0, guest_ids, orders.users), window.compute_ages(orders.times)

    def count_distinct_buyers(order_mask: np.ndarray) -> np.ndarray:
        selected = orders.take(np.flatnonzero(order_mask))
        buyer_item_keys = np.repeat(buyers[order_mask], selected.lengths) * orders.item_count + selected.items
        if len(selected.purchase_mask):
            buyer_item_keys = buyer_item_keys[selected.purchase_mask]
        elif len(selected.weights):
            buyer_item_keys = buyer_item_keys[selected.weights >= np.float32(purchase_weight)]
        buyer_item_keys.sort()
        return np.bincount(
            buyer_item_keys[np.diff(buyer_item_keys, prepend=-1) > 0] % orders.item_count, minlength=orders.item_count
        )

    table = np.zeros((orders.item_count, 3), np.float32)
    table[:, WEEK_BUYERS] = count_distinct_buyers(ages < 1)
    table[:, LATEST_BUYERS] = count_distinct_buyers(ages < LATEST_DAYS / RECENT_WINDOW_DAYS)
    for week in range(1, 1 + BASELINE_WEEKS):
        table[:, BASELINE_BUYERS] += count_distinct_buyers(np.floor(ages) == week)
    return table


def _choose_trend_window(corpus: Corpus) -> TrendWindow | None:
    """Return None if the export has no timestamps or spans less than `MIN_SPAN_SECONDS`."""
    if not len(corpus.timeline):
        return None
    end = min(
        corpus.report["newest_event"],
        corpus.timeline.find_end_before_gap(BASELINE_WEEKS * RECENT_WINDOW_DAYS * DAY_SECONDS),
    )
    span = end - corpus.timeline.start
    return TrendWindow(end, min(RECENT_WINDOW_DAYS * DAY_SECONDS, span / 2)) if span >= MIN_SPAN_SECONDS else None


def _get_live_start(corpus: Corpus, window: TrendWindow) -> float:
    """Return the time after which live purchases are not in the export.

    A date-only export covers its whole last day. Local times ahead of UTC may lie in the future, but no sale does.
    """
    end = window.end
    if is_date_only(corpus.timeline.hourly_counts):
        end = (end // DAY_SECONDS + 1) * DAY_SECONDS
    return min(end, time.time())


def build_trend_parts(corpus: Corpus, item_ids: pa.Array) -> dict[str, np.ndarray]:
    """Return the parts `trend` and `trend_until` for `item_ids`, or {} if there are no weeks to compare.

    Each sentence must have a single timestamp, as an order or a visit does.
    """
    window = _choose_trend_window(corpus)
    if window is None:
        return {}
    purchase_weight = max(corpus.report["event_weights"].values(), default=1)
    group_count = (
        1
        + int(corpus.report["events"] * corpus.timeline.compute_share_between(window.start, window.end))
        // EVENTS_PER_GROUP
    )
    table = np.zeros((len(corpus.items), 3), np.float32)
    for group in range(group_count):
        orders = Sentences.merge(list(corpus.map_shards(_select_group_orders, window, group, group_count)))
        table += _count_buyers(orders, window, purchase_weight)
    table = table[find_indices(item_ids, corpus.items["item_id"])]
    if not table[:, WEEK_BUYERS].any() or not table[:, BASELINE_BUYERS].any():
        return {}
    return {"trend": table, "trend_until": np.array([_get_live_start(corpus, window)])}
