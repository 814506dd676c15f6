"""Features of the request, equal for all candidates. They let the hidden layer adapt to the kind of request."""

import numpy as np

from item2vec.index.kernels.jit import inline
from item2vec.index.ranking.candidates import Candidates
from item2vec.index.ranking.declaration import Feature, RankerTables, Signal
from item2vec.index.ranking.query import RankerQuery
from item2vec.index.ranking.signals.sales import LOG_COUNT

FEATURES = (Feature("cart_size", ""), Feature("cart_sales", ""), Feature("customer_orders", ""))
CART_SIZE, CART_SALES, CUSTOMER_ORDERS = range(len(FEATURES))


@inline
def compute_features(tables: RankerTables, query: RankerQuery, candidates: Candidates, features: np.ndarray) -> None:
    log_size, log_orders, log_sales = np.log1p(len(query.cart)), np.log1p(query.history.order_count), 0.0
    for item in query.cart:
        log_sales += tables.sales[item, LOG_COUNT] / len(query.cart)
    for n in range(len(candidates.rows)):
        features[CART_SIZE, n], features[CART_SALES, n], features[CUSTOMER_ORDERS, n] = log_size, log_sales, log_orders


SIGNAL = Signal(features=FEATURES, compute_features=compute_features)
