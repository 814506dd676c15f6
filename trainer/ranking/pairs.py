"""Item co-occurrence counts. An item's partners are the items bought with it. Counts are additive over shards."""

import threading
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16, to_bfloat16
from item2vec.index.kernels.jit import kernel, subroutine
from item2vec.index.kernels.simd import get_address, prefetch
from item2vec.index.kernels.threads import map_blocks
from item2vec.index.kernels.top_k import select_top_k
from item2vec.index.ranking.signals.pairs import (
    CONFIDENCE,
    CONFIDENCE_SHRINKAGE,
    COSINE,
    COSINE_SHRINKAGE,
    FORWARD_CONFIDENCE,
    MAX_PARTNERS,
    RECENT_CONFIDENCE,
    RECENT_SHRINKAGE,
)
from item2vec.index.ranking.signals.sales import ALL_TIME_SALES, LONG_TERM_SALES
from item2vec.trainer.core.sentences import Sentences, build_inverted_index
from item2vec.trainer.ranking.sales import HALF_LIVES_YEARS, ORDER_COUNT, compute_time_decay

SET_WINDOW, SEQUENCE_WINDOW = 2000, 10  # the maximum distance between the positions of a pair
MAX_PAIRS_PER_BLOCK = 4_000_000  # over all shards, at 24 bytes each
VALUE_COLUMN_COUNT = 4
# Extra columns of a thread's `sums`: the number of sentences with both items, and the last such sentence.
SHARED_COUNT, LAST_SENTENCE = VALUE_COLUMN_COUNT, VALUE_COLUMN_COUNT + 1


class PairTable(NamedTuple):
    """Each item's partners in CSR form. `values` has the columns of the table `pair_values`, before normalisation.

    `values` is bfloat16 in a table of top partners, and float32 in a shard's sums that have yet to be merged.
    """

    offsets: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    order_counts: np.ndarray  # int32: the number of sentences in which both items were purchased


@subroutine
def _flush_top_partners(sums: np.ndarray, touched: np.ndarray, pairs: PairTable, item: int) -> None:
    """Move the sums of the top `MAX_PARTNERS` of `touched` to the slots of `item` in `pairs`, and zero their `sums`."""
    scores = np.empty(len(touched), np.float32)
    for n in range(len(touched)):
        scores[n] = sums[touched[n], CONFIDENCE] + 3 * sums[touched[n], RECENT_CONFIDENCE]
    for n, index in enumerate(select_top_k(scores, MAX_PARTNERS)):
        pairs.rows[pairs.offsets[item] + n] = touched[index]
        pairs.order_counts[pairs.offsets[item] + n] = sums[touched[index], SHARED_COUNT]
        for column in range(VALUE_COLUMN_COUNT):
            pairs.values[pairs.offsets[item] + n, column] = to_bfloat16(sums[touched[index], column])
    for partner in touched:
        for column in range(LAST_SENTENCE + 1):
            sums[partner, column] = 0


@subroutine
def _count_partners(
    corpus: tuple[np.ndarray, ...], is_ordered: bool, item: int, sums: np.ndarray, touched: np.ndarray
) -> int:
    """Add the pairs of `item` to `sums`, list its partners in `touched`, and return their number.

    `sums` is float32 (items, LAST_SENTENCE + 1), `touched` is int32 (items,), and `corpus` is `PairCounter._corpus`.
    """
    items, offsets, weights, purchase_mask, decay_weights, sentence_indices, positions, starts = corpus
    window, partner_count = SEQUENCE_WINDOW if is_ordered else SET_WINDOW, 0
    previous_sentence, sentence_counter = -1, np.float32(0)
    for n in range(starts[item], starts[item + 1]):
        prefetch_position = positions[min(n + 16, len(positions) - 1)]
        prefetch_sentence = sentence_indices[positions[min(n + 8, len(positions) - 1)]]
        prefetch((get_address(sentence_indices), get_address(items)), 4 * prefetch_position)
        prefetch((get_address(offsets) + 4 * prefetch_sentence, get_address(decay_weights)), 4 * prefetch_sentence)
        centre = np.int64(positions[n])
        sentence = sentence_indices[centre]
        if sentence != previous_sentence:
            previous_sentence, sentence_counter = sentence, sentence_counter + np.float32(1)
        low, high = max(offsets[sentence], centre - window), min(offsets[sentence + 1], centre + window + 1)
        basket_weight = np.float32(1 / max(high - low - 1, 1))
        for position in range(low, high):
            if position == centre:
                continue
            partner = np.uint32(items[position])
            if sums[partner, COSINE] == 0:
                touched[partner_count] = partner
                partner_count += 1
            weight = np.float32(1 / abs(position - centre)) if is_ordered else basket_weight
            if len(weights):
                weight *= weights[position]
            sums[partner, CONFIDENCE] += weight
            sums[partner, RECENT_CONFIDENCE] += weight * decay_weights[sentence]
            sums[partner, COSINE] += 1
            both_purchased = not len(purchase_mask) or (purchase_mask[centre] and purchase_mask[position])
            if both_purchased and (not is_ordered or sums[partner, LAST_SENTENCE] != sentence_counter):
                sums[partner, SHARED_COUNT] += 1
                sums[partner, LAST_SENTENCE] = sentence_counter
            if is_ordered and position > centre:
                sums[partner, FORWARD_CONFIDENCE] += weight / (position - centre)
    return partner_count


@kernel
def _count_top_pairs(
    corpus: tuple[np.ndarray, ...], is_ordered: bool, first: int, last: int, sums: np.ndarray, pairs: PairTable
) -> None:
    """Write the top partners of the items in [first, last) to `pairs`, as bfloat16."""
    touched = np.empty(len(sums), np.int32)
    for item in range(first, last):
        partner_count = _count_partners(corpus, is_ordered, item, sums, touched)
        _flush_top_partners(sums, touched[:partner_count], pairs, item)


@kernel
def _count_all_pairs(
    corpus: tuple[np.ndarray, ...],
    is_ordered: bool,
    first_item: int,
    first: int,
    last: int,
    sums: np.ndarray,
    pairs: PairTable,
) -> None:
    """Write all partners to the rows [first, last) of `pairs`, as float32. Row r is the item `first_item + r`."""
    touched = np.empty(len(sums), np.int32)
    for row in range(first, last):
        for n in range(_count_partners(corpus, is_ordered, first_item + row, sums, touched)):
            position, partner = pairs.offsets[row] + n, touched[n]
            pairs.rows[position], pairs.order_counts[position] = partner, sums[partner, SHARED_COUNT]
            for column in range(VALUE_COLUMN_COUNT):
                pairs.values[position, column] = sums[partner, column]
            for column in range(LAST_SENTENCE + 1):
                sums[partner, column] = 0


@kernel
def _compact_pairs(pairs: PairTable) -> int:
    """Remove the unused slots, whose row is -1, in place. Return the number of pairs."""
    pair_count = 0
    for item in range(len(pairs.offsets) - 1):
        start, pairs.offsets[item] = pairs.offsets[item], pair_count
        for position in range(start, pairs.offsets[item + 1]):
            pairs.rows[pair_count], pairs.order_counts[pair_count] = pairs.rows[position], pairs.order_counts[position]
            for column in range(VALUE_COLUMN_COUNT):
                pairs.values[pair_count, column] = pairs.values[position, column]
            pair_count += pairs.rows[position] >= 0  # the next copy overwrites an unused slot
    pairs.offsets[-1] = pair_count
    return pair_count


def _run_item_blocks(
    process_block: Callable[[int, int, np.ndarray, PairTable], None],
    capacities: np.ndarray,
    dtype: type,
    item_count: int,
    thread_count: int,
) -> PairTable:
    """Build a `PairTable` by calling `process_block(first, last, sums, pairs)` on blocks of rows in parallel.

    Row r has slots for `capacities[r]` partners, with values of `dtype`. `sums` is a zeroed thread-local scratch array
    with `item_count` rows.
    """
    offsets = np.concatenate([[0], np.cumsum(capacities, dtype=np.int64)])
    pairs = PairTable(
        offsets,
        np.full(offsets[-1], -1, np.int32),
        np.empty((offsets[-1], VALUE_COLUMN_COUNT), dtype),
        np.empty(offsets[-1], np.int32),
    )
    thread_state = threading.local()

    def run_block(first: int, last: int) -> None:
        if not hasattr(thread_state, "sums"):
            thread_state.sums = np.zeros((item_count, LAST_SENTENCE + 1), np.float32)
        process_block(first, last, thread_state.sums, pairs)

    map_blocks(
        run_block, len(capacities), max(min(64, 1 + len(capacities) // 64), len(capacities) // 2000), thread_count
    )
    pair_count = _compact_pairs(pairs)
    return PairTable(offsets, pairs.rows[:pair_count], pairs.values[:pair_count], pairs.order_counts[:pair_count])


class PairCounter:
    """Counts association rules: a basket adds 1 / (size - 1) to each of its pairs, and a sequence 1 / distance."""

    def __init__(self, sentences: Sentences, ages: np.ndarray, thread_count: int) -> None:
        sentence_indices = np.repeat(np.arange(len(sentences), dtype=np.int32), sentences.lengths)
        decay_weights = compute_time_decay(ages, HALF_LIVES_YEARS[LONG_TERM_SALES])
        inverted_index = build_inverted_index(sentences.items, sentences.offsets, sentences.item_count)
        self._corpus = (
            sentences.items,
            sentences.offsets,
            sentences.weights,
            sentences.purchase_mask,
            decay_weights,
            sentence_indices,
            *inverted_index,
        )
        self._is_ordered, self._item_count, self._thread_count = (
            sentences.is_ordered,
            sentences.item_count,
            thread_count,
        )
        self.max_partner_counts = np.minimum(sentences.count_items(sentences.lengths - 1), sentences.item_count).astype(
            np.int64
        )

    def count_top_pairs(self) -> PairTable:
        process_block = partial(_count_top_pairs, self._corpus, self._is_ordered)
        return _run_item_blocks(
            process_block,
            np.minimum(self.max_partner_counts, MAX_PARTNERS),
            np.uint16,
            self._item_count,
            self._thread_count,
        )

    def compute_sums(self, first: int, last: int) -> PairTable:
        """Return all partners of the items in [first, last), since one that is weak per shard may be strong overall."""
        process_block = partial(_count_all_pairs, self._corpus, self._is_ordered, first)
        return _run_item_blocks(
            process_block, self.max_partner_counts[first:last], np.float32, self._item_count, self._thread_count
        )


def partition_items(max_partner_counts: np.ndarray, max_pairs: int = MAX_PAIRS_PER_BLOCK) -> list[tuple[int, int]]:
    """Split the items into ranges that each have at most `max_pairs` pairs, not counting those of their first item."""
    block_indices = np.cumsum(max_partner_counts) // max_pairs
    return list(pairwise([0, *(np.flatnonzero(np.diff(block_indices)) + 1).tolist(), len(block_indices)]))


@kernel
def _accumulate_shards(
    shards: PairTable, rows_per_shard: int, first: int, last: int, sums: np.ndarray, pairs: PairTable
) -> None:
    """Sum the rows [first, last) over the concatenated `shards`, and write their top partners to `pairs`."""
    touched = np.empty(len(sums), np.int32)
    for item in range(first, last):
        partner_count = 0
        for row in range(item, len(shards.offsets) - 1, rows_per_shard):
            for position in range(shards.offsets[row], shards.offsets[row + 1]):
                partner = shards.rows[position]
                if sums[partner, COSINE] == 0:
                    touched[partner_count] = partner
                    partner_count += 1
                sums[partner, SHARED_COUNT] += shards.order_counts[position]
                for column in range(VALUE_COLUMN_COUNT):
                    sums[partner, column] += shards.values[position, column]
        _flush_top_partners(sums, touched[:partner_count], pairs, item)


def concatenate_pairs(parts: list[PairTable]) -> PairTable:
    """Concatenate the rows of `parts`."""
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
    _, rows, values, order_counts = zip(*parts, strict=True)
    return PairTable(offsets, np.concatenate(rows), np.concatenate(values), np.concatenate(order_counts))


def merge_shard_pairs(shards: list[PairTable], item_count: int, thread_count: int) -> PairTable:
    """Merge every shard's `PairCounter.compute_sums` for one range of items, and keep each item's top partners."""
    max_partner_counts = np.sum([np.diff(shard.offsets) for shard in shards], axis=0)
    process_block = partial(_accumulate_shards, concatenate_pairs(shards), len(max_partner_counts))
    return _run_item_blocks(
        process_block, np.minimum(max_partner_counts, MAX_PARTNERS), np.uint16, item_count, thread_count
    )


@kernel
def _normalize_pair_sums(pairs: PairTable, all_time_sales: np.ndarray, recent_sales: np.ndarray) -> None:
    """Convert the sums in `pairs` to confidences and cosines, in place. Both sales arrays are float64 (items,)."""
    denominators = np.empty(VALUE_COLUMN_COUNT)
    for item in range(len(pairs.offsets) - 1):
        denominators[CONFIDENCE] = denominators[FORWARD_CONFIDENCE] = all_time_sales[item] + CONFIDENCE_SHRINKAGE
        denominators[RECENT_CONFIDENCE] = recent_sales[item] + RECENT_SHRINKAGE
        for position in range(pairs.offsets[item], pairs.offsets[item + 1]):
            denominators[COSINE] = (
                np.sqrt(all_time_sales[item] * all_time_sales[pairs.rows[position]]) + COSINE_SHRINKAGE
            )
            for column in range(VALUE_COLUMN_COUNT):
                pairs.values[position, column] = to_bfloat16(
                    from_bfloat16(pairs.values[position, column]) / denominators[column]
                )


def build_pair_tables(pairs: PairTable, sales: np.ndarray) -> dict[str, np.ndarray]:
    """Return the tables of the signal `pairs` and the counts for its explanations. `pairs` is modified in place."""
    _normalize_pair_sums(pairs, sales[:, ALL_TIME_SALES].copy(), sales[:, LONG_TERM_SALES].copy())
    return {
        "pair_offsets": pairs.offsets,
        "pair_rows": pairs.rows,
        "pair_values": pairs.values,
        "pair_orders": pairs.order_counts,
        "orders": sales[:, ORDER_COUNT].astype(np.int32),
    }
