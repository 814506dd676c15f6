"""Random numbers for kernels."""

import numpy as np

from item2vec.index.kernels.jit import inline


@inline
def generate_random_bits(state: np.ndarray) -> np.uint64:
    """Advance `state`, a (1,) uint64 array, and return 64 random bits: SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = state[0] = state[0] + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def scale_to_range(bits: np.uint64, limit: int) -> int:
    """Map the high 32 of `bits` to a uniform integer in [0, limit)."""
    return int(np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)))


@inline
def shuffle(values: np.ndarray, start: int, end: int, state: np.ndarray) -> None:
    """Shuffle `values[start:end]` in place (Fisher-Yates)."""
    for i in range(start + 1, end):
        j = start + scale_to_range(generate_random_bits(state), i - start + 1)
        values[i], values[j] = values[j], values[i]
