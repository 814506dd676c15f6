"""EASE (Steck 2019): a linear regression of each best seller on the others. It discounts redundant cart items."""

import numpy as np

from item2vec.index.kernels.jit import inline
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal, TableSpec
from item2vec.index.ranking.query import RankerQuery

QUANTIZATION_SCALE = 20_000  # a stored int16 is the weight times this

TABLES = {"ease_weights": TableSpec("regression", np.int16, 2)}
FEATURES = (
    Feature("regression", "bought_together", prior_weight=2.0),
    Feature("positive_regression", "bought_together", is_log_scaled=True),
)
EASE_SCORE, POSITIVE_EASE_SCORE = range(len(FEATURES))


@inline
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    weights, scale = tables.ease_weights, np.float32(1 / QUANTIZATION_SCALE / np.sqrt(max(len(query.cart), 1)))
    for item in query.cart:
        if item < len(weights):
            for n, row in enumerate(candidates.rows):
                if row < len(weights):
                    features[EASE_SCORE, n] += weights[item, row] * scale
    for n in range(len(candidates.rows)):
        features[POSITIVE_EASE_SCORE, n] = max(features[EASE_SCORE, n], 0)


SIGNAL = Signal(TABLES, features=FEATURES, compute_features=compute_features)
