"""Similar items: from the precomputed neighbours, and if those are exhausted, from a search with the same score."""

import faiss
import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.eligibility import add_excluded_rows, create_mask, find_eligible_rows
from item2vec.index.catalogue.text.terms import ProductTerms
from item2vec.index.kernels.entries import NO_ENTRIES, NO_ROWS
from item2vec.index.kernels.jit import compile_entry_point, make_readonly
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.retrieval.similarity import cold_start
from item2vec.index.retrieval.similarity.model import PROXY_COUNT, SimilarityModel
from item2vec.index.retrieval.similarity.neighbour_table import NeighbourTable, lookup_neighbours
from item2vec.index.retrieval.similarity.scoring import SimilarityQuery, SimilarityScorer

MAX_EXACT_SEARCH_ITEMS = 4096  # eligible products; with so few, a filtered approximate search returns too few results
# With more, a list is extended in stages, each the best of its own candidates, so its prefix does not depend on k.
SEARCH_STAGE_SIZES = (64, 256, 1024)
EXPANDED_NEIGHBOUR_COUNT = 2  # the query's nearest neighbours, whose own neighbours become candidates


class SimilarItemSearch:
    """Searches `products`: those that `model` was fitted on, followed by cold-start items.

    `faiss_index` holds the trained vectors. `proxy_links` is the catalogue's table for `load_linked_proxies`, and
    `cached_proxies` has those of an earlier search, with -1 where they must be found again.
    """

    def __init__(
        self,
        model: SimilarityModel,
        faiss_index: faiss.Index,
        products: pa.Table,
        proxy_links: pa.Table | None,
        cached_proxies: cold_start.ProxyItems | None = None,
    ) -> None:
        self.similarity_model, self._faiss_index, self._proxy_links = model, faiss_index, proxy_links
        ids, postings = combine_chunks(products["item_id"]), model.get_posting_lists()
        self._first_cold_start_row = fitted_count = model.count_fitted_rows(ids)
        self._fitted_scorer = fitted = SimilarityScorer(model.build_embedding_space(fitted_count), postings)

        sold_count = len(model.known_mask) - len(model.unsold_products)
        proxy_mask = create_mask(fitted_count, False)
        proxy_mask[:sold_count] = model.known_mask[:sold_count] & (model.item_statistics["own"][:sold_count] > 0)
        terms = ProductTerms.from_vocabulary(model.term_vocabulary, products[fitted_count:])
        self._proxies = proxies = cold_start.load_linked_proxies(
            proxy_links, ids[fitted_count:], ids[:sold_count], proxy_mask
        )
        if cached_proxies:
            reused = np.flatnonzero(cached_proxies.rows[:, 0] >= 0)
            proxies.rows[reused], proxies.weights[reused] = cached_proxies.rows[reused], cached_proxies.weights[reused]
        cold_start.fill_missing_proxies(proxies, terms, fitted, proxy_mask)
        self._cold_start_scorer = SimilarityScorer(
            cold_start.build_cold_start_space(proxies, terms, fitted.space), postings
        )
        self.spaces = fitted.packed_space, self._cold_start_scorer.packed_space
        self._cold_start_entries = cold_start.build_cold_start_entries(proxies, fitted, self._cold_start_scorer)

        # A product is known if it has sales or content.
        self.known_mask = np.concatenate([model.known_mask[:fitted_count], proxies.rows[:, 0] >= 0])
        self.proxy_rows = np.concatenate([model.proxy_rows[:fitted_count], proxies.rows[:, :PROXY_COUNT]])
        self.neighbour_table = pack_struct(
            NeighbourTable(
                rows=make_readonly(model.neighbour_rows),
                scores=make_readonly(model.neighbour_scores),
                content_source_bits=make_readonly(model.content_source_bits),
                known_mask=make_readonly(self.known_mask[:fitted_count]),
                cold_start_entries=make_readonly(self._cold_start_entries),
            )
        )
        self._max_exact_items = MAX_EXACT_SEARCH_ITEMS if hasattr(faiss_index, "nprobe") else len(ids)
        self._lookup_neighbours = compile_entry_point(
            lookup_neighbours, self.neighbour_table, 0, proxy_mask, NO_ROWS, 0
        )
        self._find_eligible_rows = compile_entry_point(find_eligible_rows, proxy_mask, NO_ROWS, 0)

    def with_updated_rows(self, products: pa.Table, changed_rows: np.ndarray) -> "SimilarItemSearch":
        """Return a search of `products`, in which `changed_rows` were modified or added. Only those get new proxies."""
        changed_items = changed_rows[changed_rows >= self._first_cold_start_row] - self._first_cold_start_row
        if not len(changed_items):
            return self
        proxies = cold_start.ProxyItems(self._proxies.rows.copy(), self._proxies.weights)
        proxies.rows[changed_items[changed_items < len(proxies.rows)]] = -1
        fitted_count = self.similarity_model.count_fitted_rows(combine_chunks(products["item_id"]))
        return SimilarItemSearch(
            self.similarity_model,
            self._faiss_index,
            products,
            self._proxy_links,
            cached_proxies=proxies if fitted_count == self._first_cold_start_row else None,
        )

    def _get_scorer(self, row: int) -> SimilarityScorer:
        return self._fitted_scorer if row < self._first_cold_start_row else self._cold_start_scorer

    def get_vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, width) float32 vectors of at most unit length, with zeros for unknown products."""
        vectors = self._fitted_scorer.space.vectors.take(rows, axis=0, mode="clip")
        if len(self._cold_start_scorer.space.vectors):
            is_new = rows >= self._first_cold_start_row
            vectors[is_new] = self._cold_start_scorer.space.vectors[rows[is_new] - self._first_cold_start_row]
        vectors[~self.known_mask[rows]] = 0
        return vectors

    def _build_query(self, rows: np.ndarray) -> SimilarityQuery:
        vector = self.get_vectors(rows).sum(axis=0, keepdims=True)
        vector /= np.vdot(vector, vector) ** 0.5 or 1
        statistics = [self._get_scorer(row).get_item_statistics(row) for row in rows.tolist()]
        return SimilarityQuery(
            vector=make_readonly(vector),
            term_ids=make_readonly(np.concatenate([self._get_scorer(row).get_term_ids(row) for row in rows.tolist()])),
            product_count=len(rows),
            vector_weight=sum(float(record["vector_share"]) for record in statistics) / len(rows),
            trained_fraction=sum(float(record["own"]) for record in statistics) / len(rows),
            is_established=any(record["established"] for record in statistics),
        )

    def find_similar(
        self, rows: np.ndarray, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        """Return up to `k` entries similar to `rows` combined; none if all are unknown. `excluded_rows` is sorted."""
        entries = NO_ENTRIES
        if len(rows) > 1:
            rows = rows[self.known_mask[rows]]
        # The table never lists a product as its own neighbour, so it applies only if the query is excluded. The scalar
        # comparison is a shortcut for the common case.
        if len(rows) == 1 and ((len(excluded_rows) == 1 and excluded_rows[0] == rows[0]) or rows[0] in excluded_rows):
            entries = self._lookup_neighbours(self.neighbour_table, int(rows[0]), eligible_mask, excluded_rows, k)
        if len(entries) == k or not len(rows := rows[self.known_mask[rows]]):
            return entries
        query = self._build_query(rows)
        for stage_size in SEARCH_STAGE_SIZES:
            skipped_rows = add_excluded_rows(excluded_rows, entries["row"])
            candidates = self._find_eligible_rows(eligible_mask, skipped_rows, self._max_exact_items + 1)
            if is_exact := len(candidates) <= self._max_exact_items:
                stage_size = k
            else:
                retrieved = self._gather_candidates(query, rows, eligible_mask, stage_size, len(skipped_rows))
                candidates = self._fitted_scorer.filter_distinct_eligible(
                    np.concatenate([candidates[:stage_size], *retrieved]), eligible_mask, skipped_rows
                )
            entries = _append_with_capped_scores(
                entries, self._select_most_similar(query, candidates, min(stage_size, k - len(entries)))
            )
            if is_exact or len(entries) == k:
                break
        return entries

    def score_candidates(self, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the distinct `candidates` as entries, most similar to `rows` first; none if all `rows` are unknown."""
        rows = rows[self.known_mask[rows]]
        return (
            self._select_most_similar(self._build_query(rows), candidates, len(candidates)) if len(rows) else NO_ENTRIES
        )

    def _select_most_similar(self, query: SimilarityQuery, rows: np.ndarray, k: int) -> np.ndarray:
        if not len(self._cold_start_scorer.space.vectors):
            return self._fitted_scorer.select_most_similar(query, rows, k)
        is_new = rows >= self._first_cold_start_row
        entries = np.concatenate(
            [
                self._fitted_scorer.select_most_similar(query, rows[~is_new], k),
                self._cold_start_scorer.select_most_similar(query, rows[is_new], k),
            ]
        )
        return entries[np.argsort(-entries["score"], kind="stable")[:k]]

    def _gather_candidates(
        self, query: SimilarityQuery, rows: np.ndarray, eligible_mask: np.ndarray, stage_size: int, skipped_count: int
    ) -> list[np.ndarray]:
        """Collect FAISS results, neighbours of neighbours, term matches, and the FAISS results' cold-start entries."""
        table, fitted_count = self.similarity_model.neighbour_rows, self._first_cold_start_row
        faiss_rows = self._search_index(query.vector, eligible_mask, stage_size + skipped_count)
        first_hop = table[rows[rows < fitted_count][-EXPANDED_NEIGHBOUR_COUNT:], :EXPANDED_NEIGHBOUR_COUNT].ravel()
        second_hop = table[first_hop[first_hop >= 0]].ravel()
        candidates = [
            faiss_rows,
            second_hop[second_hop < fitted_count],
            self._fitted_scorer.find_term_candidates(query, eligible_mask, 4 * stage_size),
        ]
        if len(self._cold_start_entries):
            cold_start_rows = self._cold_start_entries["row"][faiss_rows]
            candidates.append(cold_start_rows[cold_start_rows > 0])
        return candidates

    def _search_index(self, vector: np.ndarray, eligible_mask: np.ndarray, k: int) -> np.ndarray:
        """Search FAISS for `k` eligible rows, with more probes for a selective filter and on each retry."""
        index = self._faiss_index
        indexed_mask = eligible_mask[: index.ntotal]
        bits = np.packbits(indexed_mask, bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
        probe_count = index.nprobe * len(indexed_mask) // max(int(np.count_nonzero(indexed_mask)), 1)
        faiss.omp_set_num_threads(1)  # a thread-local setting; more threads only slow a single query down
        while True:
            parameters = faiss.SearchParametersIVF(sel=selector, nprobe=min(probe_count, index.nlist))
            rows = index.search(vector[:, : index.d], k, params=parameters)[1][0].astype(np.int32)
            if rows[-1] >= 0 or probe_count >= index.nlist:
                return np.asarray(rows[rows >= 0])
            probe_count *= 4


def _append_with_capped_scores(entries: np.ndarray, new_entries: np.ndarray) -> np.ndarray:
    """Append `new_entries`, capping scores so that they never increase: a later stage may find a better item."""
    if not len(entries):
        return new_entries
    combined = np.concatenate([entries, new_entries])
    np.minimum.accumulate(combined["score"], out=combined["score"])
    return combined
