"""bfloat16, the upper 16 bits of a float32, stored as uint16. It halves the largest tables at an error of 0.4%."""

from typing import Any, cast

import numpy as np

from item2vec.index.kernels.jit import inline


@inline
def to_bfloat16(value: Any) -> Any:
    """Round a float to the nearest bfloat16."""
    return np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16)


@inline
def from_bfloat16(encoded: Any) -> Any:
    return np.uint32(np.uint32(encoded) << 16).view(np.float32)


def decode_bfloat16_array(encoded: np.ndarray) -> np.ndarray:
    """Convert a uint16 array to float32, outside a kernel."""
    return np.asarray(cast(Any, from_bfloat16).py_func(encoded))


def encode_bfloat16_array(values: np.ndarray) -> np.ndarray:
    """Convert a float array to uint16, outside a kernel."""
    return np.asarray(cast(Any, to_bfloat16).py_func(values))
