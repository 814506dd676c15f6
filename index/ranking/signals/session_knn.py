"""Session kNN (Garg et al. 2019): the items of the stored orders that are most similar to the cart."""

import numpy as np

from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.kernels.simd import LINE_BYTES, get_address, prefetch
from item2vec.index.kernels.top_k import select_top_k
from item2vec.index.ranking.accumulator import CandidateAccumulator, create_accumulator
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.query import MAX_CONTEXT_ITEMS, RankerQuery, compute_position_weight
from item2vec.index.ranking.signals.sales import LOG_COUNT

NEIGHBOUR_COUNT = 64
MAX_SENTENCE_LENGTH = 100  # items stored per sentence

TABLES = {
    "posting_offsets": TableSpec("posting_offsets", np.int64),  # per item: the latest sentences with it
    "postings": TableSpec("postings", np.int32),
    "sentence_offsets": TableSpec("sentence_offsets", np.int64),
    "sentence_rows": TableSpec("sentence_rows", np.int32),
    "sentence_ages": TableSpec("sentence_ages", np.float32),
}
ACCUMULATED_FEATURES = (
    Feature("near_orders", "similar_orders", prior_weight=0.1, is_log_scaled=True, preselection_weight=0.3),
    Feature("recent_near_orders", "similar_orders", is_log_scaled=True),
)
KNN_SCORE, RECENT_KNN_SCORE = range(len(ACCUMULATED_FEATURES))


@inline
def _add_overlaps(
    tables: RankerTables, cart: np.ndarray, sentences: CandidateAccumulator, overlaps: np.ndarray
) -> None:
    """Insert each sentence that shares items with `cart`, and add the weights of those items to `overlaps`."""
    offsets, postings = tables.posting_offsets, tables.postings
    for position in range(max(0, len(cart) - MAX_CONTEXT_ITEMS), len(cart)):
        item = cart[position]
        weight = compute_position_weight(tables.ordered, position, len(cart))
        weight *= np.exp(np.float32(-0.2) * tables.sales[item, LOG_COUNT])  # rare items weigh more
        for later_position in range(position + 1, len(cart)):
            if cart[later_position] == item:
                weight = np.float32(0)
        for index in range(offsets[item], offsets[item + 1]):
            sentence = postings[np.uint64(index)]
            prefetch(get_address(tables.sentence_offsets), 8 * sentence)
            overlaps[sentences.insert_key(sentence)] += weight


@inline
def _convert_to_similarities(offsets: np.ndarray, sentences: np.ndarray, overlaps: np.ndarray) -> None:
    """Convert `overlaps` to similarities in place, favouring short and recent sentences."""
    recency_slope = np.float32(2 / len(offsets))
    for n in range(len(overlaps)):
        sentence = np.uint32(sentences[n])
        sqrt_length = np.sqrt(np.float32(offsets[sentence + np.uint32(1)] - offsets[sentence]))
        overlaps[n] = (
            overlaps[n] ** 3
            * (np.float32(1) + recency_slope * np.float32(sentence))
            / (sqrt_length * np.sqrt(sqrt_length))
        )


@inline
def _add_neighbour_items(
    tables: RankerTables,
    sentences: np.ndarray,
    similarities: np.ndarray,
    neighbours: np.ndarray,
    accumulator: CandidateAccumulator,
    first_column: int,
) -> None:
    offsets, sentence_rows, ages, total = (
        tables.sentence_offsets,
        tables.sentence_rows,
        tables.sentence_ages,
        np.float32(0),
    )
    for n in neighbours:
        total += similarities[n]
        prefetch((get_address(sentence_rows), get_address(sentence_rows) + LINE_BYTES // 2), 4 * offsets[sentences[n]])
        prefetch(get_address(ages), 4 * sentences[n])
    for n in neighbours:
        start, end = offsets[sentences[n]], offsets[sentences[n] + 1]
        weight = similarities[n] / total / np.sqrt(np.float32(end - start))
        recent_weight = weight * np.exp(np.float32(-5) * ages[sentences[n]])
        for index in range(start, end):
            entry = accumulator.get_or_insert(sentence_rows[np.uint64(index)])
            accumulator.values[entry, np.uint64(first_column + KNN_SCORE)] += weight
            accumulator.values[entry, np.uint64(first_column + RECENT_KNN_SCORE)] += recent_weight


@inline
def prefetch_tables(tables: RankerTables, query: RankerQuery) -> None:
    for item in query.cart[-MAX_CONTEXT_ITEMS:]:
        prefetch(get_address(tables.postings), 4 * tables.posting_offsets[item])
        prefetch(get_address(tables.sales), item * tables.sales.strides[0])


@subroutine
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    offsets, capacity = tables.posting_offsets, 0
    for item in query.cart[-MAX_CONTEXT_ITEMS:]:
        capacity += offsets[item + 1] - offsets[item]
    sentences, overlaps = create_accumulator(capacity, 0, 3 * capacity), np.zeros(capacity, np.float32)
    _add_overlaps(tables, query.cart, sentences, overlaps)
    similarities = overlaps[: sentences.key_count[0]]
    _convert_to_similarities(tables.sentence_offsets, sentences.keys, similarities)
    _add_neighbour_items(
        tables, sentences.keys, similarities, select_top_k(similarities, NEIGHBOUR_COUNT), accumulator, first_column
    )


SIGNAL = Signal(
    TABLES, ACCUMULATED_FEATURES, prefetch_tables, gather_candidates, capacity=NEIGHBOUR_COUNT * MAX_SENTENCE_LENGTH
)
