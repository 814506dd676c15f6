"""Items that were bought together: association rules from each item of the cart.

A rule's confidence is the probability that a random other item of an order with the first item is the second.
"""

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline
from item2vec.index.kernels.simd import LINE_BYTES, get_address, prefetch
from item2vec.index.ranking.accumulator import CandidateAccumulator
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.query import MAX_CONTEXT_ITEMS, RankerQuery

MAX_PARTNERS = 100  # stored per item
CONFIDENCE, RECENT_CONFIDENCE, COSINE, FORWARD_CONFIDENCE = range(4)  # columns of `pair_values`
# Pseudo-counts that are added to the denominators, to shrink the values of pairs with few orders.
CONFIDENCE_SHRINKAGE, RECENT_SHRINKAGE, COSINE_SHRINKAGE = 3, 1, 5

TABLES = {
    "pair_offsets": TableSpec("pair_offsets", np.int64),
    "pair_rows": TableSpec("pair_rows", np.int32),
    "pair_values": TableSpec("pair_values", np.uint16, 2),
}
ACCUMULATED_FEATURES = (
    Feature("confidence", "bought_together", prior_weight=0.8, is_log_scaled=True, preselection_weight=1),
    Feature("strongest_confidence", "bought_together", is_log_scaled=True),
    Feature("recent_confidence", "bought_together", prior_weight=0.1, is_log_scaled=True, preselection_weight=1),
    Feature("count_cosine", "bought_together", is_log_scaled=True),
    Feature("follows", "follows", is_log_scaled=True),
    Feature("last_confidence", "bought_together", prior_weight=0.1, is_log_scaled=True),
    Feature("follows_last", "follows", prior_weight=0.1, is_log_scaled=True),
)
MEAN_CONFIDENCE, MAX_CONFIDENCE, MEAN_RECENT_CONFIDENCE, MEAN_COSINE, FOLLOWS, LAST_CONFIDENCE, FOLLOWS_LAST = range(
    len(ACCUMULATED_FEATURES)
)


@inline
def prefetch_pairs(tables: RankerTables, item: int) -> None:
    """Prefetch the first cache lines of an item's pairs. The hardware prefetcher continues from there."""
    start = tables.pair_offsets[item]
    for offset in range(0, 4 * LINE_BYTES, LINE_BYTES):
        prefetch((get_address(tables.pair_rows) + 4 * start, get_address(tables.pair_values) + 8 * start), offset)


@inline
def prefetch_tables(tables: RankerTables, query: RankerQuery) -> None:
    for item in query.cart[:MAX_CONTEXT_ITEMS]:
        prefetch_pairs(tables, item)


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    offsets, rows, pairs, sums = tables.pair_offsets, tables.pair_rows, tables.pair_values, accumulator.values
    for position, item in enumerate(query.cart):
        weight, is_last = query.weights[position], tables.ordered and position == len(query.cart) - 1
        for pair_index in range(np.uint64(offsets[item]), np.uint64(offsets[item + 1])):
            entry = accumulator.get_or_insert(rows[pair_index])
            confidence, cosine, forward = (
                from_bfloat16(pairs[pair_index, CONFIDENCE]),
                from_bfloat16(pairs[pair_index, COSINE]),
                from_bfloat16(pairs[pair_index, FORWARD_CONFIDENCE]),
            )
            sums[entry, first_column + MEAN_CONFIDENCE] += weight * confidence
            sums[entry, first_column + MAX_CONFIDENCE] = max(sums[entry, first_column + MAX_CONFIDENCE], confidence)
            sums[entry, first_column + MEAN_RECENT_CONFIDENCE] += weight * from_bfloat16(
                pairs[pair_index, RECENT_CONFIDENCE]
            )
            sums[entry, first_column + MEAN_COSINE] += weight * cosine
            sums[entry, first_column + FOLLOWS] += weight * forward
            if is_last:
                sums[entry, first_column + LAST_CONFIDENCE] = confidence
                sums[entry, first_column + FOLLOWS_LAST] = max(0.1 * forward, cosine)


SIGNAL = Signal(TABLES, ACCUMULATED_FEATURES, prefetch_tables, gather_candidates, capacity_per_item=MAX_PARTNERS)
