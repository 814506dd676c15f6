"""Items bought with the query item more often than with others. The list does not depend on the customer."""

import numpy as np

from item2vec.index.kernels.entries import NO_ENTRIES
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.sources import next_items
from item2vec.index.ranking.history import NO_HISTORY, PurchaseHistory


class BoughtTogetherSource(next_items.NextItemSource):
    def get_history(self, query: ResolvedQuery) -> PurchaseHistory:
        return NO_HISTORY

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        if not self.model.ranker.is_available:
            return NO_ENTRIES
        return self.model.ranker.recommend_bought_together(query.rows, NO_HISTORY, eligible_mask, excluded_rows, k)
