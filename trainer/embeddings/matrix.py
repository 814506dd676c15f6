"""One thread's view of a weight matrix: shared without locks, except for local copies of the most frequent rows.

Cores that write to the same cache line stall each other. Rows are sorted by frequency, so each thread keeps its own
copy of the first rows and merges them back: `HOT_ROW_COUNT` rows after every batch, twice as many after every second
batch, and so on.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from item2vec.index.kernels.jit import inline, inline_method
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    copy_aligned,
    fma,
    get_address,
    load_lanes,
    make_strided_tile,
    make_zeros,
    prefetch,
    store_lanes,
    sum_lanes,
)

MAX_LOCAL_ROWS = 8192
HOT_ROW_COUNT = 8
EVENTS_PER_LOCAL_ROW = 128  # in one thread's epoch, so that the last local rows are still merged several times in it
PADDING_SIZE = 128  # elements, so at least 128 bytes: the pair of cache lines that a processor fetches together


def allocate_thread_local(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate zeros with padding on both sides, to prevent false sharing with other threads' arrays."""
    return np.zeros(np.prod(shape) + 2 * PADDING_SIZE, dtype)[PADDING_SIZE:-PADDING_SIZE].reshape(shape)


@inline
def merge_row(shared: int, local: int, base: int, row_bytes: int, damping: float) -> None:
    """Merge a thread's copy of a float32 row into the shared row. `shared`, `local` and `base` are row addresses.

        merged = local + (1 - damping * overlap) * (shared - base)

    `overlap`, from 0 to 1, is the fraction of the other threads' update (shared - base) that this thread's update
    (local - base) repeats. A plain sum overshoots where all threads moved in the same direction, and a mean slows
    the other rows (Gill et al. 2021). All three rows are set to `merged`.
    """
    dot_product = squared_norm = make_zeros(0)
    for offset in range(0, row_bytes, LINE_BYTES):
        remote_update = load_lanes(shared, offset) - load_lanes(base, offset)
        dot_product = fma(load_lanes(local, offset) - load_lanes(base, offset), remote_update, dot_product)
        squared_norm = fma(remote_update, remote_update, squared_norm)
    discount = damping * min(max(sum_lanes(dot_product) / (sum_lanes(squared_norm) + 1e-30), 0.0), 1.0)
    for offset in range(0, row_bytes, LINE_BYTES):
        merged = fma(load_lanes(shared, offset) - load_lanes(base, offset), 1.0 - discount, load_lanes(local, offset))
        store_lanes((shared, local, base), offset, merged)


class ThreadLocalMatrix(NamedTuple):
    shared: np.ndarray  # (rows, width) float32, aligned
    local: np.ndarray  # (local rows, width): this thread's copy of the first rows
    base: np.ndarray  # `local` as it was after the last merge
    # One entry for each cache line of a row. A tuple's length is part of its type, so the width is a constant.
    cache_lines: tuple[int, ...]
    # The `damping` of `merge_row` beyond the hot rows. It is 0 for two threads, which overshoot only in the hot rows.
    overlap_damping: float

    @classmethod
    def from_shared(cls, shared: np.ndarray, thread_count: int, event_count: int) -> "ThreadLocalMatrix":
        """Create a view of `shared` for one of `thread_count` threads that split an epoch of `event_count` events."""
        row_count = min(MAX_LOCAL_ROWS, event_count // thread_count // EVENTS_PER_LOCAL_ROW) if thread_count > 1 else 0
        local, base = copy_aligned(shared[:row_count]), copy_aligned(shared[:row_count])
        return cls(shared, local, base, (0,) * (shared.shape[1] // LANES), 1 - 2 / max(thread_count, 2))

    @inline_method
    def get_row_bytes(self) -> int:
        return len(self.cache_lines) * LINE_BYTES

    @inline_method
    def get_row_address(self, index: int) -> int:
        """Return the address of row `index`: the local copy if there is one, or else the shared row."""
        start = get_address(self.local) if index < len(self.local) else get_address(self.shared)
        return start + index * self.get_row_bytes()

    @inline_method
    def get_line_addresses(self, address: int) -> tuple[int, ...]:
        """Return the address of each cache line of the row at `address`: a tile that loads the row into registers."""
        return make_strided_tile(self.cache_lines, address, LINE_BYTES)

    @inline_method
    def prefetch_matrix_row(self, address: int) -> None:
        for offset in range(0, self.get_row_bytes(), LINE_BYTES):
            prefetch(address, offset)

    @inline_method
    def merge(self, batch_count: int) -> None:
        """Merge the local rows that are due after `batch_count` batches; 0 merges all of them."""
        # `n & -n` is the largest power of two that divides n.
        row_count = (
            min(len(self.local), HOT_ROW_COUNT * (batch_count & -batch_count)) if batch_count else len(self.local)
        )
        row_bytes = self.get_row_bytes()
        for offset in range(0, row_count * row_bytes, row_bytes):
            merge_row(
                get_address(self.shared) + offset,
                get_address(self.local) + offset,
                get_address(self.base) + offset,
                row_bytes,
                1.0 if offset < HOT_ROW_COUNT * row_bytes else self.overlap_damping,
            )
