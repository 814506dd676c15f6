"""The representation of a list in kernels: an array of `ENTRY_DTYPE` records, best first."""

import numpy as np

from item2vec.index.kernels.jit import inline

SOURCE_NAMES = ("vectors", "ranker", "content", "popular", "rule", "history", "trending", "unknown")
(
    SOURCE_VECTORS,
    SOURCE_RANKER,
    SOURCE_CONTENT,
    SOURCE_POPULAR,
    SOURCE_RULE,
    SOURCE_HISTORY,
    SOURCE_TRENDING,
    SOURCE_UNKNOWN,
) = range(len(SOURCE_NAMES))
ENTRY_DTYPE = np.dtype([("row", np.int32), ("score", np.float32), ("source", np.int32)])
NO_ENTRIES = np.empty(0, ENTRY_DTYPE)
NO_ROWS = np.empty(0, np.int32)


@inline
def set_entry(entries: np.ndarray, index: int, row: int, score: float, source: int) -> None:
    entries[index]["row"], entries[index]["score"], entries[index]["source"] = row, score, source


def make_entries(rows: np.ndarray, scores: np.ndarray | float, source: int) -> np.ndarray:
    entries = np.empty(len(rows), ENTRY_DTYPE)
    entries["row"], entries["score"], entries["source"] = rows, scores, source
    return entries
