"""Association rules from the customer's latest purchases: the main source of items that are new to the customer."""

import numpy as np

from item2vec.index.kernels.bfloat16 import from_bfloat16
from item2vec.index.kernels.jit import inline
from item2vec.index.ranking.accumulator import CandidateAccumulator
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal
from item2vec.index.ranking.history import RECENT_SHARE
from item2vec.index.ranking.query import RankerQuery, has_usable_sales
from item2vec.index.ranking.signals import pairs

MAX_RECENT_PURCHASES = 6

ACCUMULATED_FEATURES = (
    Feature("history_confidence", "taste", prior_weight=0.1, is_log_scaled=True, preselection_weight=0.3),
)


@inline
def prefetch_tables(tables: RankerTables, query: RankerQuery) -> None:
    for item in query.history.rows[:MAX_RECENT_PURCHASES]:
        if has_usable_sales(tables, item):
            pairs.prefetch_pairs(tables, item)


@inline
def gather_candidates(
    tables: RankerTables, query: RankerQuery, accumulator: CandidateAccumulator, first_column: int
) -> None:
    if tables.by_customer:  # those purchases are already in the cart
        return
    offsets, rows, values, recent_rows = (
        tables.pair_offsets,
        tables.pair_rows,
        tables.pair_values,
        query.history.rows[:MAX_RECENT_PURCHASES],
    )
    for position, item in enumerate(recent_rows):
        if has_usable_sales(tables, item):
            weight = from_bfloat16(query.history.values[position, RECENT_SHARE]) / np.float32(np.sqrt(len(recent_rows)))
            for pair_index in range(offsets[item], offsets[item + 1]):
                confidence = from_bfloat16(values[np.uint64(pair_index), pairs.CONFIDENCE])
                accumulator.values[accumulator.get_or_insert(rows[np.uint64(pair_index)]), first_column] += (
                    weight * confidence
                )


SIGNAL = Signal(
    pairs.TABLES,
    ACCUMULATED_FEATURES,
    prefetch_tables,
    gather_candidates,
    capacity=MAX_RECENT_PURCHASES * pairs.MAX_PARTNERS,
)
