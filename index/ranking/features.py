"""Run every signal on a query to get its candidates and their features, in both fitting and serving.

The tables, the order of the features and their offsets are derived from `SIGNALS`.
"""

from collections import namedtuple
from typing import Any, cast

import numpy as np

from item2vec.index.kernels.jit import kernel, make_dispatcher, subroutine
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    compute_log,
    copy_aligned,
    get_address,
    load_lanes,
    prefetch,
    store_lanes,
)
from item2vec.index.ranking import history, query
from item2vec.index.ranking.accumulator import PRESELECTION_COLUMN, CandidateAccumulator, create_accumulator
from item2vec.index.ranking.candidates import SHORTLIST_SIZE, Candidates, build_candidates, select_shortlist
from item2vec.index.ranking.declaration import LOG_SCALE_FLOOR, RankerTables, TableSpec
from item2vec.index.ranking.history import PurchaseHistory
from item2vec.index.ranking.query import RankerQuery, build_ranker_query
from item2vec.index.ranking.signals import SIGNALS

ACCUMULATED_FEATURES = tuple(feature for signal in SIGNALS for feature in signal.accumulated_features)
FEATURES = ACCUMULATED_FEATURES + tuple(feature for signal in SIGNALS for feature in signal.features)
FEATURE_NAMES = [feature.name for feature in FEATURES]
FEATURE_COUNT = len(FEATURES)

# The mapping from each attribute of `RankerTables` to its part. `demotion_mask`, `proxy_rows` and `has_signal` are
# computed when a version is loaded.
TABLES = {
    **{name: spec for signal in SIGNALS for name, spec in signal.tables.items()},
    **history.TABLES,
    **query.TABLES,
    "network": TableSpec("network", np.float32, 2),
    "page_weights": TableSpec("page_weights", np.float32),
    "demotion_mask": TableSpec("sidelined", np.bool_),
    "pair_orders": TableSpec("pair_orders", np.int32),  # for `explain`
    "has_signal": TableSpec("has_signal", np.bool_),  # for each of SIGNALS: whether the version has its tables
}
# `ordered`: sentences are sequences, not sets. `by_customer`: a sentence is all of one customer's purchases.
RankerTablesTuple = cast(Any, namedtuple)("RankerTablesTuple", ["ordered", "by_customer", *TABLES], module=__name__)

_FIRST_ACCUMULATED_COLUMN, _ACCUMULATED_COUNT = PRESELECTION_COLUMN + 1, len(ACCUMULATED_FEATURES)
_PRESELECTION_WEIGHTS = copy_aligned(
    np.array([[1, *(feature.preselection_weight for feature in ACCUMULATED_FEATURES)]])
)[0]
_LOG_SCALED_FEATURES = np.flatnonzero([feature.is_log_scaled for feature in FEATURES])
_CAPACITY, _CAPACITY_PER_ITEM = (
    sum(signal.capacity for signal in SIGNALS),
    sum(signal.capacity_per_item for signal in SIGNALS),
)

# For each signal: its first column in the accumulator, and its first row in the feature matrix.
_COLUMN_OFFSETS = _FIRST_ACCUMULATED_COLUMN + np.cumsum([0, *(len(signal.accumulated_features) for signal in SIGNALS)])
_FEATURE_OFFSETS = _ACCUMULATED_COUNT + np.cumsum([0, *(len(signal.features) for signal in SIGNALS)])
_dispatch_prefetch = make_dispatcher([signal.prefetch_tables for signal in SIGNALS])
_dispatch_gather = make_dispatcher([signal.gather_candidates for signal in SIGNALS])
_dispatch_compute = make_dispatcher([signal.compute_features for signal in SIGNALS])


@subroutine
def _gather_candidates(tables: RankerTables, query: RankerQuery, given_count: int) -> CandidateAccumulator:
    """Return the candidates of all signals, with spare capacity for a shortlist or for `given_count` more rows."""
    for signal in range(len(tables.has_signal)):
        if tables.has_signal[signal]:
            _dispatch_prefetch(signal, (tables, query))
    cart_capacity = _CAPACITY_PER_ITEM * len(query.cart)
    accumulator = create_accumulator(
        _CAPACITY + cart_capacity + max(given_count, SHORTLIST_SIZE), len(_PRESELECTION_WEIGHTS), 2 * cart_capacity
    )
    for signal in range(len(tables.has_signal)):
        if tables.has_signal[signal]:
            _dispatch_gather(signal, (tables, query, accumulator, _COLUMN_OFFSETS[signal]))
    return accumulator


@subroutine
def _build_feature_matrix(
    tables: RankerTables,
    query: RankerQuery,
    accumulator: CandidateAccumulator,
    entries: np.ndarray,
    candidates: Candidates,
) -> np.ndarray:
    for row in candidates.rows:
        prefetch(get_address(tables.sales), row * tables.sales.strides[0])
    features = np.zeros((FEATURE_COUNT, -(-len(candidates.rows) // LANES) * LANES), np.float32)
    for n, entry in enumerate(entries):
        for feature in range(_ACCUMULATED_COUNT):
            features[feature, n] = accumulator.values[np.uint32(entry), _FIRST_ACCUMULATED_COLUMN + feature]
    for signal in range(len(tables.has_signal)):
        if tables.has_signal[signal]:
            _dispatch_compute(signal, (tables, query, candidates, features[_FEATURE_OFFSETS[signal] :]))
    for scaled_feature in _LOG_SCALED_FEATURES:
        address = get_address(features) + scaled_feature * features.strides[0]
        for offset in range(0, 4 * features.shape[1], LINE_BYTES):
            store_lanes(address, offset, compute_log(load_lanes(address, offset) * (1 / LOG_SCALE_FLOOR) + 1.0))
    return features


@kernel
def compute_candidate_features(
    tables: RankerTables,
    cart: np.ndarray,
    history: PurchaseHistory,
    given_rows: np.ndarray,
    eligible_mask: np.ndarray,
    excluded_rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates' int32 rows and their float32 features, of shape (FEATURE_COUNT, candidates).

    The features are padded with zeros to a multiple of LANES columns. The candidates are `given_rows`, which must be
    distinct sold items or, if that is empty, a shortlist of eligible items.
    """
    query = build_ranker_query(tables, cart, history)
    accumulator = _gather_candidates(tables, query, len(given_rows))
    if len(given_rows):
        entries = np.empty(len(given_rows), np.int32)
        for n, row in enumerate(given_rows):
            entries[n] = accumulator.get_or_insert(row)
    else:
        entries = select_shortlist(accumulator, _PRESELECTION_WEIGHTS, len(tables.sales), eligible_mask, excluded_rows)
    candidates = build_candidates(accumulator, entries, history.rows)
    return candidates.rows, _build_feature_matrix(tables, query, accumulator, entries, candidates)


@subroutine
def compute_row_features(
    tables: RankerTables, cart: np.ndarray, history: PurchaseHistory, rows: np.ndarray
) -> np.ndarray:
    """Return the features of `rows`, which must be one or more distinct sold items."""
    return compute_candidate_features(tables, cart, history, rows, np.empty(0, np.bool_), rows[:0])[1]
