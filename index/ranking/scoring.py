"""The kernels that produce the ranker's entries, from its own shortlist or from a caller's candidates."""

import numpy as np

from item2vec.index.kernels.entries import ENTRY_DTYPE, SOURCE_POPULAR, SOURCE_RANKER, set_entry
from item2vec.index.kernels.jit import inline, kernel, subroutine
from item2vec.index.kernels.top_k import sort_indices_descending
from item2vec.index.ranking.accumulator import create_accumulator
from item2vec.index.ranking.declaration import RankerTables
from item2vec.index.ranking.evidence import compute_all_evidence_flags, compute_evidence_flags
from item2vec.index.ranking.features import compute_candidate_features, compute_row_features
from item2vec.index.ranking.history import PurchaseHistory
from item2vec.index.ranking.network import compute_probabilities, normalize_sum
from item2vec.index.ranking.query import RankerQuery, build_ranker_query, has_terms

# Factors on a candidate's probability.
NO_EVIDENCE_FACTOR = 0.5  # on a product page, for a candidate without evidence flags
DEMOTION_FACTOR = 1e-6  # for a demoted item
PROXY_FACTOR = 0.5  # for an unsold product, which takes its proxy item's probability


@inline
def _is_empty_query(tables: RankerTables, query: RankerQuery) -> bool:
    for i in range(len(query.content_rows)):
        if has_terms(tables, query.content_rows[i]):
            return False
    return len(query.cart) == 0 and len(query.history.rows) == 0


@kernel
def rank_shortlist(
    tables: RankerTables,
    cart: np.ndarray,
    history: PurchaseHistory,
    is_product_page: bool,
    eligible_mask: np.ndarray,
    excluded_rows: np.ndarray,
    k: int,
) -> np.ndarray:
    """Return the top k of the shortlist as `ENTRY_DTYPE` records, or none if the query has no usable data.

    `cart` and `excluded_rows` are int32, and `eligible_mask` is bool. A score is the item's probability among the
    candidates. On a product page it is reweighted to penalise items that co-occur with everything.
    """
    query = build_ranker_query(tables, cart, history)
    if not len(tables.sales) or _is_empty_query(tables, query):
        return np.empty(0, ENTRY_DTYPE)
    rows, features = compute_candidate_features(tables, cart, history, cart[:0], eligible_mask, excluded_rows)
    scores = compute_probabilities(tables.network, features, len(rows))
    if is_product_page and len(tables.page_weights):
        flags = compute_all_evidence_flags(tables, query.cart, rows, features)
        for n in range(len(rows)):
            scores[n] *= tables.page_weights[rows[n]] * (1 if flags[n] else NO_EVIDENCE_FACTOR)
    if len(tables.demotion_mask):
        for n in range(len(rows)):
            scores[n] *= DEMOTION_FACTOR if tables.demotion_mask[rows[n]] else 1
    normalize_sum(scores)
    top_indices = sort_indices_descending(scores)[:k]
    entries, flags = (
        np.empty(len(top_indices), ENTRY_DTYPE),
        compute_evidence_flags(tables, query.cart, rows, features, top_indices),
    )
    for rank in range(len(top_indices)):
        n = top_indices[rank]
        set_entry(entries, rank, rows[n], scores[n], SOURCE_RANKER if flags[rank] else SOURCE_POPULAR)
    return entries


@subroutine
def _map_to_sold_rows(tables: RankerTables, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace unsold `rows` by proxy items. Return the distinct results, and each row's index in them or -1."""
    accumulator, sold_indices = create_accumulator(len(rows), 0, 2 * len(rows)), np.empty(len(rows), np.int32)
    for n in range(len(rows)):
        row = rows[n]
        if row >= len(tables.sales):
            row = tables.proxy_rows[row, 0] if row < len(tables.proxy_rows) else -1
        sold_indices[n] = np.int64(accumulator.insert_key(row)) if row >= 0 else -1
    return accumulator.keys[: accumulator.key_count[0]], sold_indices


@kernel
def rank_rows(tables: RankerTables, cart: np.ndarray, history: PurchaseHistory, rows: np.ndarray) -> np.ndarray:
    """Return an `ENTRY_DTYPE` record for each of the int32 `rows`, stably sorted by descending probability."""
    sold_rows, sold_indices = _map_to_sold_rows(tables, rows)
    scores, flags = np.zeros(len(rows), np.float32), np.zeros(len(rows), np.int32)
    if len(sold_rows):
        features = compute_row_features(tables, cart, history, sold_rows)
        sold_scores = compute_probabilities(tables.network, features, len(sold_rows))
        sold_flags = compute_all_evidence_flags(
            tables, build_ranker_query(tables, cart, history).cart, sold_rows, features
        )
        for n in range(len(rows)):
            if rows[n] < len(tables.sales):
                scores[n], flags[n] = sold_scores[sold_indices[n]], sold_flags[sold_indices[n]]
            elif sold_indices[n] >= 0:
                scores[n] = sold_scores[sold_indices[n]] * PROXY_FACTOR
        normalize_sum(scores)
    entries = np.empty(len(rows), ENTRY_DTYPE)
    for rank, n in enumerate(sort_indices_descending(scores)):
        set_entry(entries, rank, rows[n], scores[n], SOURCE_RANKER if flags[n] else SOURCE_POPULAR)
    return entries
