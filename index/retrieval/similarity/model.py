"""The arrays behind `/similar`, as a version or a catalogue stores them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.text.terms import ProductTerms
from item2vec.index.kernels.jit import make_readonly
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.retrieval.similarity.scoring import ITEM_STATISTICS_DTYPE, EmbeddingSpace, PostingLists
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.parts import VersionParts

SIMILARITY_PART_PREFIX = "alike_"
PROXY_COUNT = 2  # columns of `SimilarityModel.proxy_rows`
# The part in which each field of `SimilarityModel` is stored. These names are part of the format, and never change.
STORED_NAMES = {
    "unsold_products": "alike_made_for",
    "vectors": "alike_vectors",
    "low_support_penalty": "alike_obscurity",
    "item_statistics": "alike_traits",
    "known_mask": "alike_known",
    "term_vocabulary": "alike_lexicon",
    "term_weights": "alike_term_weights",
    "term_offsets": "alike_term_offsets",
    "term_ids": "alike_terms",
    "posting_offsets": "alike_holder_offsets",
    "posting_rows": "alike_holder_rows",
    "neighbour_rows": "alike_rows",
    "neighbour_scores": "alike_scores",
    "content_source_bits": "alike_by_content",
    "proxy_rows": "alike_stand_ins",
}


class SimilarityModel(NamedTuple):
    """Has a row for each of a version's items, then for each product that was unsold when the model was fitted.

    `EmbeddingSpace`, `PostingLists` and `NeighbourTable` document the other arrays.
    """

    unsold_products: pa.Table  # the `item_id` of the unsold products
    vectors: np.ndarray
    low_support_penalty: np.ndarray  # (1,) float64
    item_statistics: np.ndarray
    known_mask: np.ndarray
    term_vocabulary: pa.Table
    term_weights: np.ndarray
    term_offsets: np.ndarray
    term_ids: np.ndarray
    posting_offsets: np.ndarray
    posting_rows: np.ndarray
    neighbour_rows: np.ndarray
    neighbour_scores: np.ndarray
    content_source_bits: np.ndarray
    proxy_rows: np.ndarray  # (products, PROXY_COUNT) int32: for a product without sales, the nearest with sales; or -1

    @classmethod
    def from_trained_vectors(cls, parts: VersionParts) -> "SimilarityModel":
        """Create a model whose scores are just the cosines of a version's trained vectors."""
        count = len(parts.unit_vectors)
        statistics = np.zeros(count, ITEM_STATISTICS_DTYPE)
        statistics["own"] = statistics["vector_share"] = 1
        return cls(
            unsold_products=parts.items.select(["item_id"])[:0],
            vectors=parts.unit_vectors,
            low_support_penalty=np.zeros(1),
            item_statistics=statistics,
            known_mask=~parts.single_buyer_mask & (parts.neighbour_rows[:, :1] >= 0).any(axis=1),
            term_vocabulary=ProductTerms.from_products(parts.items, []).vocabulary,
            term_weights=np.empty(0, np.float32),
            term_offsets=np.zeros(count + 1, np.int64),
            term_ids=np.empty(0, np.int32),
            posting_offsets=np.zeros(1, np.int64),
            posting_rows=np.empty(0, np.int32),
            neighbour_rows=parts.neighbour_rows,
            neighbour_scores=parts.neighbour_scores,
            content_source_bits=np.zeros((count, 1 + parts.neighbour_rows.shape[1] // 8), np.uint8),
            proxy_rows=np.full((count, PROXY_COUNT), -1, np.int32),
        )

    @classmethod
    def from_version(cls, version: Version, catalogue: Catalogue | None = None) -> "SimilarityModel":
        """Load the model that `catalogue` stores if it was fitted for `version`, or else the version's own."""
        tables = version.parts.tables
        if catalogue and catalogue.manifest.likeness_for == version.name:
            tables = catalogue.parts.tables
        if not any(name.startswith(SIMILARITY_PART_PREFIX) for name in tables):
            return cls.from_trained_vectors(version.parts)
        stored = {name: tables[stored_name] for name, stored_name in STORED_NAMES.items() if name != "vectors"}
        return cls(vectors=tables.get(STORED_NAMES["vectors"], version.parts.unit_vectors), **stored)

    def to_parts(self, version: Version) -> dict[str, Any]:
        """Return the parts to store, by name. `vectors` is omitted if it is the version's `unit_vectors`."""
        return {
            STORED_NAMES[name]: part for name, part in self._asdict().items() if part is not version.parts.unit_vectors
        }

    def build_embedding_space(self, product_count: int) -> EmbeddingSpace:
        """Build a read-only view of the first `product_count` products."""
        return EmbeddingSpace(
            first_row=0,
            vectors=make_readonly(self.vectors[:product_count]),
            # A dtype that is read from a file loses its `aligned` flag, which makes it a different type to Numba.
            item_statistics=make_readonly(self.item_statistics[:product_count].view(ITEM_STATISTICS_DTYPE)),
            term_offsets=make_readonly(self.term_offsets),
            term_ids=make_readonly(self.term_ids),
            term_weights=make_readonly(self.term_weights),
            low_support_penalty=float(self.low_support_penalty[0]),
        )

    def count_fitted_rows(self, item_ids: pa.Array) -> int:
        """Return the length of the common prefix of a product table's `item_ids` and this model's products."""
        unsold_ids = combine_chunks(self.unsold_products["item_id"])
        sold_count = len(self.known_mask) - len(unsold_ids)
        length = min(len(unsold_ids), len(item_ids) - sold_count)
        is_equal = pc.equal(unsold_ids[:length], item_ids[sold_count : sold_count + length])
        return sold_count + int(np.append(is_equal, False).argmin())

    def get_posting_lists(self) -> PostingLists:
        return PostingLists(make_readonly(self.posting_offsets), make_readonly(self.posting_rows))
