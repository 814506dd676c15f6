"""The machine's peak arithmetic rate and memory bandwidth, measured with the kernels' SIMD operations."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import measure_min_seconds
from item2vec.index.kernels.jit import kernel
from item2vec.index.kernels.simd import (
    LANES,
    LINE_BYTES,
    REGISTER_COUNT,
    accumulate_lanes,
    allocate_aligned,
    fma,
    get_address,
    load_lanes,
    make_strided_tile,
    store_lanes,
)
from item2vec.index.kernels.threads import map_blocks

# Enough independent sums to saturate two FMA pipelines of four stages, and few enough to stay in registers.
ACCUMULATORS = (0,) * min(12, REGISTER_COUNT - 2)
ITERATION_COUNT = 20_000_000
STREAM_BYTES = 2**29  # per thread; far larger than any CPU cache


@kernel
def _multiply_add(values: np.ndarray, iteration_count: int) -> None:
    """Apply `iteration_count` fused multiply-adds to each row of `values`, float32 (len(ACCUMULATORS), LANES)."""
    addresses = make_strided_tile(ACCUMULATORS, get_address(values), LINE_BYTES)
    sums, factor = load_lanes(addresses, 0), load_lanes(addresses[0], 0)
    for _ in range(iteration_count):
        sums = fma(sums, factor, factor)
    store_lanes(addresses, 0, sums)


@kernel
def _add_one(values: np.ndarray) -> None:
    """Increment the aligned float32 array `values` in place, one cache line at a time."""
    for offset in range(0, values.nbytes, LINE_BYTES):
        accumulate_lanes(get_address(values), offset, 1.0)


def _time_on_threads(function: Callable[[int], None], thread_count: int) -> float:
    """Call `function(thread_index)` on `thread_count` threads. Return the shortest duration of six runs."""
    return measure_min_seconds(lambda: map_blocks(lambda index, _: function(index), thread_count, 1, thread_count), 6)


@cache
def measure_peak_fma_rate(thread_count: int) -> float:
    """Return the float32 multiply-adds per second."""
    seconds = _time_on_threads(
        lambda _: _multiply_add(allocate_aligned(len(ACCUMULATORS), LANES), ITERATION_COUNT), thread_count
    )
    return thread_count * ITERATION_COUNT * len(ACCUMULATORS) * LANES / seconds


@cache
def measure_peak_bandwidth(thread_count: int) -> float:
    """Return the bytes per second of a sequential read-modify-write."""
    values = allocate_aligned(thread_count, STREAM_BYTES // 4)
    return values.nbytes / _time_on_threads(lambda index: _add_one(values[index]), thread_count)


def get_last_level_cache_bytes() -> int:
    """Return the size of the largest CPU cache, from Linux's sysfs."""
    size_paths = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return 1024 * max(int(path.read_text().strip().removesuffix("K")) for path in size_paths)
