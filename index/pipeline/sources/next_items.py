"""The items that the ranker predicts will be bought next, given a cart and a customer."""

import numpy as np

from item2vec.index.kernels.entries import NO_ENTRIES, SOURCE_RANKER
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.serialization.explanations import explain_ranked_entries
from item2vec.index.pipeline.sources.base import BaseSource, ExplanationJson
from item2vec.index.ranking.history import PurchaseHistory


class NextItemSource(BaseSource):
    explained_sources = (SOURCE_RANKER,)

    def get_history(self, query: ResolvedQuery) -> PurchaseHistory:
        """Return the history to pass to the ranker."""
        return query.history

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        if not self.model.ranker.is_available:
            return NO_ENTRIES
        return self.model.ranker.recommend_items(query.rows, self.get_history(query), eligible_mask, excluded_rows, k)

    def explain_entries(
        self, query: ResolvedQuery, entries: np.ndarray, include_private: bool
    ) -> list[ExplanationJson]:
        return explain_ranked_entries(
            self.model.ranker.packed_tables,
            self.model.renderer.fragments,
            self.model.get_term_locators().ranker,
            query.rows,
            self.get_history(query),
            entries,
            include_private,
        ).splitlines()
