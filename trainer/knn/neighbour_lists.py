"""The running top-k lists of a block of queries."""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline_method
from item2vec.index.kernels.simd import (
    LINE_BYTES,
    allocate_aligned,
    get_address,
    load_broadcast,
    load_lanes,
    select_greater,
    store_lanes,
)


class TopKLists(NamedTuple):
    """Each list is sorted by ascending score and padded with infinity. Shifting SIMD lanes is faster than a heap."""

    scores: np.ndarray  # (queries + 1, width) float32; the extra row is there because `insert` reads one float ahead
    rows: np.ndarray  # (queries + 1, width) int32
    thresholds: np.ndarray  # (queries,) float32: each list's lowest score, contiguous so that they stay in the cache

    @classmethod
    def allocate(cls, query_count: int, k: int) -> "TopKLists":
        scores, rows = allocate_aligned(query_count + 1, k + 1), allocate_aligned(query_count + 1, k + 1).view(np.int32)
        scores[:, :k], scores[:, k:], rows[:] = -np.inf, np.inf, -1
        return cls(scores, rows, scores[:-1, 0].copy())

    def get_sorted_results(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and scores, each (queries, k), best first."""
        return self.rows[:-1, k - 1 :: -1], self.scores[:-1, k - 1 :: -1]

    @inline_method
    def insert(self, query: int, score: float, row_address: int) -> None:
        """Insert the int32 at `row_address` into `query`'s list. Entries below `score` shift down; the lowest drops."""
        list_bytes = self.scores.strides[0]
        scores, rows = get_address(self.scores) + query * list_bytes, get_address(self.rows) + query * list_bytes
        for offset in range(0, list_bytes, LINE_BYTES):
            current, following = load_lanes(scores, offset), load_lanes(scores, offset + 4)
            shifted = select_greater(score, following, load_lanes(rows, offset + 4), load_broadcast(row_address, 0))
            store_lanes(rows, offset, select_greater(score, current, shifted, load_lanes(rows, offset)))
            store_lanes(
                scores,
                offset,
                select_greater(score, current, select_greater(score, following, following, score), current),
            )
        self.thresholds[query] = self.scores[query, 0]
