"""Thread parallelism. Kernels release the GIL; Numba's `parallel=True` would conflict with FAISS's OpenMP."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib

T = TypeVar("T")


def count_usable_cores() -> int:
    """Return the number of cores available to this process, given its affinity and its container's CPU quota."""
    return int(joblib.cpu_count())


def map_blocks(function: Callable[[int, int], T], count: int, block_size: int, thread_count: int) -> list[T]:
    """Return `function(start, stop)` for each block of `range(count)`, in order.

    An exception or Ctrl-C cancels the blocks that have not started.
    """
    executor = ThreadPoolExecutor(thread_count)
    try:
        return list(
            executor.map(lambda start: function(start, min(start + block_size, count)), range(0, count, block_size))
        )
    finally:
        executor.shutdown(cancel_futures=True)
