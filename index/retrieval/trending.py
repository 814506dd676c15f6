"""Trending items: an item's recent buyers, compared with its baseline share of the shop's sales.

The list is public, so no single basket may be inferred from it, or from the difference between two responses:
- only distinct buyers are counted, and an item needs `MIN_DISTINCT_BUYERS` of them;
- live purchases are applied in groups of `MIN_DISTINCT_BUYERS` new buyers;
- an item's count changes only in multiples of `MIN_DISTINCT_BUYERS`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from item2vec.index.core.timeline import DAY_SECONDS

RECENT_WINDOW_DAYS = 7
MIN_DISTINCT_BUYERS = 5
MAX_POPULAR_ITEMS = 1000  # more than pagination can reach
MIN_Z_SCORE = 3  # an item that sells at its baseline rate reaches this about once in a thousand

# The columns of a version's `trend` part. Each counts distinct buyers: in the last week, in that week's last days, and
# summed over the weeks before it.
WEEK_BUYERS, LATEST_BUYERS, BASELINE_BUYERS = range(3)


class LivePurchases(NamedTuple):
    """Purchases from the event log, one order line per element, in any order."""

    rows: np.ndarray  # integers; a row beyond the version's items is a product that was unsold at training time
    buyer_keys: np.ndarray  # uint64: a hash of the customer, or else of the visitor or the order
    times: np.ndarray  # Unix time in seconds

    def filter_by_mask(self, mask: np.ndarray) -> "LivePurchases":
        return LivePurchases(self.rows[mask], self.buyer_keys[mask], self.times[mask])


class TrendEvidence(NamedTuple):
    """Why an item is trending. The field names are JSON keys. Both values are rounded, to hide single purchases."""

    buyers: int  # a lower bound on the distinct buyers of the last week
    times_usual: float | None  # its recent share of sales over its baseline share; None if the baseline is 0


@dataclass(frozen=True)
class _BuyerCounts:
    """The items with at least `MIN_DISTINCT_BUYERS` recent buyers, by ascending row, and the whole shop's totals."""

    rows: np.ndarray
    buyer_counts: np.ndarray
    recent_counts: np.ndarray
    baseline_counts: np.ndarray
    recent_total: float
    baseline_total: float


def compute_z_scores(
    recent: np.ndarray, baseline: np.ndarray, recent_total: float, baseline_total: float
) -> np.ndarray:
    """Compute by how many standard deviations `recent` exceeds the count expected from the shop's overall change.

    This is the signed root of the likelihood-ratio statistic (Dunning 1993), which is valid for small counts too.
    """
    expected_recent = (recent + baseline) * recent_total / (recent_total + baseline_total)
    deviance = np.zeros(len(recent))
    for observed, expected in ((recent, expected_recent), (baseline, recent + baseline - expected_recent)):
        is_positive = observed > 0
        deviance[is_positive] += 2 * observed[is_positive] * np.log(observed[is_positive] / expected[is_positive])
    return np.asarray(np.sign(recent - expected_recent) * np.sqrt(np.maximum(deviance, 0)))


def _quantize_counts(counts: np.ndarray) -> np.ndarray:
    return counts // MIN_DISTINCT_BUYERS * MIN_DISTINCT_BUYERS


def _keep_complete_groups(purchases: LivePurchases) -> LivePurchases:
    """Keep the purchases up to the first one of the last buyer who completes a group of `MIN_DISTINCT_BUYERS`."""
    buyers, buyer_indices = np.unique(purchases.buyer_keys, return_inverse=True)
    first_times = np.full(len(buyers), np.inf)
    np.minimum.at(first_times, buyer_indices, purchases.times)
    grouped_count = len(buyers) - len(buyers) % MIN_DISTINCT_BUYERS
    cutoff_time = np.sort(first_times)[grouped_count - 1] if grouped_count else -np.inf
    return purchases.filter_by_mask(purchases.times <= cutoff_time)


def _count_distinct_buyers(purchases: LivePurchases) -> tuple[np.ndarray, np.ndarray]:
    """Return the purchased rows, ascending, and the number of distinct buyers of each."""
    buyers, buyer_indices = np.unique(purchases.buyer_keys, return_inverse=True)
    pairs = np.sort(purchases.rows.astype(np.int64) * len(buyers) + buyer_indices)
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return np.unique(distinct_pairs // len(buyers), return_counts=True)


class TrendRanking:
    """An immutable ranking. `rows` (int32) are sorted best first, and `scores` (float32) are their z-scores."""

    def __init__(self, counts: _BuyerCounts) -> None:
        self._counts = counts
        scores = compute_z_scores(
            counts.recent_counts, counts.baseline_counts, counts.recent_total, counts.baseline_total
        )
        order = np.argsort(-scores, kind="stable")
        order = order[scores[order] >= MIN_Z_SCORE]
        self.rows, self.scores = counts.rows[order].astype(np.int32), scores[order].round(1).astype(np.float32)
        self.rows.flags.writeable = self.scores.flags.writeable = False

    def get_evidence(self, row: int) -> TrendEvidence:
        """Return the evidence for `row`, which must be one of `rows`."""
        counts = self._counts
        i = int(np.searchsorted(counts.rows, row))
        buyers = int(_quantize_counts(counts.buyer_counts[i]))
        if counts.baseline_counts[i] == 0:
            return TrendEvidence(buyers, None)
        ratio = (counts.recent_counts[i] / counts.recent_total) / (counts.baseline_counts[i] / counts.baseline_total)
        return TrendEvidence(buyers, float(f"{ratio:.2g}"))


class TrendModel:
    """A version's trend. `trained_ranking` is its ranking at training time, and `rank_with_purchases` updates that.

    If the version has no trend, every ranking is empty and `unavailable_reason` says why.
    """

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self.unavailable_reason = _explain_missing_trend(parts)
        self._buyer_counts = np.zeros((0, 3), np.float32) if self.unavailable_reason else parts["trend"]
        # The version has already counted the purchases up to this time.
        self.cutoff_time = np.inf if self.unavailable_reason else float(parts["trend_until"][0])
        self._rows = np.flatnonzero(self._buyer_counts[:, WEEK_BUYERS] >= MIN_DISTINCT_BUYERS)
        totals = self._buyer_counts.sum(axis=0, dtype=np.float64)
        self._recent_total, self._baseline_total = float(_compute_recent_buyers(totals)), float(totals[BASELINE_BUYERS])
        self.trained_ranking = self._build_ranking(np.empty(0, np.int64), np.empty(0, np.int64), 0)
        self.popular_by_buyers = self._rank_by_buyer_count()

    def _rank_by_buyer_count(self) -> tuple[np.ndarray, np.ndarray]:
        """Sort rows by their quantized buyer count over all weeks. Returns them and their counts over the highest."""
        buyers = _quantize_counts(self._buyer_counts[:, WEEK_BUYERS] + self._buyer_counts[:, BASELINE_BUYERS])
        rows = np.flatnonzero(buyers)
        rows = rows[np.argsort(-buyers[rows], kind="stable")[:MAX_POPULAR_ITEMS]]
        return rows.astype(np.int32), buyers[rows] / buyers.max(initial=1)

    def rank_with_purchases(self, purchases: LivePurchases) -> TrendRanking:
        """Rank with `purchases`, which must cover the last eight days. Those up to `cutoff_time` are ignored."""
        counted = _keep_complete_groups(purchases.filter_by_mask(purchases.times > self.cutoff_time))
        if not len(counted.times):
            return self.trained_ranking
        # The window advances by whole days. If purchases expired one by one, each would be observable.
        elapsed_days = int((counted.times.max() - self.cutoff_time) // DAY_SECONDS)
        window_start = self.cutoff_time + (elapsed_days - RECENT_WINDOW_DAYS) * DAY_SECONDS
        counted = counted.filter_by_mask(counted.times > window_start)
        return self._build_ranking(*_count_distinct_buyers(counted), elapsed_days)

    def _build_ranking(self, live_rows: np.ndarray, live_buyers: np.ndarray, elapsed_days: int) -> TrendRanking:
        """Add live buyers to the version's last week, whose weight decays linearly with `elapsed_days`."""
        trained_weight, is_counted = max(0, 1 - elapsed_days / RECENT_WINDOW_DAYS), live_buyers >= MIN_DISTINCT_BUYERS
        rows = np.union1d(self._rows, live_rows[is_counted])
        live = np.zeros(len(rows))
        live[np.searchsorted(rows, live_rows[is_counted])] = _quantize_counts(live_buyers[is_counted])
        trained, is_trained = np.zeros((len(rows), 3)), rows < len(self._buyer_counts)
        trained[is_trained] = self._buyer_counts[rows[is_trained]]
        return TrendRanking(
            _BuyerCounts(
                rows=rows,
                # A buyer may be in both counts, so only their maximum is a lower bound.
                buyer_counts=np.maximum(live, trained[:, WEEK_BUYERS]) if trained_weight else live,
                recent_counts=trained_weight * _compute_recent_buyers(trained) + live,
                baseline_counts=trained[:, BASELINE_BUYERS],
                recent_total=trained_weight * self._recent_total + float(live_buyers.sum()),
                baseline_total=self._baseline_total,
            )
        )


def _compute_recent_buyers(counts: np.ndarray) -> np.ndarray:
    """Count the last week's buyers in `counts` (..., 3), with half weight for those before its last days."""
    return np.asarray((counts[..., WEEK_BUYERS] + counts[..., LATEST_BUYERS]) / 2)


def _explain_missing_trend(parts: Mapping[str, Any]) -> str | None:
    if "trend" in parts:
        return None
    if "timeline" not in parts:
        return "This version was imported, or trained by a release that kept no trend. Train again."
    if not len(parts["timeline"]):
        return "The export had no times. Train on one that has, or name their column with --time-column."
    return "A trend needs orders of the last days and of the weeks before, and no --sentences user."
