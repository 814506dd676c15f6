"""SIMD operations on 16 float32 lanes, and aligned matrices. LLVM lowers them to AVX-512, AVX2, SSE or NEON.

Memory is accessed by integer address and byte offset. A *tile* is a tuple of addresses or of lanes. Its length is part
of its type, so an operation on a tile is unrolled and stays in registers; a non-tile argument is broadcast over the
tile. The operations are implemented and documented in `numba_compat/intrinsics.py`; import them from this module.
"""

from typing import Any

import numpy as np

from item2vec.index.kernels.jit import inline
from item2vec.index.kernels.numba_compat.intrinsics import (
    LANES,
    LINE_BYTES,
    accumulate_lanes,
    add_offset,
    compare_bytes,
    compare_greater,
    compute_log,
    compute_sigmoid,
    convert_byte_sums,
    copy_bytes,
    count_trailing_zeros,
    fma,
    get_address,
    has_cpu_feature,
    load_address_tile,
    load_broadcast,
    load_lanes,
    make_strided_tile,
    make_zeros,
    multiply_add_bytes,
    prefetch,
    select_greater,
    select_positive,
    store_lanes,
    sum_lanes,
    sum_tile_lanes,
    sum_weighted,
)

__all__ = [
    "LANES",
    "LINE_BYTES",
    "accumulate_lanes",
    "add_offset",
    "allocate_aligned",
    "compare_bytes",
    "compare_greater",
    "compute_dot",
    "compute_log",
    "compute_sigmoid",
    "convert_byte_sums",
    "copy_aligned",
    "copy_bytes",
    "count_trailing_zeros",
    "fma",
    "get_address",
    "has_cpu_feature",
    "load_address_tile",
    "load_broadcast",
    "load_lanes",
    "make_strided_tile",
    "make_zeros",
    "multiply_add_bytes",
    "prefetch",
    "select_greater",
    "select_positive",
    "store_lanes",
    "sum_lanes",
    "sum_tile_lanes",
    "sum_weighted",
]

# How many sets of lanes fit in the vector registers: 32 with AVX-512, and 8 with AVX2 (16 x 8 floats) or NEON (32 x 4).
# A loop whose tiles need more spills them to memory. Results must not depend on this, only speed.
REGISTER_COUNT = 32 if has_cpu_feature("avx512f") else 8
LANE_TILE = (0,) * LANES  # the template of a tile with one element per lane


def allocate_aligned(row_count: int, dim: int) -> np.ndarray:
    """Return a float32 matrix of zeros whose rows start on cache lines. `dim` is rounded up to a multiple of LANES."""
    width = -(-dim // LANES) * LANES
    buffer = np.zeros(row_count * width + LANES, np.float32)
    start = -buffer.ctypes.data % LINE_BYTES // buffer.itemsize
    return buffer[start : start + row_count * width].reshape(row_count, width)


def copy_aligned(vectors: np.ndarray) -> np.ndarray:
    """Copy a matrix into one from `allocate_aligned`, padding its rows with zeros."""
    copy = allocate_aligned(*vectors.shape)
    copy[:, : vectors.shape[1]] = vectors
    return copy


@inline
def compute_dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Return `a[i] . b[j]`, for contiguous float32 matrices of one width, which is a multiple of LANES."""
    row_bytes = a.strides[0]
    return sum_lanes(compute_partial_dots(get_address(a) + i * row_bytes, get_address(b) + j * row_bytes, row_bytes))


@inline
def compute_partial_dots(rows: Any, vector: int, row_bytes: int) -> Any:
    """Return lanes that add up to a dot product, or a tile of them if `rows` is a tile.

    `rows` and `vector` are addresses.
    """
    sums = make_zeros(rows)
    for offset in range(0, row_bytes, LINE_BYTES):
        sums = fma(load_lanes(rows, offset), load_lanes(vector, offset), sums)
    return sums


@inline
def compute_lane_dots(rows: tuple[int, ...], vector: int, row_bytes: int) -> Any:
    """Return lanes with the dot product of `vector` and each of LANES `rows`; see `compute_partial_dots`."""
    if REGISTER_COUNT > LANES:
        return sum_tile_lanes(compute_partial_dots(rows, vector, row_bytes))
    return sum_tile_lanes(  # tiles are tuples, so `+` concatenates them
        compute_partial_dots(rows[:4], vector, row_bytes)
        + compute_partial_dots(rows[4:8], vector, row_bytes)
        + compute_partial_dots(rows[8:12], vector, row_bytes)
        + compute_partial_dots(rows[12:], vector, row_bytes)
    )
