"""The quality gate: a version that is clearly worse than the live one is not published.

The live version was trained on most of the newest orders, so comparing the two on those would be biased. Each version's
own held-out metrics are compared instead. The new orders only test whether the live version can predict them at all.
"""

import numpy as np

from item2vec.index.core.errors import QualityError
from item2vec.index.core.timeline import DAY_SECONDS, get_bulk_period
from item2vec.index.kernels.strings import find_indices
from item2vec.index.store.contents import Version
from item2vec.index.store.manifest import QualityMetrics
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.timeline import Timeline
from item2vec.trainer.evaluation.quality_check import evaluate_on_orders

MIN_EVENT_RATIO = 0.65  # relative to the live version's events, on the days that both cover
MIN_OVERLAP_EVENTS = 20  # if the live version has fewer events on those days, the totals are compared instead
MIN_SPAN_RATIO = 0.65  # relative to the live version's time span, for an export that has fewer events
MAX_BASKET_SIZE_FACTOR = 2  # a larger change in basket size suggests a wrong order column
MIN_SALES_OVERLAP = 0.5  # the fraction of the live version's recent sales whose items the new version has
MIN_HIT_RATE_RATIO = 0.7  # relative to the live version's hit rate, allowing for both margins of error
MIN_LEAD_RATIO = 0.4  # relative to the live version's lead over best sellers, allowing for both margins
MIN_LIVE_HIT_RATE_RATIO = 0.4  # the live version's hit rate on the new orders, relative to its recorded one


def _get_timeline(version: Version) -> Timeline:
    """Return an empty timeline if the export had no timestamps, or an older release did not store one."""
    hourly_counts = version.parts.timeline
    return Timeline(np.empty((0, 2)) if hourly_counts is None else hourly_counts)


def _has_comparable_span(new: Timeline, live: Timeline) -> bool:
    """Return whether `new` spans about as long as `live`, and ends at most a day earlier."""
    (start, end), (live_start, live_end) = get_bulk_period(new.hourly_counts), get_bulk_period(live.hourly_counts)
    return end - start >= MIN_SPAN_RATIO * (live_end - live_start) and end >= live_end - DAY_SECONDS


def _describe_missing_events(new: Version, live: Version) -> str | None:
    """Describe the events that `new` lacks, or return None if there is no sign of a truncated export.

    A holiday lowers the total, but changes neither the counts on the days that both versions cover nor the time span.
    """
    new_count, live_count = new.manifest.data.events, live.manifest.data.events
    new_timeline, live_timeline = _get_timeline(new), _get_timeline(live)
    if len(new_timeline) and len(live_timeline):
        overlap = max(new_timeline.start, live_timeline.start), min(new_timeline.end, live_timeline.end)
        new_overlap_count = new_count * new_timeline.compute_share_between(*overlap)
        live_overlap_count = live_count * live_timeline.compute_share_between(*overlap)
        if live_overlap_count >= MIN_OVERLAP_EVENTS:
            if new_overlap_count < MIN_EVENT_RATIO * live_overlap_count:
                return (
                    f"on the days that both cover, it has {new_overlap_count:,.0f} events against the live version's "
                    f"{live_overlap_count:,.0f}."
                )
            if _has_comparable_span(new_timeline, live_timeline):
                return None
    if new_count < MIN_EVENT_RATIO * live_count:
        return f"it has {new_count:,} events against the live version's {live_count:,}."
    return None


def _has_similar_basket_size(new: Version, live: Version) -> bool:
    """Return whether the mean basket size, excluding the first item, is about the same in both versions."""
    new_size, live_size = (version.manifest.data.events / version.manifest.data.orders - 1 for version in (new, live))
    return bool(live_size / MAX_BASKET_SIZE_FACTOR <= new_size <= live_size * MAX_BASKET_SIZE_FACTOR)


def _describe_input_problem(new: Version, live: Version) -> str | None:
    if live.manifest.ranker and not new.manifest.ranker:
        return "it has no ranker (--vectors-only), and the live version has one."
    if missing := _describe_missing_events(new, live):
        return f"{missing} Is the export complete?"
    retained_mask = find_indices(live.parts.items["item_id"], new.parts.items["item_id"]) >= 0
    if (overlap := np.average(retained_mask, weights=live.parts.popularity)) < MIN_SALES_OVERLAP:
        return f"its items make {overlap:.0%} of the live version's sales. Is this the right shop and item column?"
    return None


def _describe_quality_regression(new: Version, live: Version, newest_orders: Sentences) -> str | None:
    new_quality, live_quality = new.manifest.quality, live.manifest.quality
    if not live_quality:
        return None
    # A holiday can also leave too few orders for a ranker, but it does not change the basket size.
    if not new_quality and not _has_similar_basket_size(new, live):
        return "it has too few orders to fit a ranker, and the live version has one. Is the order column right?"
    live_hit_rate, live_lead = live_quality.hit_rate.lower_bound, live_quality.lead.lower_bound
    if new_quality and (
        new_quality.hit_rate.upper_bound < MIN_HIT_RATE_RATIO * live_hit_rate
        or (live_lead > 0 and new_quality.lead.upper_bound < MIN_LEAD_RATIO * live_lead)
    ):
        new_summary, live_summary = (
            f"{quality.hit_rate.value:.1%} (best sellers {quality.best_sellers.value:.1%})"
            for quality in (new_quality, live_quality)
        )
        return f"its hit rate is {new_summary} against the live version's {live_summary}. Are the columns mixed up?"
    recent_quality = QualityMetrics.model_validate(evaluate_on_orders(live, newest_orders))
    if recent_quality.hit_rate.upper_bound < MIN_LIVE_HIT_RATE_RATIO * live_hit_rate:
        return (
            f"the live version's hit rate falls from {live_hit_rate:.1%} to {recent_quality.hit_rate.value:.1%} "
            "on the new orders. Is this the right shop?"
        )
    return None


def check_quality(new: Version, live: Version, newest_orders: Sentences) -> None:
    """Raise `QualityError` if `new` is clearly worse than `live`. Items of `newest_orders` are rows of `live`."""
    if reason := _describe_input_problem(new, live) or _describe_quality_regression(new, live, newest_orders):
        raise QualityError(f"The new version was not published: {reason} {live.name} stays live; --force overrides.")
