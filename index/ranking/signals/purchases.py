"""The frequency and recency of the customer's purchases of each candidate."""

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline
from item2vec.index.ranking.accumulator import CandidateAccumulator
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal
from item2vec.index.ranking.history import (
    LAST_PURCHASE_AGE,
    MAX_HISTORY_CANDIDATES,
    ORDER_SHARE,
    ORDERS_SINCE,
    RECENT_SHARE,
)
from item2vec.index.ranking.query import RankerQuery

FEATURES = (
    Feature("order_share", "history", prior_weight=0.2, is_log_scaled=True),
    Feature("recent_order_share", "history", prior_weight=0.2, is_log_scaled=True),
    Feature("bought_lately", "history", is_log_scaled=True),
    Feature("bought_newly", "history", is_log_scaled=True),
)
FREQUENCY, RECENT_FREQUENCY, ORDER_RECENCY, TIME_RECENCY = range(len(FEATURES))
# Priors for a shop in which a customer buys each item once, so that purchased items should rank low.
NO_REPURCHASE_PRIORS = {"order_share": -2.0, "recent_order_share": 0.0}


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    for history_index, row in enumerate(query.history.rows[:MAX_HISTORY_CANDIDATES]):
        if row < len(tables.sales):  # a logged purchase may be of a product that the version lacks
            accumulator.add_candidate(row, 0.05 * from_bfloat16(query.history.values[history_index, RECENT_SHARE]))


@inline
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    values = query.history.values
    for n, history_index in enumerate(candidates.history_indices):
        if history_index >= 0:
            features[FREQUENCY, n] = from_bfloat16(values[history_index, ORDER_SHARE])
            features[RECENT_FREQUENCY, n] = from_bfloat16(values[history_index, RECENT_SHARE])
            features[ORDER_RECENCY, n] = 1 / (1 + from_bfloat16(values[history_index, ORDERS_SINCE]))
            features[TIME_RECENCY, n] = 1 / (1 + 50 * from_bfloat16(values[history_index, LAST_PURCHASE_AGE]))


SIGNAL = Signal(
    gather_candidates=gather_candidates,
    capacity=MAX_HISTORY_CANDIDATES,
    features=FEATURES,
    compute_features=compute_features,
)
