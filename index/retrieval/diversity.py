"""Maximal marginal relevance (Carbonell and Goldstein 1998), with rank as the relevance."""

from collections.abc import Callable

import numpy as np


def rerank_for_diversity(
    get_vectors: Callable[[np.ndarray], np.ndarray], diversity: float, k: int, entries: np.ndarray
) -> None:
    """Overwrite the first `k` of `entries` with a greedy selection; the remaining entries must then be discarded.

    Each step maximizes (1 - diversity) * relevance - diversity * the highest cosine to an entry already selected.
    """
    vectors = get_vectors(entries["row"])
    similarity = diversity * (vectors @ vectors.T)
    relevance = (1 - diversity) * np.linspace(1, 0, len(entries))
    selected, max_similarity = [], np.zeros(len(entries))
    for _ in range(min(k, len(entries))):
        best = int((relevance - max_similarity).argmax())
        selected.append(best)
        relevance[best] = -np.inf
        np.maximum(max_similarity, similarity[best], out=max_similarity)
    entries[: len(selected)] = entries[selected]
