"""Content features: the terms that a candidate shares with the cart, and items bought with the cart's terms.

A term is an attribute value or a title word. The tables are built in training, so catalogue updates do not affect them.
"""

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.kernels.simd import LANES, LINE_BYTES, get_address, load_lanes, make_zeros, prefetch, store_lanes
from item2vec.index.ranking.accumulator import CandidateAccumulator, create_accumulator
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import LOG_SCALE_FLOOR, Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.history import RECENT_SHARE, PurchaseHistory
from item2vec.index.ranking.query import MAX_CONTEXT_ITEMS, RankerQuery
from item2vec.index.ranking.signals.sales import LOG_COUNT

MAX_TERM_PARTNERS = 48  # stored per term
MAX_QUERY_TERMS = 12  # terms whose partners become candidates, per query
MAX_RECENT_PURCHASES = 16
RARITY_HALF_SALES = 40  # the sales count at which an item's rarity is 0.5
# Columns of `term_weights`. TERM_LIFT: the term's frequency among the partners of items that have it, over its base
# rate, minus 1. TERM_WEIGHT: log(1 + TERM_LIFT). TERM_RELIABILITY: the weight given to the term's partners.
TERM_LIFT, TERM_WEIGHT, TERM_RELIABILITY = range(3)

TABLES = {
    "item_terms": TableSpec("item_terms", np.int32, 2),  # most informative first, padded with -1
    "term_weights": TableSpec("term_weights", np.float32, 2),
    "term_offsets": TableSpec("term_offsets", np.int64),  # per term: the items bought unusually often with it
    "term_rows": TableSpec("term_rows", np.int32),
    "term_confidences": TableSpec("term_confidences", np.uint16),
}
ACCUMULATED_FEATURES = (
    Feature("term_confidence", "bought_with_similar", prior_weight=0.1, is_log_scaled=True, preselection_weight=1),
    Feature("rare_term_confidence", "bought_with_similar", prior_weight=0.4, is_log_scaled=True),
    Feature("strongest_term_confidence", "bought_with_similar", is_log_scaled=True),
)
FEATURES = (
    Feature("shared_lift", "content", is_log_scaled=True),
    Feature("shared_worth", "content"),
    Feature("history_worth", "taste", is_log_scaled=True),
    Feature("rare_lift", "content", is_log_scaled=True),
    Feature("likeness", "content", prior_weight=0.5),
    Feature("rare_likeness", "content", prior_weight=1),
    Feature("close_likeness", "content", is_log_scaled=True),
    Feature("nearest_likeness", "content"),
    Feature("last_likeness", "content"),
)
MEAN_CONFIDENCE, RARE_CONFIDENCE, MAX_CONFIDENCE = range(len(ACCUMULATED_FEATURES))
(
    SHARED_LIFT,
    SHARED_WEIGHT,
    HISTORY_WEIGHT,
    RARE_LIFT,
    MEAN_SIMILARITY,
    RARE_SIMILARITY,
    CLOSE_SIMILARITY,
    MAX_SIMILARITY,
    LAST_SIMILARITY,
) = range(len(FEATURES))
# A query's term accumulator has a column for each feature up to RARE_LIFT. From FIRST_ITEM_COLUMN on, it has one for
# each cart item: the term's fraction of that item's total term weight.
FIRST_ITEM_COLUMN = LANES
MIN_TERM_SLOTS = 2048  # of that accumulator; a sparse hash table needs fewer probes


@inline
def _compute_rarity(tables: RankerTables, query: RankerQuery, item: int) -> np.float32:
    """Return 1 for an item without usable sales, decreasing towards 0 as its sales grow."""
    for other in query.cart:
        if other == item:
            return np.float32(RARITY_HALF_SALES / (RARITY_HALF_SALES + np.expm1(tables.sales[item, LOG_COUNT])))
    return np.float32(1)


@inline
def _sum_term_weights(tables: RankerTables, item: int, term_count: int, column: int) -> np.float32:
    """Sum a column of `term_weights` over the first `term_count` terms of `item`."""
    total = np.float32(0)
    for position in range(term_count):
        if tables.item_terms[item, position] >= 0:
            total += tables.term_weights[tables.item_terms[item, position], column]
    return total


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    item_terms, offsets, rows, confidences = (
        tables.item_terms,
        tables.term_offsets,
        tables.term_rows,
        tables.term_confidences,
    )
    items, item_weights = query.content_rows[-MAX_QUERY_TERMS:], query.content_weights[-MAX_QUERY_TERMS:]
    terms_per_item = min(MAX_QUERY_TERMS // max(len(items), 1), item_terms.shape[1])
    for item in items:
        for term in item_terms[item, :terms_per_item]:
            if term >= 0:
                prefetch((get_address(rows) + 4 * offsets[term], get_address(confidences) + 2 * offsets[term]), 0)
    for position, item in enumerate(items):
        total_reliability, rarity = (
            _sum_term_weights(tables, item, terms_per_item, TERM_RELIABILITY),
            _compute_rarity(tables, query, item),
        )
        for term in item_terms[item, :terms_per_item]:
            if term < 0:
                break
            weight = item_weights[position] * tables.term_weights[term, TERM_RELIABILITY] / total_reliability
            for index in range(offsets[term], offsets[term + 1]):
                entry, confidence = (
                    accumulator.get_or_insert(rows[np.uint64(index)]),
                    from_bfloat16(confidences[np.uint64(index)]),
                )
                accumulator.values[entry, first_column + MEAN_CONFIDENCE] += weight * confidence
                accumulator.values[entry, first_column + RARE_CONFIDENCE] += weight * rarity * confidence
                accumulator.values[entry, first_column + MAX_CONFIDENCE] = max(
                    accumulator.values[entry, first_column + MAX_CONFIDENCE], confidence
                )


@inline
def _add_cart_terms(
    tables: RankerTables,
    query: RankerQuery,
    items: np.ndarray,
    item_weights: np.ndarray,
    rare_weights: np.ndarray,
    terms: CandidateAccumulator,
) -> None:
    item_terms, weights = tables.item_terms, tables.term_weights
    for position, item in enumerate(items):
        rare_weights[position] = item_weights[position] * _compute_rarity(tables, query, item)
        total = 1 + _sum_term_weights(tables, item, item_terms.shape[1], TERM_WEIGHT)
        for term in item_terms[item]:
            if term >= 0:
                entry = terms.get_or_insert(term)
                terms.values[entry, SHARED_LIFT] += item_weights[position] * weights[term, TERM_LIFT] * LOG_SCALE_FLOOR
                terms.values[entry, RARE_LIFT] += rare_weights[position] * weights[term, TERM_LIFT] * LOG_SCALE_FLOOR
                terms.values[entry, SHARED_WEIGHT] += item_weights[position] * weights[term, TERM_WEIGHT]
                terms.values[entry, FIRST_ITEM_COLUMN + position] = weights[term, TERM_WEIGHT] / total


@inline
def _add_history_terms(tables: RankerTables, history: PurchaseHistory, terms: CandidateAccumulator) -> None:
    item_terms, weights = tables.item_terms, tables.term_weights
    for index, item in enumerate(history.rows[:MAX_RECENT_PURCHASES]):
        if item < len(item_terms):
            item_weight = np.float32(0.02) * from_bfloat16(history.values[index, RECENT_SHARE])
            for term in item_terms[item]:
                if term >= 0:
                    terms.values[terms.get_or_insert(term), HISTORY_WEIGHT] += item_weight * weights[term, TERM_WEIGHT]


@inline
def _sum_shared_terms(terms: CandidateAccumulator, item_terms: np.ndarray, row: int, sums: np.ndarray) -> bool:
    """Sum the accumulator's values for the terms of `row` into `sums`. Return whether any term was present."""
    feature_sums, item_sums, has_shared_term = make_zeros(0), make_zeros(0), False
    for position in range(item_terms.shape[1]):
        if item_terms[row, position] < 0:
            break
        entry = terms.find_key(item_terms[row, position])
        if entry >= 0:
            address = get_address(terms.values) + entry * terms.values.strides[0]
            feature_sums, item_sums, has_shared_term = (
                feature_sums + load_lanes(address, 0),
                item_sums + load_lanes(address, LINE_BYTES),
                True,
            )
    store_lanes(get_address(sums), 0, feature_sums)
    store_lanes(get_address(sums), LINE_BYTES, item_sums)
    return has_shared_term


@inline
def _compute_similarities(
    item_terms: np.ndarray,
    terms: CandidateAccumulator,
    item_weights: np.ndarray,
    rare_weights: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    features: np.ndarray,
) -> None:
    for n, row in enumerate(rows):
        if not _sum_shared_terms(terms, item_terms, row, sums):
            continue
        for column in range(RARE_LIFT + 1):
            features[column, n] = sums[column]
        similarity = mean = rare = close = maximum = np.float32(0)
        for position in range(len(item_weights)):
            similarity = sums[FIRST_ITEM_COLUMN + position]
            mean += item_weights[position] * similarity
            rare += rare_weights[position] * similarity
            close += item_weights[position] * similarity**4
            maximum = max(maximum, similarity)
        features[MEAN_SIMILARITY, n], features[RARE_SIMILARITY, n] = mean, rare
        features[CLOSE_SIMILARITY, n] = 0.1 * close
        features[MAX_SIMILARITY, n], features[LAST_SIMILARITY, n] = maximum, similarity


@subroutine
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    item_terms, items, item_weights = (
        tables.item_terms,
        query.content_rows[-MAX_CONTEXT_ITEMS:],
        query.content_weights[-MAX_CONTEXT_ITEMS:],
    )
    for row in candidates.rows:
        prefetch(get_address(item_terms), row * item_terms.strides[0])
    capacity = item_terms.shape[1] * (len(items) + min(len(query.history.rows), MAX_RECENT_PURCHASES))
    terms, rare_weights = (
        create_accumulator(capacity, FIRST_ITEM_COLUMN + MAX_CONTEXT_ITEMS, MIN_TERM_SLOTS),
        np.empty(len(items), np.float32),
    )
    _add_cart_terms(tables, query, items, item_weights, rare_weights, terms)
    _add_history_terms(tables, query.history, terms)
    _compute_similarities(
        item_terms,
        terms,
        item_weights,
        rare_weights,
        candidates.rows,
        np.empty(FIRST_ITEM_COLUMN + MAX_CONTEXT_ITEMS, np.float32),
        features,
    )


SIGNAL = Signal(
    TABLES,
    ACCUMULATED_FEATURES,
    gather_candidates=gather_candidates,
    capacity=MAX_QUERY_TERMS * MAX_TERM_PARTNERS,
    features=FEATURES,
    compute_features=compute_features,
)
