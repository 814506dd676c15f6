"""Term embeddings from co-occurrence in orders.

In a small shop most items sell too rarely to train a useful vector, but their terms sell often. These are word
vectors from positive pointwise mutual information (PPMI; Levy and Goldberg 2014), with orders as the contexts.
"""

import numpy as np
from scipy import sparse
from scipy.linalg.blas import ssymv
from scipy.sparse.linalg import LinearOperator, eigsh

from item2vec.trainer.knn.neighbours import normalize_rows

DIMENSIONS = 32
MAX_TERMS = 3000  # the most frequently sold
MAX_TERM_PAIRS = 4e7  # pairs of terms in the same order, summed over the latest orders
MIN_ORDERS = 1000
PMI_SMOOTHING = 0.3
EIGENVALUE_TOLERANCE = 0.1  # relative; a tighter one is slower and gives no better lists
POOLING_STEPS = 2


def _select_latest_orders(rows: np.ndarray, offsets: np.ndarray, term_counts: np.ndarray) -> sparse.csr_array:
    """Build an (orders, products) matrix of the latest orders, within `MAX_TERM_PAIRS` but at least `MIN_ORDERS`."""
    orders = sparse.csr_array((np.ones(len(rows), np.float32), rows, offsets), (len(offsets) - 1, len(term_counts)))
    pair_counts = np.cumsum(np.minimum(orders @ term_counts, MAX_TERMS)[::-1] ** 2)
    return orders[len(pair_counts) - max(int(np.searchsorted(pair_counts, MAX_TERM_PAIRS)), MIN_ORDERS) :]


def _count_cooccurrences(orders: sparse.csr_array, features: sparse.csr_array) -> np.ndarray:
    """Count (terms, terms) co-occurrences in two different products of an order. Large orders have a lower weight."""
    weighted = orders.multiply(np.maximum(np.diff(orders.indptr) - 1, 1).astype(np.float32)[:, None] ** -0.5).tocsr()
    within_product = features.T @ features.multiply(weighted.sum(axis=0)[:, None])
    return np.asarray(np.maximum(((orders @ features).T @ (weighted @ features) - within_product).toarray(), 0))


def _factorize_ppmi(counts: np.ndarray) -> np.ndarray:
    """Compute (terms, DIMENSIONS) unit vectors from the leading eigenvectors of the PPMI matrix of `counts`."""
    totals = counts.sum(axis=1) + 1e-3
    ppmi = np.maximum(
        np.log((counts + PMI_SMOOTHING) / (np.outer(totals, totals / totals.sum()) + PMI_SMOOTHING)), 0, order="F"
    )
    if not ppmi.any():  # `eigsh` raises on a zero matrix
        return np.zeros((len(counts), DIMENSIONS), np.float32)
    # The symmetric product reads half of the matrix. With `ppmi` in Fortran order, BLAS needs no copy.
    operator = LinearOperator(ppmi.shape, lambda vector: ssymv(1, ppmi, vector), dtype=np.float32)
    eigenvalues, eigenvectors = eigsh(operator, DIMENSIONS, tol=EIGENVALUE_TOLERANCE, rng=0)
    return normalize_rows(ppmi @ eigenvectors / np.sqrt(np.abs(eigenvalues) + 1e-6))


def _normalize_centred(vectors: np.ndarray) -> np.ndarray:
    """Mean-centre the non-zero rows and scale them to unit length, in place."""
    is_nonzero = vectors.any(axis=1)
    vectors[is_nonzero] -= vectors[is_nonzero].sum(axis=0) / max(np.count_nonzero(is_nonzero), 1)
    return normalize_rows(vectors)


def _average_over_terms(features: sparse.csr_array, vectors: np.ndarray) -> np.ndarray:
    """Average the product `vectors` for each term, then sum those averages for each product.

    `cheddar` then moves towards `brie` if both occur with `cheese`, and a term that never sold gets a vector too.
    """
    return _normalize_centred(features @ (features.T @ vectors / (features.sum(axis=0)[:, None] + 1)))


def compute_cooccurrence_embeddings(
    features: sparse.csr_array, training_mask: np.ndarray, order_rows: np.ndarray, order_offsets: np.ndarray
) -> np.ndarray | None:
    """Embed each product as the weighted mean of its terms' vectors; None if there are too few orders or terms.

    `features` is (products, terms), and the orders are in CSR form. Only sales of the products in `training_mask`
    are counted. Returns (products, DIMENSIONS) unit vectors.
    """
    if len(order_offsets) <= MIN_ORDERS or features.shape[1] <= DIMENSIONS:
        return None
    term_sales = features.sign().T @ (np.bincount(order_rows, minlength=len(training_mask)) * training_mask)
    frequent_features = features[:, np.sort(np.argsort(-term_sales, kind="stable")[:MAX_TERMS])]
    training_features = frequent_features.multiply(training_mask[:, None]).tocsr()
    training_features.eliminate_zeros()
    orders = _select_latest_orders(order_rows, order_offsets, np.diff(training_features.indptr))
    vectors = _normalize_centred(frequent_features @ _factorize_ppmi(_count_cooccurrences(orders, training_features)))
    for _ in range(POOLING_STEPS):
        vectors = _average_over_terms(features, vectors)
    return vectors
