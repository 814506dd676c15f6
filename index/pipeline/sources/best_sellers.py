"""Best sellers: the last source of most kinds, which fills a list to its requested length."""

import numpy as np

from item2vec.index.kernels.entries import NO_ROWS
from item2vec.index.kernels.jit import compile_entry_point, make_readonly
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.sources.base import BaseSource
from item2vec.index.retrieval.best_sellers import find_best_sellers


class BestSellerSource(BaseSource):
    is_exhaustive = True

    def __init__(self, model: ServingModel) -> None:
        super().__init__(model)
        self._popularity = make_readonly(model.version.parts.popularity)
        self._find_best_sellers = compile_entry_point(
            find_best_sellers, self._popularity, np.empty(0, np.bool_), NO_ROWS, 0
        )

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        return self._find_best_sellers(self._popularity, eligible_mask, excluded_rows, k)
