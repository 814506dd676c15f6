"""Fits the item-item weights of EASE (Steck 2019) for the best sellers."""

import numpy as np
from scipy.linalg import lapack

from item2vec.index.kernels.jit import kernel
from item2vec.index.ranking.signals.ease import QUANTIZATION_SCALE
from item2vec.trainer.core.sentences import Sentences
from item2vec.trainer.ranking.sales import compute_time_decay

MAX_ITEMS = 3000  # inverting the matrix takes half a second at this size, and the cost is cubic
L2_PENALTY = 30
HALF_LIFE_YEARS = 0.4


@kernel
def _accumulate_gram_matrix(
    items: np.ndarray, offsets: np.ndarray, decay_weights: np.ndarray, item_count: int
) -> np.ndarray:
    """Return X'WX as float32 (item_count, item_count), ignoring items with higher indices.

    A sentence's weight is its entry in `decay_weights`, float32 (sentences,), divided by the square root of its length.
    """
    gram, basket = np.zeros((item_count, item_count), np.float32), np.empty(item_count, np.uint32)
    for sentence in range(len(decay_weights)):
        count = 0
        for position in range(offsets[sentence], offsets[sentence + 1]):
            if items[position] < item_count:
                basket[count] = items[position]
                count += 1
        weight = np.float32(decay_weights[sentence] / np.sqrt(offsets[sentence + 1] - offsets[sentence]))
        for i in range(count):
            for j in range(count):
                gram[basket[i], basket[j]] += weight
    return gram


def compute_gram_matrix(sentences: Sentences, ages: np.ndarray) -> np.ndarray:
    """Return X'WX for the best sellers, where small and recent baskets weigh more. It is empty for sequences."""
    if sentences.is_ordered:
        return np.zeros((0, 0), np.float32)
    return _accumulate_gram_matrix(
        sentences.items,
        sentences.offsets,
        compute_time_decay(ages, HALF_LIFE_YEARS),
        min(MAX_ITEMS, sentences.item_count),
    )


def fit_weights(gram: np.ndarray) -> np.ndarray:
    """Return B = I - P / diag(P), quantized to int16, where P is the inverse of the regularised `gram`."""
    if not len(gram):
        return np.zeros((0, 0), np.int16)
    regularised = gram.copy().T  # symmetric, so this gives LAPACK its column order without a slow transposing copy
    # The term proportional to the diagonal keeps the float32 factorisation stable.
    regularised[np.diag_indices(len(gram))] += L2_PENALTY + 1e-3 * gram.diagonal()
    upper = lapack.spotri(lapack.spotrf(regularised, overwrite_a=True)[0], overwrite_c=True)[0]
    weights = np.add(upper.T, upper, order="C")
    weights *= -QUANTIZATION_SCALE / upper.diagonal()
    np.fill_diagonal(weights, 0)
    return np.clip(weights, -32767, 32767, out=weights).astype(np.int16)
