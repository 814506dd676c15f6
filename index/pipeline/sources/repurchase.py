"""For `purchased="only"`: the items that the customer has bought, likeliest repurchase first."""

import numpy as np

from item2vec.index.catalogue.eligibility import filter_eligible_entries
from item2vec.index.kernels.entries import NO_ENTRIES, SOURCE_HISTORY, make_entries
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.sources.base import BaseSource


class RepurchaseSource(BaseSource):
    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        if query.options.purchased != "only":
            return NO_ENTRIES
        rows, scores = self.model.ranker.rank_repurchases(query.history)
        return filter_eligible_entries(make_entries(rows, scores, SOURCE_HISTORY), eligible_mask, excluded_rows, k)
