"""The caller's candidates, ranked for a shopper."""

import numpy as np

from item2vec.index.catalogue.eligibility import filter_eligible_entries
from item2vec.index.kernels.entries import SOURCE_POPULAR, make_entries
from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.requests.options import Ranking
from item2vec.index.pipeline.sources import next_items


class CandidateSource(next_items.NextItemSource):
    is_exhaustive = True  # only the candidates are eligible

    def fetch_entries(
        self, query: ResolvedQuery, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
    ) -> np.ndarray:
        assert query.candidate_rows is not None and isinstance(query.options, Ranking)
        entries = self._rank_candidates(query, query.candidate_rows)
        if query.options.keep_order:
            entries = _blend_with_caller_order(entries, query.candidate_rows, query.options.keep_order)
        return filter_eligible_entries(entries, eligible_mask, excluded_rows, k)

    def _rank_candidates(self, query: ResolvedQuery, rows: np.ndarray) -> np.ndarray:
        """Rank `rows` with the first method that applies: the ranker, similarity to the cart, or popularity."""
        model = self.model
        if model.ranker.is_available and (len(query.history.rows) or model.similar_search.known_mask[query.rows].any()):
            return model.ranker.rank_candidates(query.rows, query.history, rows)
        if len(entries := model.similar_search.score_candidates(query.rows, rows)):
            return entries
        popularity = model.version.parts.popularity
        return _sort_by_score(
            make_entries(rows, np.where(rows < len(popularity), popularity.take(rows, mode="clip"), 0), SOURCE_POPULAR)
        )


def _sort_by_score(entries: np.ndarray) -> np.ndarray:
    """Sort by descending score. The sort is stable, so ties keep their order."""
    return entries.take((-entries["score"]).argsort(kind="stable"))


def _blend_with_caller_order(entries: np.ndarray, candidate_rows: np.ndarray, keep_order: float) -> np.ndarray:
    """Sort by the weighted geometric mean of the model's rank and the caller's. The new score is its reciprocal."""
    row_order = np.argsort(candidate_rows)
    caller_ranks = 1.0 + row_order[np.searchsorted(candidate_rows, entries["row"], sorter=row_order)]
    model_ranks = 1.0 + np.arange(len(entries))
    entries["score"] = 1 / (model_ranks ** (1 - keep_order) * caller_ranks**keep_order)
    return _sort_by_score(entries)
