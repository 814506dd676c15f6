"""Pin rules, which insert products at fixed positions and shift the other entries down."""

import numpy as np

from item2vec.index.kernels.entries import ENTRY_DTYPE, SOURCE_RULE, set_entry
from item2vec.index.kernels.jit import subroutine

PIN_DTYPE = np.dtype([("row", np.int32), ("position", np.int32)])  # positions are zero-based
NO_PINS = np.empty(0, PIN_DTYPE)
EMPTY_POSITION = -1


def make_pins(rows: np.ndarray, position: int) -> np.ndarray:
    """Return a PIN_DTYPE array that pins `rows` from the one-based `position` onward."""
    pins = np.empty(len(rows), PIN_DTYPE)
    pins["row"], pins["position"] = rows, position - 1
    return pins


@subroutine
def _assign_positions(pins: np.ndarray) -> np.ndarray:
    """Return the int32 row at each position, or EMPTY_POSITION.

    Each pin takes the first free position at or after its own, so an older rule has priority.
    """
    max_position = 0
    for pin in pins:
        max_position = max(max_position, pin["position"])
    row_by_position = np.empty(max_position + len(pins), np.int32)
    for position in range(len(row_by_position)):
        row_by_position[position] = EMPTY_POSITION
    position = 0
    for i in range(len(pins)):
        if i == 0 or pins[i]["position"] != pins[i - 1]["position"]:
            position = pins[i]["position"]
        while row_by_position[position] != EMPTY_POSITION:
            position += 1
        row_by_position[position] = pins[i]["row"]
    return row_by_position


@subroutine
def insert_pins(entries: np.ndarray, pins: np.ndarray, max_count: int) -> np.ndarray:
    """Return the first `max_count` entries (ENTRY_DTYPE) of `entries` merged with `pins`, without gaps.

    `pins` (PIN_DTYPE) is ordered oldest first, and none of its rows may be in `entries`.
    """
    row_by_position = _assign_positions(pins)
    merged = np.empty(min(max_count, len(entries) + len(pins)), ENTRY_DTYPE)
    count = entry_index = position = 0
    while count < len(merged):
        if position < len(row_by_position) and row_by_position[position] != EMPTY_POSITION:
            set_entry(merged, count, row_by_position[position], 1.0, SOURCE_RULE)
            count += 1
        elif entry_index < len(entries):
            merged[count] = entries[entry_index]
            count += 1
            entry_index += 1
        position += 1
    return merged
