"""Boost rules, which scale scores. `boost_bits` is the uint64 (words,) bitset of the boosts to apply."""

import numpy as np

from item2vec.index.kernels.entries import set_entry
from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.kernels.simd import count_trailing_zeros, get_address, prefetch
from item2vec.index.rules.table import RuleTable

MAX_SCORE = 1e9
ROUNDING_MARGIN = 1e-6  # relative, per boost


@inline
def compute_boosted_score(table: RuleTable, boost_bits: np.ndarray, row: int, score: float) -> float:
    """Return `score` after each boost that targets `row` adds `abs(score) * (factor - 1)`."""
    for word in range(len(boost_bits)):
        bits = np.int64(table.target_bits[row, word] & boost_bits[word])
        while bits:
            factor = table.boost_factors[64 * word + count_trailing_zeros(bits)]
            score = min(max(score + abs(score) * (factor - 1), -MAX_SCORE), MAX_SCORE)
            bits &= bits - 1
    return score


@inline
def compute_boost_upper_bound(table: RuleTable, boost_bits: np.ndarray, score: float) -> float:
    """Return an upper bound on any product's boosted score, given a score of at most `score`. It covers rounding."""
    upper_bound = max(float(score), 0.0)
    for word in range(len(boost_bits)):
        bits = np.int64(boost_bits[word])
        while bits:
            factor = table.boost_factors[64 * word + count_trailing_zeros(bits)]
            if factor > 2:  # negative scores become positive, and lower ones end higher
                return np.inf
            upper_bound *= max(factor, 1) * (1 + ROUNDING_MARGIN)
            bits &= bits - 1
    return upper_bound


@kernel
def apply_boosts(table: RuleTable, boost_bits: np.ndarray, entries: np.ndarray) -> None:
    """Boost `entries` (ENTRY_DTYPE) in place, and reorder them by descending score with a stable insertion sort."""
    for entry in entries:
        prefetch(get_address(table.target_bits), entry["row"] * table.target_bits.strides[0])
    for i in range(len(entries)):
        row, source = entries[i]["row"], entries[i]["source"]
        score = compute_boosted_score(table, boost_bits, row, entries[i]["score"])
        position = i
        while position and entries[position - 1]["score"] < score:
            entries[position] = entries[position - 1]
            position -= 1
        set_entry(entries, position, row, score, source)
