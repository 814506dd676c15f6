"""Cold-start items: products added after the similarity model was fitted, by `PATCH` or by a newer catalogue.

Each gets a weighted mean of the vectors of its *proxies*, the most similar sold products, so nothing is refitted.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.text.terms import ProductTerms
from item2vec.index.kernels.entries import ENTRY_DTYPE, NO_ROWS, SOURCE_CONTENT
from item2vec.index.kernels.jit import kernel, make_readonly
from item2vec.index.kernels.strings import find_indices
from item2vec.index.retrieval.similarity.neighbour_table import MAX_COLD_START_NEIGHBOURS
from item2vec.index.retrieval.similarity.scoring import (
    ITEM_STATISTICS_DTYPE,
    EmbeddingSpace,
    SimilarityQuery,
    SimilarityScorer,
    build_similarity_query,
    compute_term_scales,
    select_most_similar,
)

MAX_PROXIES = 10  # per cold-start item
PROXY_WEIGHT_EXPONENT = 3  # a proxy's weight is its score to this power
MAX_PROXY_CANDIDATES = 1000  # read from the posting lists of a cold-start item's terms
COLD_START_VECTOR_WEIGHT = 0.5  # of the cosine in a cold-start item's scores, if it has terms
PROXY_VECTOR_DISCOUNT = 0.9  # a vector derived from proxies is an estimate, so its cosines are scaled down


class ProxyItems(NamedTuple):
    rows: np.ndarray  # (cold-start items, MAX_PROXIES) int32, most similar first; -1 where there are fewer
    weights: np.ndarray  # float32, of the same shape


def compute_proxy_weights(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(scores, 0.01) ** PROXY_WEIGHT_EXPONENT)


def _select_top_per_group(groups: np.ndarray, scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `k` highest `scores` in each group, and their ranks within the group."""
    order = np.lexsort((-scores, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < k], ranks[ranks < k]


def load_linked_proxies(
    links: pa.Table | None, cold_start_ids: pa.Array, sold_ids: pa.Array, proxy_mask: np.ndarray
) -> ProxyItems:
    """Read proxies from a catalogue's table (item_id, like, weight), which is valid for any version.

    `proxy_mask` marks the rows that can be proxies.
    """
    shape = (len(cold_start_ids), MAX_PROXIES)
    proxies = ProxyItems(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
    if links and len(cold_start_ids):
        items = find_indices(links["item_id"], cold_start_ids)
        links, items = links.filter(items >= 0), items[items >= 0]
        rows, weights = find_indices(links["like"], sold_ids), np.asarray(links["weight"])
        usable = np.flatnonzero((rows >= 0) & proxy_mask[rows])
        top, ranks = _select_top_per_group(items[usable], weights[usable], MAX_PROXIES)
        top = usable[top]
        proxies.rows[items[top], ranks], proxies.weights[items[top], ranks] = rows[top], weights[top]
    return proxies


def fill_missing_proxies(
    proxies: ProxyItems, terms: ProductTerms, fitted: SimilarityScorer, proxy_mask: np.ndarray
) -> None:
    """Find proxies by term overlap, in place, for the cold-start items that have `terms` but no proxies yet."""
    zero_vector = make_readonly(np.zeros((1, fitted.space.vectors.shape[1]), np.float32))
    for item in np.flatnonzero((proxies.rows[:, 0] < 0) & (np.diff(terms.offsets) > 0)):
        query = SimilarityQuery(
            vector=zero_vector,
            term_ids=make_readonly(terms.term_ids[terms.offsets[item] : terms.offsets[item + 1]]),
            product_count=1,
            vector_weight=0.0,
            trained_fraction=0.0,
            is_established=False,
        )
        candidates = fitted.filter_distinct_eligible(
            fitted.find_term_candidates(query, proxy_mask, MAX_PROXY_CANDIDATES), proxy_mask, NO_ROWS
        )
        best = fitted.select_most_similar(query, candidates, MAX_PROXIES)
        proxies.rows[item, : len(best)] = best["row"]
        proxies.weights[item, : len(best)] = compute_proxy_weights(best["score"])


def build_cold_start_space(proxies: ProxyItems, terms: ProductTerms, fitted: EmbeddingSpace) -> EmbeddingSpace:
    """Build the space of the cold-start items, whose rows follow those of `fitted`."""
    vectors = np.zeros((len(proxies.rows), fitted.vectors.shape[1]), np.float32)
    weights = PROXY_VECTOR_DISCOUNT * proxies.weights / np.maximum(proxies.weights.sum(axis=1, keepdims=True), 1e-30)
    for rank in range(MAX_PROXIES):
        vectors += weights[:, rank, None] * fitted.vectors[proxies.rows[:, rank]]
    statistics = np.zeros(len(vectors), ITEM_STATISTICS_DTYPE)
    statistics["term_scale"] = compute_term_scales(terms, fitted.term_weights)
    statistics["vector_share"] = np.where(np.diff(terms.offsets) > 0, COLD_START_VECTOR_WEIGHT, 1)
    return fitted._replace(
        first_row=len(fitted.vectors),
        vectors=make_readonly(vectors),
        item_statistics=make_readonly(statistics),
        term_offsets=make_readonly(terms.offsets),
        term_ids=make_readonly(terms.term_ids),
    )


@kernel
def _score_pairs(
    fitted: EmbeddingSpace, cold_start: EmbeddingSpace, query_rows: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Score cold-start item `rows[n]` in the list of fitted product `query_rows[n]`. Both are (pairs,) int32."""
    scores = np.empty(len(rows), np.float32)
    for n, row in enumerate(query_rows):
        scores[n] = select_most_similar(cold_start, build_similarity_query(fitted, row), rows[n : n + 1], 1)[0]["score"]
    return scores


def build_cold_start_entries(proxies: ProxyItems, fitted: SimilarityScorer, cold_start: SimilarityScorer) -> np.ndarray:
    """Build `NeighbourTable.cold_start_entries`: each cold-start item is a candidate for the lists of its proxies."""
    items, ranks = np.nonzero(proxies.rows >= 0)
    proxy_rows, rows = proxies.rows[items, ranks], (items + cold_start.space.first_row).astype(np.int32)
    scores = _score_pairs(fitted.packed_space, cold_start.packed_space, proxy_rows, rows)
    top, ranks = _select_top_per_group(proxy_rows, scores, MAX_COLD_START_NEIGHBOURS)
    entries = np.zeros((cold_start.space.first_row if len(rows) else 0, MAX_COLD_START_NEIGHBOURS), ENTRY_DTYPE)
    for field, values in (("row", rows[top]), ("score", scores[top]), ("source", SOURCE_CONTENT)):
        entries[field][proxy_rows[top], ranks] = values
    return entries
