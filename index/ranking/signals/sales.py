"""The popularity of each item, independent of the cart."""

import numpy as np

from item2vec.index.kernels.jit import inline
from item2vec.index.ranking.accumulator import CandidateAccumulator
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.query import RankerQuery

CANDIDATE_COUNT = 12  # best sellers that are always candidates

# Columns of `sales`. The first four are log sales relative to the mean item, with decreasing half-lives.
ALL_TIME_SALES, LONG_TERM_SALES, MEDIUM_TERM_SALES, SHORT_TERM_SALES, REPURCHASE_RATE, LOG_COUNT = range(6)

TABLES = {"sales": TableSpec("sales", np.float32, 2)}
FEATURES = (
    Feature("sales", "popular"),
    Feature("recent_sales", "popular", prior_weight=0.1),
    Feature("sales_lately", "popular"),
    Feature("sales_just_now", "popular"),
    Feature("loyalty", "popular"),  # the fraction of its purchases that are repurchases
)


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    for row in range(min(CANDIDATE_COUNT, len(tables.sales))):
        accumulator.add_candidate(row, 1)


@inline
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    sales = tables.sales
    for n, row in enumerate(candidates.rows):
        for column in range(REPURCHASE_RATE + 1):
            features[column, n] = sales[row, column]


SIGNAL = Signal(
    TABLES,
    gather_candidates=gather_candidates,
    capacity=CANDIDATE_COUNT,
    features=FEATURES,
    compute_features=compute_features,
)
