"""Items by distinct buyer count. They fill `trending`, where best sellers could reflect one customer's orders."""

import numpy as np

from item2vec.index.catalogue.eligibility import filter_eligible_entries
from item2vec.index.kernels.entries import SOURCE_POPULAR, make_entries
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.sources.base import BaseSource


class PopularByBuyersSource(BaseSource):
    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        return filter_eligible_entries(
            make_entries(*self.model.trending.popular_by_buyers, SOURCE_POPULAR), eligible_mask, excluded_rows, k
        )
