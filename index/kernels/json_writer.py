"""JSON output for kernels.

Each `write_*` function writes to the uint8 array `out` at offset `end` and returns the new end. None checks bounds.
"""

from collections.abc import Sequence

import numpy as np

from item2vec.index.kernels.jit import inline
from item2vec.index.kernels.simd import copy_bytes, get_address
from item2vec.index.kernels.strings import StringArray

_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_ESCAPE_PREFIX = np.frombuffer(rb"\u00", np.uint8)


def make_string_constants(strings: Sequence[str]) -> StringArray:
    """Encode ASCII `strings` so that kernels can use them as a global constant."""
    return StringArray(np.cumsum([0, *map(len, strings)]), np.frombuffer("".join(strings).encode("ascii"), np.uint8))


@inline
def write_bytes(data: np.ndarray, start: int, stop: int, out: np.ndarray, end: int) -> int:
    copy_bytes(get_address(out) + end, get_address(data) + start, stop - start)
    return end + stop - start


@inline
def write_string(strings: StringArray, index: int, out: np.ndarray, end: int) -> int:
    return write_bytes(strings.data, strings.offsets[index], strings.offsets[index + 1], out, end)


@inline
def write_escaped(data: np.ndarray, start: int, stop: int, out: np.ndarray, end: int) -> int:
    """Write `data[start:stop]` as the content of a JSON string. One byte may expand to six."""
    for offset in range(start, stop):
        byte = data[offset]
        if byte < ord(" ") or byte == ord('"') or byte == ord("\\"):
            end = write_bytes(_ESCAPE_PREFIX, 0, len(_ESCAPE_PREFIX), out, end)
            out[end], out[end + 1] = _HEX_DIGITS[byte >> 4], _HEX_DIGITS[byte & 15]
            end += 2
        else:
            out[end] = byte
            end += 1
    return end


@inline
def write_integer(number: int, min_digits: int, out: np.ndarray, end: int) -> int:
    """Write `number`, from 0 to 10^18, padded with zeros to `min_digits`."""
    digit_count, remainder = min_digits, np.uint64(number)
    limit = 10**min_digits
    while number >= limit:
        digit_count, limit = digit_count + 1, limit * 10
    for position in range(digit_count):
        out[np.uint64(end + digit_count - 1 - position)] = np.uint64(ord("0")) + remainder % np.uint64(10)
        remainder //= np.uint64(10)
    return end + digit_count
