"""Best sellers. Rows are sorted by descending popularity, so the best sellers are the first eligible rows."""

import numpy as np

from item2vec.index.catalogue.eligibility import find_eligible_rows
from item2vec.index.kernels.entries import ENTRY_DTYPE, SOURCE_POPULAR, set_entry
from item2vec.index.kernels.jit import kernel


@kernel
def find_best_sellers(
    popularity: np.ndarray, eligible_mask: np.ndarray, excluded_rows: np.ndarray, k: int
) -> np.ndarray:
    """Return up to `k` entries, scored by `popularity` (sold items,): sales relative to the best seller's.

    Unsold products come last, with a score of 0.
    """
    rows = find_eligible_rows(eligible_mask, excluded_rows, k)
    entries = np.empty(len(rows), ENTRY_DTYPE)
    for index, row in enumerate(rows):
        set_entry(entries, index, row, popularity[row] if row < len(popularity) else 0, SOURCE_POPULAR)
    return entries
