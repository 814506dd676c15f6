"""The cart's own items, which a visitor often returns to."""

from item2vec.index.kernels.jit import inline
from item2vec.index.ranking.accumulator import CandidateAccumulator
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal
from item2vec.index.ranking.query import RankerQuery

CANDIDATE_COUNT = 20  # the last items of the cart that are always candidates

ACCUMULATED_FEATURES = (
    Feature("times_seen", "seen", is_log_scaled=True),
    Feature("seen_lately", "seen", prior_weight=0.5, is_log_scaled=True),
)
SEEN_COUNT, SEEN_RECENCY = range(len(ACCUMULATED_FEATURES))


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    for position, row in enumerate(query.cart):
        entry, distance_from_end = accumulator.get_or_insert(row), len(query.cart) - position
        if distance_from_end <= CANDIDATE_COUNT:
            accumulator.add_candidate(row, 1)
        if tables.ordered:  # a basket's own items are never its targets, so no weight is fitted for them
            accumulator.values[entry, first_column + SEEN_COUNT] += 1
            accumulator.values[entry, first_column + SEEN_RECENCY] = 1 / distance_from_end


SIGNAL = Signal(accumulated_features=ACCUMULATED_FEATURES, gather_candidates=gather_candidates, capacity_per_item=1)
