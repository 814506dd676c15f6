"""The eligibility test that every entry of every list must pass.

`eligible_mask` is bool (item_count + LINE_BYTES,). The padding is false, so that SIMD loads can pass the last item.
`excluded_rows` is the sorted integer array of the rows that one request excludes.
"""

import numpy as np

from item2vec.index.kernels.entries import ENTRY_DTYPE
from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.kernels.simd import LINE_BYTES, compare_bytes, count_trailing_zeros, get_address


def create_mask(item_count: int, value: bool) -> np.ndarray:
    """Return a padded mask with `value` for each item."""
    mask = np.zeros(item_count + LINE_BYTES, np.bool_)
    mask[:item_count] = value
    return mask


def add_excluded_rows(excluded_rows: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a new sorted array of `excluded_rows` and `rows`."""
    rows = np.concatenate([excluded_rows, rows])
    rows.sort()
    return rows


@inline
def is_eligible(eligible_mask: np.ndarray, excluded_rows: np.ndarray, row: int) -> bool:
    low, high = 0, len(excluded_rows)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if excluded_rows[middle] < row else (low, middle)
    return bool(eligible_mask[row]) and not (low < len(excluded_rows) and excluded_rows[low] == row)


@inline
def find_next_eligible(eligible_mask: np.ndarray, row: int) -> int:
    """Return the first row at or after `row` that is set in `eligible_mask`, or the mask's length if none is."""
    while row < len(eligible_mask) - LINE_BYTES:
        match_bits = compare_bytes(get_address(eligible_mask), row, 1)
        if match_bits:
            return row + count_trailing_zeros(match_bits)
        row += LINE_BYTES
    return len(eligible_mask)


@kernel
def find_eligible_rows(eligible_mask: np.ndarray, excluded_rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return the first `max_count` eligible rows as int32. Rows are ordered by popularity."""
    rows, count, row = np.empty(max_count, np.int32), 0, find_next_eligible(eligible_mask, 0)
    while count < max_count and row < len(eligible_mask):
        rows[count] = row
        count += is_eligible(eligible_mask, excluded_rows, row)
        row = find_next_eligible(eligible_mask, row + 1)
    return rows[:count]


@kernel
def filter_eligible_entries(
    entries: np.ndarray, eligible_mask: np.ndarray, excluded_rows: np.ndarray, max_count: int
) -> np.ndarray:
    """Return the first `max_count` eligible `entries`, an array of ENTRY_DTYPE."""
    filtered, count = np.empty(min(max_count, len(entries)), ENTRY_DTYPE), 0
    for entry in entries:
        if count < max_count and is_eligible(eligible_mask, excluded_rows, entry["row"]):
            filtered[count] = entry
            count += 1
    return filtered[:count]


@kernel
def apply_code_ranges(eligible_mask: np.ndarray, codes: np.ndarray, ranges: np.ndarray, is_inclusive: bool) -> None:
    """Restrict `eligible_mask`, in place, to the rows whose code is in one of `ranges`.

    `codes` is int32 (item_count,), and `ranges` is int64 (range_count, 2) of half-open (start, stop). If `is_inclusive`
    is false, keep the rows outside all ranges instead.
    """
    in_range = np.zeros(len(codes), np.bool_)
    for i in range(len(ranges)):
        start, stop = np.int32(ranges[i, 0]), np.int32(ranges[i, 1])
        for row in range(len(codes)):
            in_range[row] |= (codes[row] >= start) & (codes[row] < stop)
    for row in range(len(codes)):
        eligible_mask[row] &= in_range[row] == is_inclusive
