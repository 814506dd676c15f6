"""Items similar to the query items, by embedding and by content."""

import numpy as np

from item2vec.index.kernels.entries import SOURCE_CONTENT, SOURCE_VECTORS
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.serialization.explanations import explain_similar_entries
from item2vec.index.pipeline.sources.base import BaseSource, ExplanationJson


class NeighbourSource(BaseSource):
    explained_sources = (SOURCE_VECTORS, SOURCE_CONTENT)

    def get_query_rows(self, query: ResolvedQuery) -> np.ndarray:
        """Return the rows that similarity is measured against."""
        return query.rows

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        return self.model.similar_search.find_similar(self.get_query_rows(query), eligible_mask, excluded_rows, k)

    def explain_entries(
        self, query: ResolvedQuery, entries: np.ndarray, include_private: bool
    ) -> list[ExplanationJson]:
        search, fragments, rows = self.model.similar_search, self.model.renderer.fragments, self.get_query_rows(query)
        term_locator = self.model.get_term_locators().similarity
        return explain_similar_entries(
            *search.spaces, fragments, term_locator, rows[search.known_mask[rows]], entries, include_private
        ).splitlines()
