"""The ranker's signals. To add one, write its module here and append it to `SIGNALS`."""

from item2vec.index.ranking.signals import (
    attributes,
    ease,
    history_pairs,
    pairs,
    purchases,
    repurchase,
    request_context,
    sales,
    seen,
    session_knn,
    vectors,
)

# This order determines the order of the features, and so the rounding of scores. Weights are stored by feature name.
SIGNALS = (
    sales.SIGNAL,
    attributes.SIGNAL,
    request_context.SIGNAL,
    repurchase.SIGNAL,
    pairs.SIGNAL,
    history_pairs.SIGNAL,
    session_knn.SIGNAL,
    purchases.SIGNAL,
    ease.SIGNAL,
    seen.SIGNAL,
    vectors.SIGNAL,
)
