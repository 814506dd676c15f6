"""Items whose recent sales exceed their usual rate."""

import numpy as np
import orjson

from item2vec.index.catalogue.eligibility import filter_eligible_entries
from item2vec.index.kernels.entries import SOURCE_TRENDING, make_entries
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.sources.base import BaseSource, ExplanationJson
from item2vec.index.retrieval.trending import TrendRanking


class TrendingSource(BaseSource):
    explained_sources = (SOURCE_TRENDING,)

    def __init__(self, model: ServingModel) -> None:
        super().__init__(model)
        self.note = model.trending.unavailable_reason

    def _get_trend(self, query: ResolvedQuery) -> TrendRanking:
        return query.activity.trend or self.model.trending.trained_ranking

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        trend = self._get_trend(query)
        return filter_eligible_entries(
            make_entries(trend.rows, trend.scores, SOURCE_TRENDING), eligible_mask, excluded_rows, k
        )

    def explain_entries(
        self, query: ResolvedQuery, entries: np.ndarray, include_private: bool
    ) -> list[ExplanationJson]:
        trend = self._get_trend(query)
        evidence = [trend.get_evidence(row)._asdict() if include_private else {} for row in entries["row"]]
        return [orjson.dumps({"signal": "trending", "item_id": None, **members}) for members in evidence]
