"""Preselection: choose which of the signals' candidates the network scores."""

from typing import NamedTuple

import numpy as np

from item2vec.index.catalogue.eligibility import find_next_eligible, is_eligible
from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.kernels.simd import compute_dot
from item2vec.index.kernels.top_k import select_top_k
from item2vec.index.ranking.accumulator import CandidateAccumulator

SHORTLIST_SIZE = 144


class Candidates(NamedTuple):
    rows: np.ndarray  # int32 (candidates,)
    history_indices: np.ndarray  # int32 (candidates,): indices into the query's history, or -1


@inline
def _fill_history_indices(
    accumulator: CandidateAccumulator, history_rows: np.ndarray, history_indices: np.ndarray
) -> None:
    for index, row in enumerate(history_rows):
        entry = accumulator.find_key(row)
        if entry >= 0:
            history_indices[entry] = index


@subroutine
def build_candidates(accumulator: CandidateAccumulator, entries: np.ndarray, history_rows: np.ndarray) -> Candidates:
    """Build candidates from int32 accumulator `entries`, for a customer who has bought `history_rows`."""
    rows, history_indices = np.empty(len(entries), np.int32), np.empty(len(entries), np.int32)
    indices_by_entry = np.full(accumulator.key_count[0], -1, np.int32)
    _fill_history_indices(accumulator, history_rows, indices_by_entry)
    for n in range(len(entries)):
        rows[n], history_indices[n] = accumulator.keys[entries[n]], indices_by_entry[entries[n]]
    return Candidates(rows, history_indices)


@inline
def _compute_preselection_scores(
    accumulator: CandidateAccumulator,
    weights: np.ndarray,
    eligible_mask: np.ndarray,
    excluded_rows: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Set each entry's score in `scores`, or -inf if it is ineligible. Return the number of eligible entries."""
    eligible_count = 0
    for n in range(accumulator.key_count[0]):
        score = compute_dot(accumulator.values, n, weights, 0)
        scores[n] = score if eligible_mask[np.uint32(accumulator.keys[n])] else -np.inf
        eligible_count += eligible_mask[np.uint32(accumulator.keys[n])]
    for row in excluded_rows:
        entry = accumulator.find_key(row)
        if entry >= 0 and scores[entry] != -np.inf:
            scores[entry] = -np.inf
            eligible_count -= 1
    return eligible_count


@inline
def _add_best_sellers(
    accumulator: CandidateAccumulator,
    count: int,
    sold_count: int,
    eligible_mask: np.ndarray,
    excluded_rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Insert up to `count` eligible best sellers that are not yet candidates, with a score of 0."""
    row = find_next_eligible(eligible_mask, 0)
    while count > 0 and row < sold_count:
        if accumulator.find_key(row) < 0 and is_eligible(eligible_mask, excluded_rows, row):
            scores[accumulator.get_or_insert(row)] = 0
            count -= 1
        row = find_next_eligible(eligible_mask, row + 1)


@subroutine
def select_shortlist(
    accumulator: CandidateAccumulator,
    weights: np.ndarray,
    sold_count: int,
    eligible_mask: np.ndarray,
    excluded_rows: np.ndarray,
) -> np.ndarray:
    """Return the int32 indices of the SHORTLIST_SIZE best eligible entries, adding best sellers if there are too few.

    An entry's preselection score is the dot product of its values and `weights`, which is float32 (columns,).
    """
    scores = np.empty(accumulator.key_count[0] + SHORTLIST_SIZE, np.float32)
    eligible_count = _compute_preselection_scores(accumulator, weights, eligible_mask, excluded_rows, scores)
    _add_best_sellers(accumulator, SHORTLIST_SIZE - eligible_count, sold_count, eligible_mask, excluded_rows, scores)
    return select_top_k(scores[: accumulator.key_count[0]], SHORTLIST_SIZE)
