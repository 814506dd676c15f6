"""Each customer's purchase history, and each item's repurchase rate and interval."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.bfloat16 import to_bfloat16
from item2vec.index.kernels.jit import kernel, subroutine
from item2vec.index.kernels.top_k import select_top_k
from item2vec.index.ranking.history import (
    DEFAULT_INTERVAL_YEARS,
    FIRST_PURCHASE_AGE,
    HISTORY_COLUMN_COUNT,
    LAST_PURCHASE_AGE,
    MAX_HISTORY_CANDIDATES,
    ORDER_DECAY,
    ORDER_SHARE,
    ORDERS_SINCE,
    RECENT_SHARE,
)
from item2vec.trainer.core.sentences import Sentences, build_inverted_index

PURCHASES, REPEATS, YEARS_BETWEEN = range(3)  # columns of `CustomerHistories.repurchase_sums`


class CustomerHistories(NamedTuple):
    """All histories in CSR form: customer c has `rows` and `values` in [offsets[c], offsets[c + 1])."""

    offsets: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    order_counts: np.ndarray
    repurchase_sums: np.ndarray  # float64 (items, 3), summed over all customers

    @classmethod
    def concatenate(cls, parts: "list[CustomerHistories]") -> "CustomerHistories":
        """Concatenate the customers of `parts`, and sum their `repurchase_sums`."""
        offsets, rows, values, order_counts, repurchase_sums = zip(*parts, strict=True)
        merged_offsets = np.cumsum(np.concatenate([[0], *map(np.diff, offsets)]))
        return cls(
            merged_offsets,
            np.concatenate(rows),
            np.concatenate(values),
            np.concatenate(order_counts),
            np.sum(repurchase_sums, axis=0),
        )

    def compute_repurchase_rates(self) -> np.ndarray:
        """Return the smoothed fraction of each item's purchases that were repeats."""
        return np.asarray((self.repurchase_sums[:, REPEATS] + 1) / (self.repurchase_sums[:, PURCHASES] + 5))

    def to_tables(self) -> dict[str, np.ndarray]:
        years, repeats = self.repurchase_sums[:, YEARS_BETWEEN], self.repurchase_sums[:, REPEATS]
        mean_interval = (years.sum() + DEFAULT_INTERVAL_YEARS) / (repeats.sum() + 1)
        return {
            "history_offsets": self.offsets,
            "history_rows": self.rows,
            "history_values": self.values,
            "history_orders": self.order_counts,
            "intervals": ((years + 2 * mean_interval) / (repeats + 2)).astype(np.float32),
        }


class _HistoryAccumulator(NamedTuple):
    """Scratch arrays for one customer. `sums` is reset to zero before the next customer."""

    sums: np.ndarray  # float32 (items, HISTORY_COLUMN_COUNT)
    items: np.ndarray  # int32: the items with non-zero sums, most recently bought first
    last_sentence: np.ndarray  # int64 (items,): the last sentence in which each item was counted


@subroutine
def _accumulate_orders(
    items: np.ndarray,
    offsets: np.ndarray,
    ages: np.ndarray,
    sentence_indices: np.ndarray,
    accumulator: _HistoryAccumulator,
    repurchase_sums: np.ndarray,
) -> int:
    """Accumulate one customer's orders, `sentence_indices` (oldest first), and return the number of distinct items.

    `items` and `offsets` are the arrays of a `Sentences`, and `ages` is float32 (sentences,), in years.
    """
    sums, item_count, weight, total_weight = accumulator.sums, 0, 1.0, 0.5
    for orders_since in range(len(sentence_indices)):
        sentence = sentence_indices[len(sentence_indices) - 1 - orders_since]
        for position in range(offsets[sentence + 1] - 1, offsets[sentence] - 1, -1):
            item = items[position]
            if accumulator.last_sentence[item] == sentence:
                continue
            if sums[item, ORDER_SHARE] == 0:
                accumulator.items[item_count] = item
                sums[item, ORDERS_SINCE], sums[item, LAST_PURCHASE_AGE] = orders_since, ages[sentence]
                item_count += 1
            else:
                repurchase_sums[item, REPEATS] += 1
                repurchase_sums[item, YEARS_BETWEEN] += ages[sentence] - sums[item, FIRST_PURCHASE_AGE]
            repurchase_sums[item, PURCHASES] += 1
            accumulator.last_sentence[item], sums[item, FIRST_PURCHASE_AGE] = sentence, ages[sentence]
            sums[item, ORDER_SHARE] += 1 / (len(sentence_indices) + 1)
            sums[item, RECENT_SHARE] += weight
        total_weight += weight
        weight = max(weight * ORDER_DECAY, 1e-6)
    for item in accumulator.items[:item_count]:
        sums[item, RECENT_SHARE] /= total_weight
    return item_count


@subroutine
def _flush_history(accumulator: _HistoryAccumulator, rows: np.ndarray, values: np.ndarray) -> None:
    """Move `accumulator` into one customer's int32 `rows` and bfloat16 `values`, with the top-scoring items first."""
    scores, is_top = np.empty(len(rows), np.float32), np.zeros(len(rows), np.bool_)
    for n, item in enumerate(accumulator.items[: len(rows)]):
        scores[n] = accumulator.sums[item, RECENT_SHARE] + accumulator.sums[item, ORDER_SHARE]
    for n in select_top_k(scores, MAX_HISTORY_CANDIDATES):
        is_top[n] = True
    position = 0
    for top_pass in (True, False):
        for n, item in enumerate(accumulator.items[: len(rows)]):
            if is_top[n] == top_pass:
                rows[position] = item
                for column in range(HISTORY_COLUMN_COUNT):
                    values[position, column] = to_bfloat16(accumulator.sums[item, column])
                    accumulator.sums[item, column] = 0
                position += 1


@kernel
def _fill_histories(
    items: np.ndarray,
    offsets: np.ndarray,
    ages: np.ndarray,
    sentence_indices: np.ndarray,
    starts: np.ndarray,
    out: CustomerHistories,
) -> None:
    """Fill `out`. Customer c has the sentences `sentence_indices[starts[c]:starts[c + 1]]`."""
    item_count = len(out.repurchase_sums)
    accumulator = _HistoryAccumulator(
        np.zeros((item_count, HISTORY_COLUMN_COUNT), np.float32),
        np.empty(item_count, np.int32),
        np.full(item_count, -1, np.int64),
    )
    for user in range(len(out.order_counts)):
        first = out.offsets[user]
        last = first + _accumulate_orders(
            items, offsets, ages, sentence_indices[starts[user] : starts[user + 1]], accumulator, out.repurchase_sums
        )
        _flush_history(accumulator, out.rows[first:last], out.values[first:last])
        out.offsets[user + 1] = last


def _split_into_single_items(sentences: Sentences) -> Sentences:
    """Split `sentences` so that each event is a separate sentence."""
    users, times = np.repeat(sentences.users, sentences.lengths), np.repeat(sentences.times, sentences.lengths)
    return replace(sentences, offsets=np.arange(len(users) + 1), users=users, times=times)


def build_customer_histories(
    sentences: Sentences, ages: np.ndarray, user_count: int, by_customer: bool
) -> CustomerHistories:
    """Build the histories of the customers with indices below `user_count`."""
    if by_customer and sentences.is_ordered:
        sentences, ages = _split_into_single_items(sentences), np.repeat(ages, sentences.lengths)
    sentence_indices, starts = build_inverted_index(sentences.users + 1, np.array([0, len(sentences)]), user_count + 1)
    starts = starts[1:]  # skips the guests, who come first
    capacity = int(sentences.lengths[sentences.users >= 0].sum())  # untouched pages use no memory
    out = CustomerHistories(
        np.zeros(user_count + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty((capacity, HISTORY_COLUMN_COUNT), np.uint16),
        np.diff(starts).astype(np.int32),
        np.zeros((sentences.item_count, 3)),
    )
    _fill_histories(sentences.items, sentences.offsets, ages, sentence_indices, starts, out)
    return out._replace(rows=out.rows[: out.offsets[-1]], values=out.values[: out.offsets[-1]])
