"""The panel layout: `PANEL_SIZE` vectors, transposed, so that each is one SIMD lane and a dimension two cache lines."""

import numpy as np

from item2vec.index.kernels.simd import LANES, REGISTER_COUNT, allocate_aligned

PANEL_SIZE = 2 * LANES  # vectors
# Its length, a compile-time constant, is the number of queries that are scored against a panel together.
QUERY_TILE = (0,) * (REGISTER_COUNT // 4)


def pack_panels(vectors: np.ndarray) -> np.ndarray:
    """Transpose (panels * PANEL_SIZE, columns) 32-bit values into an aligned (panels, columns * PANEL_SIZE) array."""
    count, columns = len(vectors) // PANEL_SIZE, vectors.shape[1]
    panels = allocate_aligned(count, columns * PANEL_SIZE)
    panels.reshape(count, columns, PANEL_SIZE)[:] = vectors.reshape(count, PANEL_SIZE, columns).transpose(0, 2, 1)
    return panels
