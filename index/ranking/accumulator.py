"""A small hash table from an integer key to a row of running sums. It lives for one request."""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline_method, kernel, subroutine
from item2vec.index.kernels.simd import LINE_BYTES, get_address, make_zeros, store_lanes

PRESELECTION_COLUMN = 0  # the preselection score that signals add directly, besides their features


class CandidateAccumulator(NamedTuple):
    """Entries are in insertion order. Whether a key is new is unpredictable, so no method branches on it."""

    slots: np.ndarray  # int32 (a power of two,): entry indices, or -1
    keys: np.ndarray  # int32 (capacity + 1,); keys[-1], which free slots point to, is a sentinel: the key to find
    values: np.ndarray  # float32 (capacity + 1, columns)
    key_count: np.ndarray  # int32 (1,)

    @inline_method
    def find_key_slot(self, key: int) -> np.uint64:
        mask = np.uint64(len(self.slots) - 1)
        slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40) & mask
        self.keys[-1] = key
        while self.keys[self.slots[slot]] != key:
            slot = (slot + np.uint64(1)) & mask
        return slot

    @inline_method
    def find_key(self, key: int) -> int:
        """Return the entry index of `key`, or -1."""
        return int(self.slots[self.find_key_slot(key)])

    @inline_method
    def insert_key(self, key: int) -> np.uint64:
        """Return the entry index of `key`, inserting it if it is new. Its values are not initialised."""
        slot, key_count = self.find_key_slot(key), np.uint32(self.key_count[0])
        entry = min(np.uint32(self.slots[slot]), key_count)
        self.slots[slot], self.keys[entry], self.key_count[0] = entry, key, key_count + (entry == key_count)
        return np.uint64(entry)

    @inline_method
    def get_or_insert(self, key: int) -> np.uint64:
        """Return the entry index of `key`, inserting zeros if it is new. Requires a multiple of LANES columns."""
        free_address = get_address(self.values) + self.key_count[0] * self.values.strides[0]
        store_lanes(free_address, 0, make_zeros(0))  # outside the loop, which LLVM turns into a memset call
        for offset in range(LINE_BYTES, self.values.strides[0], LINE_BYTES):
            store_lanes(free_address, offset, make_zeros(0))
        return self.insert_key(key)

    @inline_method
    def add_candidate(self, row: int, score: float) -> None:
        """Add `score` to an item's preselection score. A score of 1 exceeds all but the strongest summed evidence."""
        self.values[self.get_or_insert(row), PRESELECTION_COLUMN] += score


@subroutine
def create_accumulator(capacity: int, column_count: int, min_slots: int) -> CandidateAccumulator:
    """Create an accumulator for up to `capacity` keys. A larger `min_slots` makes probing faster."""
    slot_count = 64
    while slot_count < max(min_slots, capacity + capacity // 8 + 1):
        slot_count *= 2
    values = np.empty((capacity + 1, column_count), np.float32)
    return CandidateAccumulator(
        np.full(slot_count, -1, np.int32), np.empty(capacity + 1, np.int32), values, np.zeros(1, np.int32)
    )


@kernel
def deduplicate_rows(rows: np.ndarray) -> np.ndarray:
    """Return the distinct int32 `rows`, in order of first occurrence."""
    accumulator = create_accumulator(len(rows), 0, 2 * len(rows))
    for row in rows:
        accumulator.insert_key(row)
    return accumulator.keys[: accumulator.key_count[0]]
