"""The similarity score. Training and serving use it alike, for unsold, rare and common products.

    score = vector_weight * cosine of the vectors + (1 - vector_weight) * term overlap - the neighbour's penalty

A product's vector is its trained vector as far as its sales support that, and otherwise the one its terms predict.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from item2vec.index.catalogue.eligibility import is_eligible
from item2vec.index.catalogue.text.terms import ProductTerms
from item2vec.index.kernels.entries import ENTRY_DTYPE, NO_ENTRIES, NO_ROWS, SOURCE_CONTENT, SOURCE_VECTORS, set_entry
from item2vec.index.kernels.jit import compile_entry_point, inline, kernel, make_readonly, subroutine
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.simd import LINE_BYTES, compute_dot, get_address, prefetch
from item2vec.index.kernels.top_k import replace_heap_root, sort_heap

# The field names are part of the stored format.
ITEM_STATISTICS_DTYPE = np.dtype(
    [
        ("term_scale", np.float32),  # from `compute_term_scales`
        ("own", np.float32),  # the trained fraction: how much of the vector comes from its own sales, from 0 to 1
        ("vector_share", np.float32),  # the `vector_weight` when this product is the query
        ("handicap", np.float32),  # the penalty when this product is the neighbour
        ("obscure", np.bool_),  # low support: it also gets `low_support_penalty` if the query is established
        ("established", np.bool_),
    ],
    align=True,
)
TERM_NORM_EXPONENT = 0.3  # at 0.5 the overlap is a cosine; lower values penalize a neighbour's other terms less
SCORE_RESOLUTION = 2**20  # scores are truncated to multiples of 1 / this, and the better seller wins a tie
PREFETCH_DISTANCE = 6  # candidates are prefetched this many iterations ahead
MIN_HEAP_KEY, MAX_ROW = -(2**62), 2**31 - 1


class EmbeddingSpace(NamedTuple):
    """The products from `first_row` on. In this module, `product` is an index into its arrays: row - first_row."""

    first_row: int
    vectors: np.ndarray  # (products, width) float32, of at most unit length, padded to whole SIMD lanes
    item_statistics: np.ndarray  # (products,) ITEM_STATISTICS_DTYPE
    term_offsets: np.ndarray  # int64: product p has `term_ids[term_offsets[p]:term_offsets[p + 1]]`
    term_ids: np.ndarray  # int32
    term_weights: np.ndarray  # (vocabulary size,) float32
    low_support_penalty: float


class SimilarityQuery(NamedTuple):
    """One product, or the combination of several."""

    vector: np.ndarray  # (1, width) float32
    term_ids: np.ndarray  # int32: the terms of all the products, with repeats
    product_count: int
    vector_weight: float
    trained_fraction: float
    is_established: bool


class PostingLists(NamedTuple):
    """The products that have term t are `rows[offsets[t]:offsets[t + 1]]`, best sellers first."""

    offsets: np.ndarray  # (vocabulary size + 1,) int64
    rows: np.ndarray  # int32


def compute_term_scales(terms: ProductTerms, term_weights: np.ndarray) -> np.ndarray:
    """Compute each product's normalization of the term overlap: its total term weight ** -TERM_NORM_EXPONENT."""
    totals = np.bincount(terms.compute_product_rows(), term_weights[terms.term_ids], len(terms.offsets) - 1)
    return np.asarray(np.maximum(totals, 1e-9) ** -TERM_NORM_EXPONENT)


@subroutine
def build_similarity_query(space: EmbeddingSpace, product: int) -> SimilarityQuery:
    statistics = space.item_statistics[product]
    return SimilarityQuery(
        vector=space.vectors[product : product + 1],
        term_ids=space.term_ids[space.term_offsets[product] : space.term_offsets[product + 1]],
        product_count=1,
        vector_weight=np.float64(statistics["vector_share"]),
        trained_fraction=np.float64(statistics["own"]),
        is_established=statistics["established"],
    )


@subroutine
def _allocate_slots(key_count: int) -> np.ndarray:
    """Allocate an int32 hash table that `key_count` keys fill to at most a quarter, so that collisions are rare."""
    size = 512
    while size < 4 * key_count:
        size *= 2
    return np.full(size, -1, np.int32)


@inline
def _find_slot(slots: np.ndarray, key: int) -> int:
    """Return the slot that holds `key`, or else the free slot for it (multiplicative hashing, linear probing)."""
    mask = np.uint32(len(slots) - 1)
    slot = np.uint32(key * 2654435761 >> 15) & mask
    while slots[slot] >= 0 and slots[slot] != key:
        slot = np.uint32(slot + 1) & mask
    return slot  # type: ignore[return-value]


@subroutine
def _build_term_table(space: EmbeddingSpace, query: SimilarityQuery) -> tuple[np.ndarray, np.ndarray]:
    """Build a hash table of the query's terms, and for each slot the float32 that sharing it adds to the overlap."""
    slots = _allocate_slots(len(query.term_ids))
    slot_weights, total_weight = np.zeros(len(slots), np.float32), 1e-9
    for term in query.term_ids:
        total_weight += space.term_weights[term] / query.product_count
    scale = total_weight ** (TERM_NORM_EXPONENT - 1) / query.product_count
    for term in query.term_ids:
        slot = _find_slot(slots, term)
        slots[slot] = term
        slot_weights[slot] += space.term_weights[term] * scale
    return slots, slot_weights


@inline
def _compute_term_overlap(space: EmbeddingSpace, slots: np.ndarray, slot_weights: np.ndarray, product: int) -> Any:
    shared_weight = np.float32(0)
    for index in range(space.term_offsets[product], space.term_offsets[product + 1]):
        shared_weight += slot_weights[_find_slot(slots, space.term_ids[np.uint64(index)])]
    return shared_weight * space.item_statistics[product]["term_scale"]


@inline
def _prefetch_products(space: EmbeddingSpace, near_product: int, far_product: int) -> None:
    """Prefetch in two stages, because the address of a product's terms depends on its `term_offsets`."""
    prefetch(get_address(space.term_offsets), 8 * far_product)
    prefetch(get_address(space.item_statistics), space.item_statistics.strides[0] * far_product)
    prefetch(get_address(space.term_ids), 4 * space.term_offsets[near_product])
    for offset in range(0, space.vectors.strides[0], LINE_BYTES):
        prefetch(get_address(space.vectors), near_product * space.vectors.strides[0] + offset)


@inline
def _classify_source(fraction: float, cosine: float, overlap: float) -> int:
    """Return `SOURCE_VECTORS` if sales contribute over half as much to the score as content, or `SOURCE_CONTENT`.

    Sales contribute this `fraction` of `cosine`. Content contributes the rest of it, and `overlap`.
    """
    if overlap == 0:
        return SOURCE_VECTORS if 3 * fraction > 1 else SOURCE_CONTENT
    return SOURCE_VECTORS if 2 * fraction * cosine > overlap + (1 - fraction) * cosine > 0 else SOURCE_CONTENT


@kernel
def select_most_similar(space: EmbeddingSpace, query: SimilarityQuery, rows: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` highest-scoring of the distinct int32 `rows`, as entries. Their order does not depend on `k`.

    A heap key is `(quantized score << 32) + (MAX_ROW - row)`, so the lower row wins a tie.
    """
    slots, slot_weights = _build_term_table(space, query)
    vector_weight, size, last = query.vector_weight, min(k, len(rows)), len(rows) - 1
    keys, sources = np.full(size, MIN_HEAP_KEY, np.int64), np.empty(size, np.int32)
    for n in range(len(rows) if size else 0):
        _prefetch_products(
            space,
            rows[min(n + PREFETCH_DISTANCE, last)] - space.first_row,
            rows[min(n + 2 * PREFETCH_DISTANCE, last)] - space.first_row,
        )
        product = rows[n] - space.first_row
        statistics = space.item_statistics[product]
        cosine = compute_dot(query.vector, 0, space.vectors, product)
        overlap = _compute_term_overlap(space, slots, slot_weights, product)
        score = vector_weight * cosine + (1 - vector_weight) * overlap - statistics["handicap"]
        if query.is_established and statistics["obscure"]:
            score -= space.low_support_penalty
        key = (np.int64(score * SCORE_RESOLUTION) << 32) + (MAX_ROW - rows[n])
        if key > keys[0]:
            source = _classify_source(np.sqrt(query.trained_fraction * statistics["own"]), cosine, overlap)
            replace_heap_root(keys, sources, 0, size, key, source)
    sort_heap(keys, sources, 0, size)
    entries = np.empty(size, ENTRY_DTYPE)
    for i in range(size):
        set_entry(entries, i, MAX_ROW - (keys[i] & 0xFFFFFFFF), max((keys[i] >> 32) / SCORE_RESOLUTION, -1), sources[i])
    return entries


@kernel
def filter_distinct_eligible(rows: np.ndarray, eligible_mask: np.ndarray, excluded_rows: np.ndarray) -> np.ndarray:
    """Return the first occurrence of each eligible, non-negative row of `rows`, as int32."""
    slots, distinct_rows, count = _allocate_slots(len(rows)), np.empty(len(rows), np.int32), 0
    for row in rows:
        if row >= 0 and is_eligible(eligible_mask, excluded_rows, row):
            slot = _find_slot(slots, row)
            distinct_rows[count] = row
            count += slots[slot] < 0  # branchless: a duplicate is overwritten by the next row
            slots[slot] = row
    return distinct_rows[:count]


@subroutine
def _sort_terms_by_rarity(postings: PostingLists, term_ids: np.ndarray) -> np.ndarray:
    """Heapsort `term_ids` by the length of their posting lists, shortest first."""
    keys, sorted_ids = np.full(len(term_ids), MIN_HEAP_KEY, np.int64), np.empty(len(term_ids), np.int32)
    for term in term_ids:
        replace_heap_root(keys, sorted_ids, 0, len(term_ids), postings.offsets[term] - postings.offsets[term + 1], term)
    sort_heap(keys, sorted_ids, 0, len(term_ids))
    return sorted_ids


@kernel
def find_term_candidates(
    space: EmbeddingSpace, postings: PostingLists, term_ids: np.ndarray, eligible_mask: np.ndarray, max_count: int
) -> np.ndarray:
    """Return up to `max_count` eligible int32 rows from the posting lists of `term_ids`, possibly with duplicates.

    Each term's quota is proportional to its weight. The unused quota of a rare term passes to the more common ones.
    """
    rows, count, remaining_weight = np.empty(max_count, np.int32), 0, 0.0
    for term in term_ids:
        remaining_weight += space.term_weights[term]
    for term in _sort_terms_by_rarity(postings, term_ids):
        end = min(max_count, count + int((max_count - count) * space.term_weights[term] / max(remaining_weight, 1e-9)))
        remaining_weight -= space.term_weights[term]
        for index in range(postings.offsets[term], postings.offsets[term + 1]):
            if count == end:
                break
            rows[count] = postings.rows[index]
            count += rows[count] < len(space.vectors) and eligible_mask[rows[count]]
    return rows[:count]


class SimilarityScorer:
    def __init__(self, space: EmbeddingSpace, postings: PostingLists) -> None:
        self.space, self.packed_space, self._posting_lists = space, pack_struct(space), pack_struct(postings)
        # Example arguments, of which only the types matter.
        mask, query = np.empty(0, np.bool_), SimilarityQuery(space.vectors[:0], space.term_ids[:0], 1, 1.0, 0.0, False)
        self.filter_distinct_eligible = compile_entry_point(filter_distinct_eligible, NO_ROWS, mask, NO_ROWS)
        self._select_most_similar = compile_entry_point(select_most_similar, self.packed_space, query, NO_ROWS, 0)
        self._find_term_candidates = compile_entry_point(
            find_term_candidates, self.packed_space, self._posting_lists, make_readonly(NO_ROWS), mask, 0
        )

    def get_term_ids(self, row: int) -> np.ndarray:
        offsets, product = self.space.term_offsets, row - self.space.first_row
        return self.space.term_ids[offsets[product] : offsets[product + 1]]

    def get_item_statistics(self, row: int) -> np.void:
        return cast(np.void, self.space.item_statistics[row - self.space.first_row])

    def select_most_similar(self, query: SimilarityQuery, rows: np.ndarray, k: int) -> np.ndarray:
        return self._select_most_similar(self.packed_space, query, rows, k) if len(rows) else NO_ENTRIES

    def find_term_candidates(self, query: SimilarityQuery, eligible_mask: np.ndarray, max_count: int) -> np.ndarray:
        return self._find_term_candidates(
            self.packed_space, self._posting_lists, query.term_ids, eligible_mask, max_count
        )
