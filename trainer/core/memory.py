"""Memory management: reduces peak usage, and estimates in advance whether a job fits in memory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow as pa

from item2vec.index.core.errors import InputError

BASE_MEMORY_BYTES = 250e6  # the imported libraries
RANKER_MEMORY_BYTES = 500e6  # upper bound for the ranker's training cases and fixed-size tables
READ_BYTES_PER_ROW = 48
TRAINING_BYTES_PER_EVENT = 24


def release_unused_memory() -> None:
    """Return freed heap memory to the operating system, so that it does not add to the next stage's peak."""
    pa.system_memory_pool().release_unused()


@contextmanager
def use_system_allocator() -> Iterator[None]:
    """Make Arrow use `malloc`. Its default pool retains freed memory, which adds a third to the peak of reading."""
    previous_pool = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(previous_pool)


def get_memory_limit(limit_gb: float | None) -> float:
    """Return the limit in bytes: `limit_gb` if set, otherwise the lower of physical memory and the cgroup limit."""
    if limit_gb:
        return limit_gb * 1e9
    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return float(min(limits))


def estimate_training_memory(event_count: int, item_count: int, dim: int, vectors_only: bool) -> float:
    """Estimate the peak memory of training in bytes, from the measurements in docs/scale.md.

    Each item needs five float32 vectors of `dim` elements, its neighbour list and its item pairs.
    """
    ranker_bytes = (
        0
        if vectors_only
        else min(RANKER_MEMORY_BYTES, 5000 * event_count) + 16 * min(100 * item_count, 4 * event_count)
    )
    return (
        BASE_MEMORY_BYTES
        + TRAINING_BYTES_PER_EVENT * event_count
        + item_count * (20 * max(dim, 16) + 1200)
        + ranker_bytes
    )


def require_memory(required_bytes: float, limit_bytes: float, description: str) -> None:
    """Raise `InputError`, with a message that begins with `description`, if `required_bytes` exceeds `limit_bytes`."""
    if required_bytes > limit_bytes:
        raise InputError(
            f"{description} needs about {required_bytes / 1e9:.1f} GB of memory, and the limit is "
            f"{limit_bytes / 1e9:.1f} GB. Add memory, use a shorter history, lower --dim, raise --min-count, or "
            "distribute the job with --ray; --memory-limit sets the limit."
        )
