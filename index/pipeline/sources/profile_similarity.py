"""Items similar to the cart or, without one, to the customer's latest purchases.

This source orders the cold-start items, which have no sales for the ranker to use.
"""

import numpy as np

from item2vec.index.pipeline.query import ResolvedQuery
from item2vec.index.pipeline.sources import neighbours

MAX_RECENT_PURCHASES = 20


class ProfileSimilaritySource(neighbours.NeighbourSource):
    def get_query_rows(self, query: ResolvedQuery) -> np.ndarray:
        return query.rows if len(query.rows) else query.history.rows[:MAX_RECENT_PURCHASES][::-1].copy()
