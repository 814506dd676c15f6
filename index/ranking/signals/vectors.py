"""Embedding features: the logits and cosines of each candidate with the cart and with the history."""

from typing import Any

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.kernels.simd import (
    LANE_TILE,
    LANES,
    LINE_BYTES,
    accumulate_lanes,
    add_offset,
    compute_lane_dots,
    get_address,
    load_address_tile,
    load_lanes,
    make_zeros,
    prefetch,
    select_greater,
    store_lanes,
)
from item2vec.index.ranking.accumulator import CandidateAccumulator
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.history import MAX_HISTORY_CANDIDATES, RECENT_SHARE
from item2vec.index.ranking.query import MAX_CONTEXT_ITEMS, RankerQuery

CANDIDATE_COUNT, MAX_SEED_ITEMS = 16, 4  # neighbours in total, of at most this many cart items
MIN_HISTORY_WEIGHT = 1e-4  # a fraction of the history's total weight

TABLES = {
    "centre_vectors": TableSpec("centre", np.float32, 2),
    "context_vectors": TableSpec("context", np.float32, 2),  # `centre` if the loss has no item contexts
    "unit_vectors": TableSpec("unit", np.float32, 2),
    "neighbour_rows": TableSpec("similar_rows", np.int32, 2),
}
FEATURES = (
    Feature("predicted", "vectors", prior_weight=0.1),
    Feature("predicts", "vectors"),
    Feature("cosine", "vectors", prior_weight=0.2),
    Feature("nearest_cosine", "vectors"),
    Feature("last_cosine", "vectors"),
    Feature("history_predicted", "taste", prior_weight=0.1),
    Feature("history_cosine", "taste"),
)
FORWARD_LOGIT, REVERSE_LOGIT, COSINE, MAX_COSINE, LAST_COSINE, HISTORY_LOGIT, HISTORY_COSINE = range(len(FEATURES))
CENTRE, CONTEXT, UNIT, HISTORY_CENTRE, HISTORY_UNIT = range(5)  # rows of the matrix of mean vectors


@inline
def prefetch_tables(tables: RankerTables, query: RankerQuery) -> None:
    row_bytes = tables.unit_vectors.strides[0]
    for item in query.cart[-MAX_CONTEXT_ITEMS:]:
        prefetch(get_address(tables.neighbour_rows), item * tables.neighbour_rows.strides[0])
        for offset in range(item * row_bytes, (item + 1) * row_bytes, LINE_BYTES):
            prefetch(
                (
                    get_address(tables.centre_vectors),
                    get_address(tables.context_vectors),
                    get_address(tables.unit_vectors),
                ),
                offset,
            )


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    seed_rows = query.cart[max(0, len(query.cart) - MAX_SEED_ITEMS) :]
    for item in seed_rows:
        for neighbour in tables.neighbour_rows[item, : CANDIDATE_COUNT // len(seed_rows)]:
            if neighbour >= 0:
                accumulator.add_candidate(neighbour, 1)


@inline
def _add_weighted_row(sums: np.ndarray, target_row: int, matrix: np.ndarray, row: int, weight: float) -> None:
    row_bytes = matrix.strides[0]
    for offset in range(0, row_bytes, LINE_BYTES):
        accumulate_lanes(
            get_address(sums) + target_row * row_bytes,
            offset,
            load_lanes(get_address(matrix) + row * row_bytes, offset) * weight,
        )


@inline
def _prefetch_candidates(tables: RankerTables, offsets: np.ndarray, first: int, include_centre: bool) -> None:
    row_bytes = tables.unit_vectors.strides[0]
    for n in range(first, min(first + LANES, len(offsets))):
        for offset in range(offsets[n], offsets[n] + row_bytes, LINE_BYTES):
            prefetch((get_address(tables.context_vectors), get_address(tables.unit_vectors)), offset)
            if include_centre:
                prefetch(get_address(tables.centre_vectors), offset)


@inline
def _compute_mean_vectors(tables: RankerTables, query: RankerQuery, means: np.ndarray) -> None:
    centre, context, unit, history = tables.centre_vectors, tables.context_vectors, tables.unit_vectors, query.history
    for position, item in enumerate(query.cart):
        _add_weighted_row(means, CENTRE, centre, item, query.weights[position])
        _add_weighted_row(means, CONTEXT, context, item, query.weights[position])
        _add_weighted_row(means, UNIT, unit, item, query.weights[position])
    history_rows, total = history.rows[:MAX_HISTORY_CANDIDATES], 1e-9
    for index in range(len(history_rows)):
        total += from_bfloat16(history.values[index, RECENT_SHARE])
    for index, row in enumerate(history_rows):
        weight = from_bfloat16(history.values[index, RECENT_SHARE]) / total
        if row < len(unit) and weight > MIN_HISTORY_WEIGHT:
            _add_weighted_row(means, HISTORY_CENTRE, centre, row, weight)
            _add_weighted_row(means, HISTORY_UNIT, unit, row, weight)


@subroutine
def _compute_dots(vector: int, matrix: int, offsets: np.ndarray, first: int, row_bytes: int) -> Any:
    """Return lanes with the dot products of one vector and LANES matrix rows.

    `vector` and `matrix` are addresses, and `offsets[first:]` are the byte offsets of the rows, as int64.
    """
    return compute_lane_dots(add_offset(matrix, load_address_tile(LANE_TILE, offsets, first)), vector, row_bytes)


@inline
def _compute_similarities(
    tables: RankerTables, query: RankerQuery, means: np.ndarray, offsets: np.ndarray, features: np.ndarray
) -> None:
    centre, context, unit = (
        get_address(tables.centre_vectors),
        get_address(tables.context_vectors),
        get_address(tables.unit_vectors),
    )
    row_bytes, mean, cart, stride = means.strides[0], get_address(means), query.cart, features.strides[0]
    for first in range(0, len(offsets), LANES):
        _prefetch_candidates(tables, offsets, first + LANES, len(cart) > 0)
        out = get_address(features) + 4 * first
        if len(cart):
            store_lanes(
                out,
                FORWARD_LOGIT * stride,
                _compute_dots(mean + CENTRE * row_bytes, context, offsets, first, row_bytes),
            )
            store_lanes(
                out,
                REVERSE_LOGIT * stride,
                _compute_dots(mean + CONTEXT * row_bytes, centre, offsets, first, row_bytes),
            )
            store_lanes(out, COSINE * stride, _compute_dots(mean + UNIT * row_bytes, unit, offsets, first, row_bytes))
            max_cosines = cosines = make_zeros(0) - 1.0
            for position in range(max(0, len(cart) - MAX_CONTEXT_ITEMS), len(cart)):
                cosines = _compute_dots(unit + cart[position] * row_bytes, unit, offsets, first, row_bytes)
                max_cosines = select_greater(cosines, max_cosines, cosines, max_cosines)
            store_lanes(out, MAX_COSINE * stride, max_cosines)
            store_lanes(out, LAST_COSINE * stride, cosines)
        if len(query.history.rows):
            store_lanes(
                out,
                HISTORY_LOGIT * stride,
                _compute_dots(mean + HISTORY_CENTRE * row_bytes, context, offsets, first, row_bytes),
            )
            store_lanes(
                out,
                HISTORY_COSINE * stride,
                _compute_dots(mean + HISTORY_UNIT * row_bytes, unit, offsets, first, row_bytes),
            )


@subroutine
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    offsets = np.zeros(features.shape[1], np.int64)
    for n, row in enumerate(candidates.rows):
        offsets[n] = row * tables.unit_vectors.strides[0]
    _prefetch_candidates(tables, offsets, 0, len(query.cart) > 0)
    means = np.zeros((HISTORY_UNIT + 1, tables.unit_vectors.shape[1]), np.float32)
    _compute_mean_vectors(tables, query, means)
    _compute_similarities(tables, query, means, offsets, features)
    for feature in range(HISTORY_COSINE + 1):
        for n in range(len(candidates.rows), len(offsets)):
            features[feature, n] = 0


SIGNAL = Signal(
    TABLES,
    prefetch_tables=prefetch_tables,
    gather_candidates=gather_candidates,
    capacity=CANDIDATE_COUNT,
    features=FEATURES,
    compute_features=compute_features,
)
