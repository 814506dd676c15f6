"""Top-k selection and sorting. Heaps are min-heaps, so the root is the worst entry."""

import numpy as np

from item2vec.index.kernels.jit import inline, subroutine
from item2vec.index.kernels.simd import LANES, get_address, load_lanes, make_zeros, select_greater, store_lanes


@inline
def replace_heap_root(scores: np.ndarray, rows: np.ndarray, start: int, size: int, score: float, row: int) -> None:
    """Replace the root of the heap in `scores[start:start + size]` and `rows[start:start + size]`, and sift down."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        child += scores[np.uint64(start + min(child + 1, size - 1))] < scores[np.uint64(start + child)]
        if scores[np.uint64(start + child)] >= score:
            break
        scores[np.uint64(start + node)] = scores[np.uint64(start + child)]
        rows[np.uint64(start + node)] = rows[np.uint64(start + child)]
        node = child
    scores[np.uint64(start + node)], rows[np.uint64(start + node)] = score, row


@inline
def sort_heap(scores: np.ndarray, rows: np.ndarray, start: int, size: int) -> None:
    """Sort a heap in place by descending score."""
    for end in range(size - 1, 0, -1):
        score, row = scores[start + end], rows[start + end]
        scores[start + end], rows[start + end] = scores[start], rows[start]
        replace_heap_root(scores, rows, start, end, score, row)


@subroutine
def sort_indices_descending(scores: np.ndarray) -> np.ndarray:
    """Return the int32 indices that stably sort float32 `scores` in descending order. Meant for up to 1,000 scores.

    A score's rank is the number of greater scores, which is counted without branches. Heapsort takes ten times as long.
    """
    ranks, indices = np.zeros(len(scores) + LANES, np.float32), np.empty(len(scores), np.int32)
    for i in range(len(scores)):
        ranks[i] = scores[i]  # padded to whole lanes, and then overwritten with the ranks
    for start in range(0, len(scores), LANES):
        block, count = load_lanes(get_address(ranks), 4 * start), make_zeros(0)
        for other in scores:
            count = select_greater(other, block, count + 1.0, count)
        store_lanes(get_address(ranks), 4 * start, count)
    tie_counts = np.zeros(len(scores), np.int32)
    for i in range(len(scores)):
        rank = np.uint32(ranks[i])
        indices[rank + tie_counts[rank]] = i
        tie_counts[rank] += 1
    return indices


@subroutine
def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the ascending int32 indices of the k highest float32 `scores`, ignoring negative ones.

    Lower indices win ties. Positive floats sort like their bit patterns, so the k-th highest score is found bit by bit,
    with branch-free counts.
    """
    bits, threshold = scores.view(np.int32), np.int32(0)
    for bit in range(30, -1 if len(bits) > k else 30, -1):
        trial_threshold, count = np.int32(threshold | 1 << bit), np.int32(0)
        for i in range(len(bits)):
            count = np.int32(count + np.int32(bits[i] >= trial_threshold))
        threshold = trial_threshold if count >= k else threshold
        if count == k:
            break
    remaining_ties = k
    for i in range(len(bits)):
        remaining_ties -= bits[i] > threshold
    indices, selected_count = np.empty(k + 1, np.int32), 0
    for i in range(len(bits)):
        indices[selected_count] = i
        is_tied = (bits[i] == threshold) & (remaining_ties > 0)
        selected_count, remaining_ties = selected_count + ((bits[i] > threshold) | is_tied), remaining_ties - is_tied
    return indices[:selected_count]


@inline
def sort_range(values: np.ndarray, start: int, end: int) -> None:
    """Shell-sort a short `values[start:end]` in place. Numba's own sort allocates, and takes seconds to compile."""
    gap = 1
    while 9 * gap < end - start:
        gap = 3 * gap + 1
    while gap:
        for i in range(start + gap, end):
            value = values[i]
            while i >= start + gap and values[i - gap] > value:
                values[i] = values[i - gap]
                i -= gap
            values[i] = value
        gap //= 3
