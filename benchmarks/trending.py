"""How well `/trending` predicts next week's rising items, against `/popular`. No embeddings are trained."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import get_dataset_path, print_row, print_table_header
from item2vec.index.retrieval.trending import DAY_SECONDS, TrendModel
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.core.timeline import Timeline
from item2vec.trainer.corpus.shards import Corpus, Shard, TrainingPeriod
from item2vec.trainer.corpus.trend import build_trend_parts
from item2vec.trainer.ingestion.orders.reader import EventDataset, read_events
from item2vec.trainer.ranking.sales import compute_popularity

SHOPS = {"Online Retail": "online_retail", "Complete Journey": "complete_journey"}
WEEK_SECONDS, LIST_LENGTH = 7 * DAY_SECONDS, 10
MIN_ORDERS, MIN_GROWTH_FACTOR = 5, 2  # the thresholds for a rising item


def slice_by_time(sentences: Sentences, start: float, end: float) -> Sentences:
    return sentences.slice_range(*np.searchsorted(sentences.times, [start, end]))


def build_lists_at(events: EventDataset, cutoff: float) -> dict[str, np.ndarray]:
    """Build the lists of item indices that a version trained on the orders before `cutoff` would serve."""
    train_sentences = slice_by_time(events.sentences, -np.inf, cutoff)
    report = events.report | {"events": len(train_sentences.items), "newest_event": train_sentences.times[-1]}
    timeline = Timeline(events.timeline.hourly_counts[events.timeline.hourly_counts[:, 0] < cutoff])
    corpus = Corpus(replace(events, sentences=train_sentences, report=report, timeline=timeline), 1)
    popular = np.argsort(
        -compute_popularity(next(corpus.map_shards(Shard.count_sales, TrainingPeriod(1)))), kind="stable"
    )
    trending = TrendModel(build_trend_parts(corpus, events.items["item_id"])).trained_ranking.rows
    last_week = np.argsort(-slice_by_time(train_sentences, cutoff - WEEK_SECONDS, cutoff).count_items(), kind="stable")
    return {
        "`/trending`": trending[:LIST_LENGTH],
        "`/popular`": popular[:LIST_LENGTH],
        "last week's best sellers": last_week[:LIST_LENGTH],
    }


def compute_rising_mask(earlier_counts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Flag the items that have `MIN_ORDERS` in `counts`, and `MIN_GROWTH_FACTOR` times their earlier share of lines."""
    min_shares = MIN_GROWTH_FACTOR * earlier_counts / earlier_counts.sum()
    return np.asarray((counts >= MIN_ORDERS) & (counts / counts.sum() >= min_shares))


def main() -> None:
    print_table_header(
        "Risers among ten", "shop", "dates", "list", "over its usual weeks", "over the last four", "places filled"
    )
    for shop, dataset in SHOPS.items():
        events = read_events(get_dataset_path(dataset), InputSettings())
        orders, results = events.sentences, dict[str, list[list[float]]]()
        cutoffs = np.arange(
            orders.times[0] // DAY_SECONDS * DAY_SECONDS + 9 * WEEK_SECONDS,
            orders.times[-1] - WEEK_SECONDS,
            8 * DAY_SECONDS,  # so that the cut-offs cycle through the days of the week
        )
        for cutoff in cutoffs:
            next_week_counts = slice_by_time(orders, cutoff, cutoff + WEEK_SECONDS).count_items()
            baseline_counts, recent_counts = (
                slice_by_time(orders, end - 4 * WEEK_SECONDS, end).count_items()
                for end in (cutoff - WEEK_SECONDS, cutoff)
            )
            rising_masks = [
                compute_rising_mask(counts, next_week_counts) for counts in (baseline_counts, recent_counts)
            ]
            for method, rows in build_lists_at(events, cutoff).items():
                results.setdefault(method, []).append([*(mask[rows].sum() for mask in rising_masks), len(rows)])
        for method, counts_by_cutoff in results.items():
            print_row(shop, len(cutoffs), method, *np.mean(counts_by_cutoff, axis=0) / LIST_LENGTH)


if __name__ == "__main__":
    main()
