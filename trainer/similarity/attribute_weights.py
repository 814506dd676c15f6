"""Weights of facets and terms, learnt from their *coherence*: the mean cosine between the trained vectors of products
that share a term.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from item2vec.index.catalogue.text.terms import Facet, ProductTerms, get_facet_slices
from item2vec.index.kernels.strings import combine_chunks, find_indices

PRIOR_WEIGHT, PRIOR_WEIGHT_STD = 0.05, 0.05  # the normal prior on the weight of a text column
MIN_TEXT_WEIGHT = 0.005  # so that text still describes products where sales give no evidence
MIN_NUMERIC_Z_SCORE = 4  # required of numeric and date columns, most of which are unrelated to similarity
MIN_RELATIVE_WEIGHT = 0.08  # relative to the best facet's weight; weaker facets are dropped
MIN_RELATIVE_TITLE_WEIGHT = 0.2  # relative to the best facet's weight; title facets are raised to it
MIN_SHARED_VALUE_FRACTION = 0.1  # a facet with fewer shared values is treated as a serial number
END_WORD_FACTOR = 0.5  # the weight of a title's first or last word, relative to the same word anywhere in it
# The first word is preferred to the last only by this ratio, because a leading brand is as coherent as a noun.
MIN_FIRST_WORD_RATIO = 1.25
# A term's weight is its coherence and its IDF to these powers. A common word is mostly filler; a common value is not.
COHERENCE_EXPONENT, WORD_IDF_EXPONENT, VALUE_IDF_EXPONENT = 0.25, 1.1, 0.3
# A title word is also weighted by (offset + the fraction of its titles in which it is the head noun) ** exponent.
HEAD_NOUN_EXPONENT, HEAD_NOUN_OFFSET = 0.4, 0.1
HEAD_NOUN_PRIOR, HEAD_NOUN_PRIOR_COUNT = 0.2, 2  # smoothing of that fraction, for words that are in few titles
TITLE_WORDS, TITLE_FIRST_WORD, TITLE_LAST_WORD = (
    Facet("title", reading) for reading in ("words", "first word", "last word")
)
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")


class TermCoherence(NamedTuple):
    """Sums over the pairs of products that share each term, weighted by their support. All arrays are (terms,)."""

    cosine_sums: np.ndarray
    pair_weights: np.ndarray
    support_sums: np.ndarray  # over products, not pairs
    null_variance: np.ndarray  # of `cosine_sums`, if the term were assigned at random

    @classmethod
    def from_term_matrix(cls, matrix: sparse.csr_array, vectors: np.ndarray, support: np.ndarray) -> "TermCoherence":
        """Compute the sums from a binary (products, terms) `matrix`, unit `vectors` and `support` (products,)."""
        by_term = matrix.T.tocsr()
        sums, squares, fourth_powers = (by_term @ support.astype(np.float64) ** power for power in (1, 2, 4))
        shared_terms = np.flatnonzero(np.diff(by_term.indptr) > 1)
        vector_sums, cosine_sums = by_term[shared_terms] @ (vectors * support[:, None]), np.zeros(len(sums))
        cosine_sums[shared_terms] = np.einsum("ij,ij->i", vector_sums, vector_sums) - squares[shared_terms]
        mean_squared_cosine = np.sum((vectors.T @ vectors / max(len(vectors), 1)) ** 2)  # of a random pair
        return cls(
            cosine_sums=cosine_sums,
            pair_weights=np.maximum(sums**2 - squares, 0),
            support_sums=sums,
            null_variance=2 * mean_squared_cosine * np.abs(squares**2 - fourth_powers),
        )

    def estimate_mean_cosine(self, span: slice) -> tuple[float, float]:
        """Estimate the mean cosine of two products that share one of the terms in `span`, and its standard error."""
        weights = 1 / np.maximum(self.support_sums[span], 1e-9)
        total = weights @ self.pair_weights[span]
        if total < 1e-6:
            return 0.0, 1.0
        return weights @ self.cosine_sums[span] / total, np.sqrt(weights**2 @ self.null_variance[span]) / total


def compute_posterior_weight(mean: float, standard_error: float) -> float:
    """Shrink a measured `mean` cosine towards `PRIOR_WEIGHT`, according to its `standard_error`."""
    reliability = PRIOR_WEIGHT_STD**2 / (PRIOR_WEIGHT_STD**2 + standard_error**2)
    return max(reliability * mean + (1 - reliability) * PRIOR_WEIGHT, MIN_TEXT_WEIGHT)


def _compute_facet_weight(
    facet: Facet, texts: pa.ChunkedArray, counts: np.ndarray, mean: float, standard_error: float
) -> float:
    if facet.column != "title" and counts[counts > 1].sum() < MIN_SHARED_VALUE_FRACTION * counts.sum():
        return 0.0
    if facet.reading in ("number", "band") or _DATE_PATTERN.match(texts[int(counts.argmax())].as_py()):
        return mean if mean > max(MIN_NUMERIC_Z_SCORE * standard_error, MIN_TEXT_WEIGHT) else 0.0
    return compute_posterior_weight(mean, standard_error)


def compute_facet_weights(terms: ProductTerms, coherence: TermCoherence, embedding_weight: float) -> dict[Facet, float]:
    """Return the weight of each informative facet. Of the title's first and last word, only the head noun is kept."""
    counts = np.bincount(terms.term_ids, minlength=len(terms.vocabulary))
    weights = {
        facet: _compute_facet_weight(
            facet, terms.vocabulary["text"][span], counts[span], *coherence.estimate_mean_cosine(span)
        )
        for facet, span in get_facet_slices(terms.vocabulary).items()
    }
    is_noun_first = weights.get(TITLE_FIRST_WORD, 0) > MIN_FIRST_WORD_RATIO * weights.get(TITLE_LAST_WORD, 0)
    weights.pop(TITLE_LAST_WORD if is_noun_first else TITLE_FIRST_WORD, None)
    max_weight = max([embedding_weight, *weights.values()])
    weights |= {
        facet: max(weight, MIN_RELATIVE_TITLE_WEIGHT * max_weight)
        for facet, weight in weights.items()
        if facet.column == "title"
    }
    return {facet: weight for facet, weight in weights.items() if weight > MIN_RELATIVE_WEIGHT * max_weight}


def _compute_head_noun_factors(terms: ProductTerms, counts: np.ndarray, words: slice, head_words: slice) -> np.ndarray:
    """Compute a factor, with mean 1, for each title word, from how often it is a title's head noun.

    `mug` identifies the product type at any position in a title, and `red` never does.
    """
    texts = combine_chunks(terms.vocabulary["text"])
    head_indices = find_indices(texts[words], texts[head_words])
    head_counts = np.where(head_indices >= 0, counts[head_words][head_indices], 0)
    fractions = (head_counts + HEAD_NOUN_PRIOR * HEAD_NOUN_PRIOR_COUNT) / (counts[words] + HEAD_NOUN_PRIOR_COUNT)
    factors = (HEAD_NOUN_OFFSET + fractions) ** HEAD_NOUN_EXPONENT
    return np.asarray(factors / np.average(factors, weights=counts[words]))


def compute_term_weights(
    terms: ProductTerms, coherence: TermCoherence, facet_weights: dict[Facet, float]
) -> np.ndarray:
    """Compute the float32 weight of sharing each term. A term's coherence is smoothed towards its facet's weight."""
    counts = np.bincount(terms.term_ids, minlength=len(terms.vocabulary))
    idf = 1 + np.log(len(terms.offsets) / (1 + counts))
    weights, spans = np.zeros(len(counts), np.float32), get_facet_slices(terms.vocabulary)
    for facet, weight in facet_weights.items():
        span = spans[facet]
        smoothed = np.maximum((coherence.cosine_sums[span] + weight) / (coherence.pair_weights[span] + 1), weight / 10)
        facet_factor = weight / (weight + max(facet_weights.values()) / 10)
        if facet in (TITLE_FIRST_WORD, TITLE_LAST_WORD):
            facet_factor *= END_WORD_FACTOR
        rarity = idf[span] ** (WORD_IDF_EXPONENT if "word" in facet.reading else VALUE_IDF_EXPONENT)
        weights[span] = facet_factor * smoothed**COHERENCE_EXPONENT * rarity / np.average(rarity, weights=counts[span])
    for head_facet in facet_weights.keys() & {TITLE_FIRST_WORD, TITLE_LAST_WORD}:
        weights[spans[TITLE_WORDS]] *= _compute_head_noun_factors(terms, counts, spans[TITLE_WORDS], spans[head_facet])
    return weights
