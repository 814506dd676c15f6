"""An int8 prefilter that rejects (query, vector) pairs before they are scored in float32.

With AVX2 or AVX-512, bytes are multiplied up to four times as fast as floats. A pair is first scored in int8, and
rejected if that score plus an upper bound on the quantization error is below the query's threshold. The search
therefore stays exact.
"""

from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline_method
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    compare_greater,
    convert_byte_sums,
    copy_aligned,
    get_address,
    has_cpu_feature,
    load_address_tile,
    load_broadcast,
    load_lanes,
    make_strided_tile,
    multiply_add_bytes,
)
from item2vec.trainer.knn.panels import PANEL_SIZE, QUERY_TILE, pack_panels

WORD_BYTES = 4  # int8 dimensions in one 32-bit lane
HEADER_WORDS = 2  # words that precede a vector's int8 values in a panel: its initial sum and its scale
MIN_SCALE = 1e-22  # for a zero vector
FLOAT_ERROR = 1e-6  # the rounding error of a float32 inner product of unit vectors
FULL_PANEL_MASK = 2**PANEL_SIZE - 1

HAS_BYTE_PRODUCTS = has_cpu_feature("avx2")
# Without VNNI, `multiply_add_bytes` has two int16 sums in a word, each for half of the dimensions. The limits on the
# values, and on the norm of each half, keep those from overflowing: 2 * 255 * 64 and 181 * 181 are below 2**15.
SUM_DTYPE, MAX_VALUE, MAX_PARTIAL_NORM = (
    (np.int32, 127, np.inf) if has_cpu_feature("avx512vnni") else (np.int16, 64, 181)
)
SUMS_PER_WORD = WORD_BYTES // np.dtype(SUM_DTYPE).itemsize


def compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))


def _compute_partial_sums(vectors: np.ndarray) -> np.ndarray:
    """Return (vectors, SUMS_PER_WORD): the total of the dimensions that go to each of a word's sums."""
    sum_indices = np.arange(vectors.shape[1]) % WORD_BYTES * SUMS_PER_WORD // WORD_BYTES
    return np.asarray(vectors @ np.eye(SUMS_PER_WORD, dtype=np.float32)[sum_indices])


def _quantize(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Approximate each row as scale * int8 values. Returns the values, the scales and bounds on the errors' norms."""
    partial_norms = np.sqrt(_compute_partial_sums(vectors * vectors).max(axis=1))
    rounding_norm = 0.5 * (vectors.shape[1] / SUMS_PER_WORD) ** 0.5  # the most that rounding adds to a partial norm
    scales = np.maximum(np.abs(vectors).max(axis=1) / MAX_VALUE, partial_norms / (MAX_PARTIAL_NORM - rounding_norm))
    scales = np.maximum(scales, MIN_SCALE)
    scaled = vectors / scales[:, None]
    rounded = np.rint(scaled)
    errors = scales * compute_norms(scaled - rounded) + FLOAT_ERROR * compute_norms(vectors)
    return rounded.astype(np.int8), scales, errors


class QuantizedPanels(NamedTuple):
    panels: np.ndarray  # (panels, (HEADER_WORDS + dim / WORD_BYTES) * PANEL_SIZE) words, stored as float32
    max_norm: float  # of the vectors
    max_error: float  # the largest norm of a vector's quantization error

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> "QuantizedPanels":
        """Quantize `vectors`, whose row count is a multiple of `PANEL_SIZE` and whose width one of `WORD_BYTES`."""
        values, scales, errors = _quantize(vectors)
        # These cancel the offset that makes the queries unsigned. They may wrap around, as the running sums do.
        initial_sums = (-128 * _compute_partial_sums(values).astype(np.int32)).astype(SUM_DTYPE)
        words = np.column_stack([initial_sums.view(np.float32), scales, values.view(np.float32)])
        return cls(pack_panels(words), float(compute_norms(vectors).max(initial=0)), float(errors.max(initial=0)))

    @classmethod
    def concatenate(cls, blocks: "list[QuantizedPanels]") -> "QuantizedPanels":
        panels, max_norms, max_errors = zip(*blocks, strict=True)
        return cls(copy_aligned(np.concatenate(panels)), max(max_norms), max(max_errors))


class QuantizedPrefilter(NamedTuple):
    """Passes the pairs whose exact score may exceed the query's threshold.

    Each hit is `(position << PANEL_SIZE) | candidate_bitmask`, where `position` counts the selected queries.
    """

    panels: np.ndarray  # as in `QuantizedPanels`
    query_words: np.ndarray  # (queries, 1 + dim / WORD_BYTES): the threshold in quantized units, then uint8 values
    query_scales: np.ndarray  # (queries,) float32
    error_bounds: np.ndarray  # (queries,) float32: the maximum error of a quantized score, by Cauchy-Schwarz
    query_addresses: np.ndarray  # int64: the selected queries' rows of `query_words`

    @classmethod
    def from_queries(cls, queries: np.ndarray, quantized: QuantizedPanels) -> "QuantizedPrefilter":
        values, scales, errors = _quantize(queries)
        unsigned = values.view(np.uint8) + np.uint8(128)
        return cls(
            panels=quantized.panels,
            query_words=np.column_stack([np.full(len(queries), -np.inf, np.float32), unsigned.view(np.float32)]),
            query_scales=scales,
            error_bounds=errors * quantized.max_norm + (compute_norms(queries) + errors) * quantized.max_error,
            query_addresses=np.empty(len(queries) + len(QUERY_TILE), np.int64),
        )

    @inline_method
    def select_queries(self, query_indices: np.ndarray, start: int, query_count: int) -> None:
        """Select `query_indices[start:start + query_count]` for `filter_tile`, repeating the last one as padding."""
        for n in range(query_count + len(QUERY_TILE)):
            query = query_indices[start + min(n, query_count - 1)]
            self.query_addresses[n] = get_address(self.query_words) + query * self.query_words.strides[0]

    @inline_method
    def set_query_threshold(self, query: int, score: float) -> None:
        self.query_words[query, 0] = (score - self.error_bounds[query]) / self.query_scales[query]

    @inline_method
    def filter_tile(self, panel: int, position: int, hits: np.ndarray, hit_count: np.uint64) -> np.uint64:
        """Append to `hits` (int64) those of the tile of queries at `position`. Returns the new `hit_count`."""
        address = get_address(self.panels) + panel * self.panels.strides[0]
        queries = load_address_tile(QUERY_TILE, self.query_addresses, position)
        left = load_lanes(make_strided_tile(QUERY_TILE, address, 0), 0)  # the initial sums, once for each query
        right = load_lanes(make_strided_tile(QUERY_TILE, address, 0), LINE_BYTES)
        for word in range(self.query_words.shape[1] - 1):
            values, offset = load_broadcast(queries, WORD_BYTES * (1 + word)), 2 * LINE_BYTES * (HEADER_WORDS + word)
            left = multiply_add_bytes(values, load_lanes(address, offset), left)
            right = multiply_add_bytes(values, load_lanes(address, offset + LINE_BYTES), right)
        # Compare sum * the vector's scale with the query's threshold.
        low_bits = compare_greater(
            convert_byte_sums(left) * load_lanes(address, 2 * LINE_BYTES), load_broadcast(queries, 0)
        )
        high_bits = compare_greater(
            convert_byte_sums(right) * load_lanes(address, 3 * LINE_BYTES), load_broadcast(queries, 0)
        )
        for n in range(len(QUERY_TILE)):
            bitmask = low_bits[n] | high_bits[n] << LANES
            hits[hit_count] = (position + n) << PANEL_SIZE | bitmask
            hit_count += np.uint64(bitmask != 0)  # a branch here would be mispredicted
        return hit_count


class PassThroughPrefilter(NamedTuple):
    """Passes every pair. Used on processors that multiply bytes no faster than floats."""

    candidate_bitmask: int = FULL_PANEL_MASK

    @inline_method
    def select_queries(self, query_indices: np.ndarray, start: int, query_count: int) -> None:
        """Do nothing: `filter_tile` does not read the queries."""

    @inline_method
    def set_query_threshold(self, query: int, score: float) -> None:
        """Do nothing: `filter_tile` ignores thresholds."""

    @inline_method
    def filter_tile(self, panel: int, position: int, hits: np.ndarray, hit_count: np.uint64) -> np.uint64:
        for n in range(len(QUERY_TILE)):
            hits[hit_count + np.uint64(n)] = (position + n) << PANEL_SIZE | self.candidate_bitmask
        return hit_count + np.uint64(len(QUERY_TILE))
