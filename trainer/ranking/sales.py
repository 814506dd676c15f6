"""Time-decayed sales counts of each item. Counts are additive over shards."""

import numpy as np

from item2vec.index.kernels.jit import kernel
from item2vec.index.ranking.signals.sales import ALL_TIME_SALES, LONG_TERM_SALES, SHORT_TERM_SALES
from item2vec.trainer.core.sentences import Sentences

HALF_LIVES_YEARS = np.array([np.inf, 36, 7, 1.5]) / 365  # for the columns ALL_TIME_SALES to SHORT_TERM_SALES
# The remaining columns of `count_sales`: the unweighted event count, and that count in multi-item sentences; then, for
# purchases only, the number of sentences and the popularity.
OCCURRENCES, PAIRED_OCCURRENCES, ORDER_COUNT, PURCHASE_POPULARITY = range(SHORT_TERM_SALES + 1, SHORT_TERM_SALES + 5)
ALL_TIME_WEIGHT = 0.05  # in the popularity, relative to recent events


def compute_time_decay(ages: np.ndarray, half_life: float) -> np.ndarray:
    """Return the float32 exponential decay weight of each age. `ages` and `half_life` are in the same unit."""
    return np.exp2(-np.minimum(ages / np.float32(half_life), 60), dtype=np.float32)


@kernel
def _count_item_orders(items: np.ndarray, offsets: np.ndarray, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of sentences with each item (float64), and the index of the last one or -1 (int64)."""
    order_counts, last_sentence = np.zeros(item_count), np.full(item_count, -1, np.int64)
    for sentence in range(len(offsets) - 1):
        for item in items[offsets[sentence] : offsets[sentence + 1]]:
            if last_sentence[item] != sentence:
                order_counts[item] += 1
                last_sentence[item] = sentence
    return order_counts, last_sentence


def _compute_popularity(recent: np.ndarray, all_time: np.ndarray) -> np.ndarray:
    return recent + ALL_TIME_WEIGHT * all_time


def count_sales(sentences: Sentences, ages: np.ndarray, purchases: Sentences, purchase_ages: np.ndarray) -> np.ndarray:
    """Return a row per item: its weighted event count for each of `HALF_LIVES_YEARS`, then `OCCURRENCES` and so on.

    `purchases` is `sentences.select_purchases()`. Ages are in years.
    """
    weighted = [
        sentences.count_items(compute_time_decay(ages, half_life), weighted=True) for half_life in HALF_LIVES_YEARS
    ]
    paired_counts = sentences.count_items(sentences.lengths > 1)
    order_counts, _ = _count_item_orders(purchases.items, purchases.offsets, purchases.item_count)
    recent = purchases.count_items(compute_time_decay(purchase_ages, HALF_LIVES_YEARS[LONG_TERM_SALES]), weighted=True)
    purchase_popularity = _compute_popularity(recent, purchases.count_items(weighted=True))
    return np.column_stack([*weighted, sentences.count_items(), paired_counts, order_counts, purchase_popularity])


def find_last_sale_times(sentences: Sentences) -> np.ndarray:
    """Return the time of each item's last sentence, or -inf if it has none."""
    _, last_sentence = _count_item_orders(sentences.items, sentences.offsets, sentences.item_count)
    return np.asarray(np.append(sentences.times, -np.inf)[last_sentence])


def _compute_event_popularity(sales: np.ndarray) -> np.ndarray:
    return _compute_popularity(sales[:, LONG_TERM_SALES], sales[:, ALL_TIME_SALES])


def compute_popularity(sales: np.ndarray) -> np.ndarray:
    """Return the scores of `/popular`. Other events count only if none of these items was purchased."""
    if sales[:, PURCHASE_POPULARITY].any():
        return sales[:, PURCHASE_POPULARITY]
    return _compute_event_popularity(sales)


def sort_by_popularity(sales: np.ndarray) -> np.ndarray:
    """Return item indices in the order of a model's rows: by purchases, with ties broken by all events."""
    return np.lexsort((-_compute_event_popularity(sales), -sales[:, PURCHASE_POPULARITY]))


def build_sales_table(sales: np.ndarray, repurchase_rates: np.ndarray) -> np.ndarray:
    """Build the ranker's table `sales`: log sales relative to the mean, the repurchase rate and the log count."""
    weighted = sales[:, : SHORT_TERM_SALES + 1]
    log_ratios = np.log((weighted + 0.5) / (weighted.mean(axis=0) + 0.5))
    return np.column_stack([log_ratios, repurchase_rates, np.log1p(sales[:, ALL_TIME_SALES])]).astype(np.float32)
