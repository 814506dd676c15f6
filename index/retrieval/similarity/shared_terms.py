"""What two products have in common, for `explain`. `fitted` and `cold_start` are `SimilarItemSearch.spaces`."""

import numpy as np

from item2vec.index.catalogue.text.term_locator import TermLocator, has_term
from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.kernels.simd import compute_dot
from item2vec.index.retrieval.similarity.scoring import EmbeddingSpace


@inline
def find_nearest_query_row(fitted: EmbeddingSpace, cold_start: EmbeddingSpace, query_rows: np.ndarray, row: int) -> int:
    """Return the one of `query_rows` (int32, not empty) whose vector has the highest cosine with that of `row`."""
    nearest_row, max_cosine, space = query_rows[0], -np.inf, fitted if row < cold_start.first_row else cold_start
    if len(query_rows) > 1:
        for query_row in query_rows:
            query_space = fitted if query_row < cold_start.first_row else cold_start
            cosine = compute_dot(
                space.vectors, row - space.first_row, query_space.vectors, query_row - query_space.first_row
            )
            if cosine > max_cosine:
                nearest_row, max_cosine = query_row, cosine
    return int(nearest_row)


@subroutine
def _get_term_ids(fitted: EmbeddingSpace, cold_start: EmbeddingSpace, row: int) -> np.ndarray:
    space = fitted if row < cold_start.first_row else cold_start
    return space.term_ids[space.term_offsets[row - space.first_row] : space.term_offsets[row - space.first_row + 1]]


@inline
def _contains_term(term_ids: np.ndarray, term: int) -> bool:
    is_present = False
    for other in term_ids:  # without an early exit, so that the loop is vectorized
        is_present |= other == term
    return is_present


@subroutine
def find_shared_term(
    fitted: EmbeddingSpace,
    cold_start: EmbeddingSpace,
    locator: TermLocator,
    query_row: int,
    row: int,
    include_private: bool,
) -> int:
    """Find the column that adds most to the two rows' term overlap, and return its highest-weighted shared term.

    Returns -1 if they share no term that may be shown.
    """
    weights, query_terms = fitted.term_weights, _get_term_ids(fitted, cold_start, query_row)
    column_sums = np.zeros(len(locator.public_mask), np.float32)
    top_terms = np.full(len(locator.public_mask), -1, np.int32)
    for term in _get_term_ids(fitted, cold_start, row):
        if (
            _contains_term(query_terms, term)
            and has_term(locator, term, query_row, include_private)
            and has_term(locator, term, row, include_private)
        ):
            column = locator.term_columns[term]
            column_sums[column] += weights[term]
            if top_terms[column] < 0 or weights[term] > weights[top_terms[column]]:
                top_terms[column] = term
    best_term, max_sum = -1, -1.0
    for column in range(len(column_sums)):
        if top_terms[column] >= 0 and column_sums[column] > max_sum:
            best_term, max_sum = top_terms[column], column_sums[column]
    return best_term
