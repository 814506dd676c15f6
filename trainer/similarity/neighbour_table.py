"""Building the neighbour table: each product's candidates are ranked by the full similarity score.

Candidates come from the trained vectors' neighbours, the catalogue embeddings' neighbours, the posting lists of the
product's terms, and the nearest *anchors*: the products with the lowest penalties, which are searched exactly.
"""

import numpy as np

from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.kernels.entries import SOURCE_CONTENT
from item2vec.index.kernels.jit import kernel
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.threads import map_blocks
from item2vec.index.retrieval.similarity.model import SimilarityModel
from item2vec.index.retrieval.similarity.scoring import (
    EmbeddingSpace,
    PostingLists,
    build_similarity_query,
    filter_distinct_eligible,
    find_term_candidates,
    select_most_similar,
)
from item2vec.trainer.knn.exact_search import PanelIndex
from item2vec.trainer.knn.neighbours import find_neighbours

# The anchors and postings examined per product shrink as the shop grows, to keep the total pairs within these budgets.
VECTOR_PAIR_BUDGET, MIN_ANCHORS, NEAREST_ANCHORS = 5e7, 1024, 24
TERM_PAIR_BUDGET, MIN_POSTINGS = 8e7, 192
EXTRA_POSTINGS_FACTOR = 2.3  # at most MIN_POSTINGS + this * sqrt(product count) postings are read per product
BLOCK_ROWS = 1024
MAX_LOW_SUPPORT_SHARE = 0.024  # of an established product's top ten neighbours
CALIBRATION_SAMPLE_SIZE = 3000  # established products on which that share is measured


@kernel
def _fill_neighbour_rows(
    space: EmbeddingSpace,
    postings: PostingLists,
    product_rows: np.ndarray,
    vector_candidates: np.ndarray,
    max_postings: int,
    eligible_mask: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    content_source_bits: np.ndarray,
) -> None:
    """Write the neighbours of `product_rows` (n,) int32 into the last three arrays, which are as in `NeighbourTable`.

    `vector_candidates` is (n, candidates) int32, with -1 for none. Up to `max_postings` more are found by terms.
    """
    for n, product in enumerate(product_rows):
        query = build_similarity_query(space, product)
        term_candidates = find_term_candidates(space, postings, query.term_ids, eligible_mask, max_postings)
        candidates = filter_distinct_eligible(
            np.concatenate((vector_candidates[n], term_candidates)), eligible_mask, product_rows[n : n + 1]
        )
        for rank, entry in enumerate(select_most_similar(space, query, candidates, rows.shape[1])):
            rows[product, rank], scores[product, rank] = entry["row"], entry["score"]
            if entry["source"] == SOURCE_CONTENT:
                content_source_bits[product, rank >> 3] |= 1 << (rank & 7)


def _sort_by_rarest_term(model: SimilarityModel) -> np.ndarray:
    """Sort the known products by their rarest term, so that successive ones find their candidates in the cache."""
    rows = np.flatnonzero(model.known_mask).astype(np.int32)
    rows_with_terms = np.flatnonzero(np.diff(model.term_offsets))
    term_keys = np.diff(model.posting_offsets)[model.term_ids] << 32 | model.term_ids  # frequency, then id
    rarest_keys = np.zeros(len(model.known_mask), np.int64)
    rarest_keys[rows_with_terms] = np.minimum.reduceat(term_keys, model.term_offsets[rows_with_terms])
    return rows[np.argsort(rarest_keys[rows], kind="stable")]


class _NeighbourTableBuilder:
    def __init__(
        self, model: SimilarityModel, trained_neighbours: np.ndarray, embeddings: np.ndarray | None, threads: int
    ) -> None:
        self.model, self.trained_neighbours, self.thread_count = model, trained_neighbours, threads
        count, statistics = len(model.known_mask), model.item_statistics
        has_terms = len(model.term_ids) > 0  # without terms there is time for more anchors, and they must fill a row
        rows_by_penalty = np.argsort(statistics["handicap"] + statistics["obscure"], kind="stable").astype(np.int32)
        anchors = rows_by_penalty[: max(MIN_ANCHORS, int(VECTOR_PAIR_BUDGET * (1 if has_terms else 8) / count))]
        self.anchor_index = PanelIndex.from_vectors(model.vectors[anchors])
        self.anchor_rows = np.append(anchors, np.int32(-1))  # so that a search result of -1 maps to -1
        self.nearest_anchor_count = (
            NEAREST_ANCHORS if has_terms and len(anchors) < count else model.neighbour_rows.shape[1] + 1
        )
        self.embedding_neighbours = None if embeddings is None else find_neighbours(embeddings, 0, threads).rows

    def _find_vector_candidates(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, candidates) int32: trained neighbours, anchors and embedding neighbours, with -1 for none."""
        has_sales = self.model.item_statistics["own"][rows, None] > 0
        anchors = self.anchor_rows[self.anchor_index.search(self.model.vectors[rows], self.nearest_anchor_count, 1)[0]]
        by_embedding = [] if self.embedding_neighbours is None else [self.embedding_neighbours[rows]]
        return np.hstack(
            [np.where(has_sales, self.trained_neighbours.take(rows, axis=0, mode="clip"), -1), anchors, *by_embedding]
        )

    def fill_rows(self, rows: np.ndarray) -> None:
        model, count = self.model, len(self.model.known_mask)
        space, postings = pack_struct(model.build_embedding_space(count)), pack_struct(model.get_posting_lists())
        all_eligible = create_mask(count, True)
        max_postings = int(
            np.clip(TERM_PAIR_BUDGET / count, MIN_POSTINGS, MIN_POSTINGS + EXTRA_POSTINGS_FACTOR * count**0.5)
        )
        model.content_source_bits[rows] = 0

        def fill_block(start: int, end: int) -> None:
            _fill_neighbour_rows(
                space,
                postings,
                rows[start:end],
                self._find_vector_candidates(rows[start:end]),
                max_postings,
                all_eligible,
                model.neighbour_rows,
                model.neighbour_scores,
                model.content_source_bits,
            )

        map_blocks(fill_block, len(rows), BLOCK_ROWS, self.thread_count)


def _calibrate_low_support_penalty(scores: np.ndarray, is_low_support: np.ndarray) -> float:
    """Find the smallest penalty that limits low-support neighbours to `MAX_LOW_SUPPORT_SHARE` of the top ten.

    Both arrays are (products, neighbours).
    """
    for penalty in np.linspace(0, 1, 21):
        top_ten = np.argsort(penalty * is_low_support - scores, axis=1, kind="stable")[:, :10]
        if np.take_along_axis(is_low_support, top_ten, axis=1).mean() <= MAX_LOW_SUPPORT_SHARE:
            break
    return float(penalty)


def build_neighbour_table(
    model: SimilarityModel, trained_neighbours: np.ndarray, embeddings: np.ndarray | None, threads: int
) -> None:
    """Fill `low_support_penalty`, `neighbour_rows`, `neighbour_scores` and `content_source_bits` of `model` in place.

    `trained_neighbours` has each sold item's nearest neighbours by the trained vectors.
    """
    builder, statistics = _NeighbourTableBuilder(model, trained_neighbours, embeddings, threads), model.item_statistics
    established = np.flatnonzero(statistics["established"]).astype(np.int32)
    if len(established) and statistics["obscure"].any():
        sample = established[:: 1 + len(established) // CALIBRATION_SAMPLE_SIZE].copy()
        builder.fill_rows(sample)
        neighbours = model.neighbour_rows[sample]
        model.low_support_penalty[0] = _calibrate_low_support_penalty(
            np.where(neighbours < 0, -np.inf, model.neighbour_scores[sample]), statistics["obscure"][neighbours]
        )
    builder.fill_rows(_sort_by_rarest_term(model))
