"""The tree of the hierarchical softmax: an optimal prefix code for the items' counts (Huffman 1952)."""

import numpy as np

from item2vec.index.kernels.jit import kernel


@kernel
def build_huffman_paths(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build each item's path from the root, given its frequency in `counts` (items,).

    Returns uint32 `path_codes` and int64 `offsets` (items + 1,). Item i has `path_codes[offsets[i]:offsets[i + 1]]`,
    and each code is `2 * inner_node + branch`. Inner nodes are numbered by descending weight, so the root is 0.
    """
    item_count = len(counts)
    root = 2 * item_count - 2  # while building, leaves come first, then inner nodes in order of creation
    leaves = np.argsort(counts, kind="mergesort")
    weights = np.concatenate((counts.astype(np.float64), np.zeros(item_count - 1)))
    edge_codes = np.full(root + 1, -1, np.int64)  # of the edge from each node's parent
    next_leaf, next_inner = 0, item_count
    for parent in range(item_count, root + 1):  # inner nodes are created in order of weight, so no heap is needed
        for branch in range(2):
            if next_leaf < item_count and (next_inner == parent or weights[leaves[next_leaf]] <= weights[next_inner]):
                child, next_leaf = leaves[next_leaf], next_leaf + 1
            else:
                child, next_inner = next_inner, next_inner + 1
            weights[parent] += weights[child]
            edge_codes[child] = 2 * (root - parent) + branch

    depths = np.zeros(root + 1, np.int64)
    for node in range(root - 1, -1, -1):
        depths[node] = depths[root - edge_codes[node] // 2] + 1
    offsets = np.zeros(item_count + 1, np.int64)
    offsets[1:] = np.cumsum(depths[:item_count])
    path_codes = np.empty(offsets[-1], np.uint32)
    for item in range(item_count):
        node = item
        for index in range(offsets[item + 1] - 1, offsets[item] - 1, -1):
            path_codes[index] = edge_codes[node]
            node = root - edge_codes[node] // 2
    return path_codes, offsets
