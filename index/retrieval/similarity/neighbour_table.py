"""Every product's precomputed neighbours. Most requests are answered by scanning one row."""

from typing import NamedTuple

import numpy as np

from item2vec.index.catalogue.eligibility import is_eligible
from item2vec.index.kernels.entries import ENTRY_DTYPE, SOURCE_CONTENT, SOURCE_VECTORS, set_entry
from item2vec.index.kernels.jit import kernel

MAX_COLD_START_NEIGHBOURS = 3  # cold-start items that can be merged into one row


class NeighbourTable(NamedTuple):
    rows: np.ndarray  # (products, width) int32, best first; -1 where there are fewer
    scores: np.ndarray  # (products, width) float32
    content_source_bits: np.ndarray  # (products, bytes) uint8: a set bit for each neighbour with SOURCE_CONTENT
    known_mask: np.ndarray  # (products,) bool: whether the product has sales or content, and so has neighbours
    cold_start_entries: np.ndarray  # (products or 0, MAX_COLD_START_NEIGHBOURS) entries, best first; row 0 means none


@kernel
def lookup_neighbours(
    table: NeighbourTable, row: int, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
) -> np.ndarray:
    """Return the first `k` eligible neighbours of `row` as entries, merged by score with its cold-start entries.

    Returns fewer if the table's row is exhausted, and none for an unknown product. `excluded_rows` is sorted int32.
    """
    entries, count, fitted_count = np.empty(k, ENTRY_DTYPE), 0, len(table.known_mask)
    if row >= fitted_count or not table.known_mask[row]:
        return entries[:0]
    cursor = 0 if len(table.cold_start_entries) else MAX_COLD_START_NEIGHBOURS  # the next cold-start entry
    for rank in range(table.rows.shape[1]):
        neighbour, score = table.rows[row, rank], table.scores[row, rank]
        if count == k or neighbour < 0:
            break
        while (
            cursor < MAX_COLD_START_NEIGHBOURS and count < k and table.cold_start_entries[row, cursor]["score"] > score
        ):
            entry = table.cold_start_entries[row, cursor]
            if entry["row"] > 0 and is_eligible(eligible_mask, excluded_rows, entry["row"]):
                set_entry(entries, count, entry["row"], entry["score"], SOURCE_CONTENT)
                count += 1
            cursor += 1
        if count < k and neighbour < fitted_count and is_eligible(eligible_mask, excluded_rows, neighbour):
            is_content = table.content_source_bits[row, rank >> 3] >> (rank & 7) & 1
            set_entry(entries, count, neighbour, score, SOURCE_CONTENT if is_content else SOURCE_VECTORS)
            count += 1
    return entries[:count]
