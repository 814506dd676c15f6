"""Arrow strings for kernels, and a hash table from item ids to rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.kernels.entries import NO_ROWS
from item2vec.index.kernels.jit import compile_entry_point, inline, kernel, make_readonly
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.simd import get_address, prefetch


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array, without copying if it has one chunk."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def find_indices(values: pa.Array, value_set: pa.Array) -> np.ndarray:
    """Return the index of each value's first occurrence in `value_set`, or -1."""
    return np.array(pc.index_in(values, value_set=combine_chunks(value_set)).fill_null(-1))


class StringArray(NamedTuple):
    """String i is the UTF-8 `data[offsets[i]:offsets[i + 1]]`. `offsets` is int64 and `data` is uint8."""

    offsets: np.ndarray
    data: np.ndarray

    @classmethod
    def from_arrow(cls, strings: pa.Array) -> "StringArray":
        array = combine_chunks(strings).cast(pa.large_string())
        _, offsets, data = array.buffers()
        return cls(
            make_readonly(np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]),
            make_readonly(np.frombuffer(data or b"", np.uint8)),
        )


class IdHashTable(NamedTuple):
    """A hash table with linear probing."""

    ids: StringArray
    rows: np.ndarray  # int32 (ids,)
    slots: np.ndarray  # int32 (a power of two,): indices into `ids`, or -1


@inline
def _hash_to_slot(table: IdHashTable, text: np.ndarray, start: int, end: int) -> int:
    """Return the first slot to probe for `text[start:end]`. The hash function is FNV-1a."""
    digest = np.uint64(0xCBF29CE484222325)
    for offset in range(start, end):
        digest = (digest ^ np.uint64(text[offset])) * np.uint64(0x100000001B3)
    return int(np.int64(digest ^ (digest >> np.uint64(32))) & (len(table.slots) - 1))


@inline
def _find_slot(table: IdHashTable, text: np.ndarray, start: int, end: int) -> int:
    """Return the slot that holds `text[start:end]`, or else the free slot for it."""
    slot, mask = _hash_to_slot(table, text, start, end), len(table.slots) - 1
    while table.slots[slot] >= 0:
        id_start = table.ids.offsets[table.slots[slot]]
        is_equal = table.ids.offsets[table.slots[slot] + 1] - id_start == end - start
        for offset in range((end - start) * is_equal):
            is_equal &= table.ids.data[id_start + offset] == text[start + offset]
        if is_equal:
            break
        slot = (slot + 1) & mask
    return slot


@kernel
def _fill_slots(table: IdHashTable) -> None:
    for n in range(len(table.rows) - 1, -1, -1):
        table.slots[_find_slot(table, table.ids.data, table.ids.offsets[n], table.ids.offsets[n + 1])] = n


@kernel
def lookup_row(table: IdHashTable, text: np.ndarray) -> int:
    """Return the row of the id `text`, from `encode_id`, or -1."""
    id_index = table.slots[_find_slot(table, text, 0, len(text))]
    return -1 if id_index < 0 else int(table.rows[id_index])


@inline
def _prefetch_ids(table: IdHashTable, slots: np.ndarray) -> None:
    """Prefetch the ids in `slots`. A lookup has three dependent cache misses; this overlaps them across ids."""
    for n in range(len(slots)):
        id_index = max(table.slots[slots[n]], 0)
        prefetch((get_address(table.ids.offsets) + 4 * id_index, get_address(table.rows)), 4 * id_index)
    for n in range(len(slots)):
        prefetch(get_address(table.ids.data), table.ids.offsets[max(table.slots[slots[n]], 0)])


@kernel
def lookup_known_rows(table: IdHashTable, text: np.ndarray, count: int) -> np.ndarray:
    """Return the int32 rows of the known ids among the `count` ids in `text`, from `encode_ids`."""
    rows, starts, n = np.empty(count, np.int32), np.zeros(count + 1, np.int64), 0
    for end in range(len(text) + 1 if count else 0):
        if end == len(text) or text[end] == 0:
            rows[n], starts[n + 1] = _hash_to_slot(table, text, starts[n], end), end + 1
            prefetch(get_address(table.slots), 4 * rows[n])
            n += 1
    _prefetch_ids(table, rows)
    known_count = 0
    for n in range(count):
        id_index = table.slots[_find_slot(table, text, starts[n], starts[n + 1] - 1)]
        if id_index >= 0:
            rows[known_count] = table.rows[id_index]
            known_count += 1
    return rows[:known_count]


def encode_id(item_id: str) -> bytes:
    return item_id.strip().encode("utf-8", "surrogatepass")


def encode_ids(item_ids: Sequence[str]) -> bytes | None:
    """Encode ids as UTF-8, separated by NUL bytes. Return None if an id contains one."""
    text = "\0".join(map(str.strip, item_ids)).encode("utf-8", "surrogatepass")
    return text if text.count(0) < (len(item_ids) or 1) else None


class IdIndex:
    """A map from ids to rows. A dict of a million ids would take 100 MB per worker, and block it while being built."""

    def __init__(self, ids: pa.Array, rows: np.ndarray) -> None:
        """Map `ids[i]` to `rows[i]`. For a duplicate id, the first occurrence wins."""
        slots = np.full(2 << len(ids).bit_length(), -1, np.int32)
        self.hash_table = pack_struct(IdHashTable(StringArray.from_arrow(ids), rows.astype(np.int32), slots))
        _fill_slots(self.hash_table)
        self._lookup_row: Any = compile_entry_point(lookup_row, self.hash_table, b"")
        self._lookup_known_rows: Any = compile_entry_point(lookup_known_rows, self.hash_table, b"", 0)

    def get_row(self, item_id: str) -> int:
        """Return the row of `item_id`, or -1 if it is unknown."""
        return self._lookup_row(self.hash_table, encode_id(item_id))

    def get_rows(self, item_ids: pa.Array) -> np.ndarray:
        """Return the int64 row of each id, or -1 where it is unknown."""
        return np.array([self.get_row(item_id) for item_id in item_ids.to_pylist()], np.int64)

    def get_known_rows(self, item_ids: Sequence[str]) -> np.ndarray:
        """Return the int32 rows of the known ids, in order, with one kernel call."""
        if not item_ids:
            return NO_ROWS
        if (text := encode_ids(item_ids)) is not None:
            return self._lookup_known_rows(self.hash_table, text, len(item_ids))
        return np.array([row for row in map(self.get_row, item_ids) if row >= 0], np.int32)

    def find_unknown_ids(self, item_ids: Sequence[str]) -> list[str]:
        """Return the unknown ids, without duplicates."""
        return [item_id for item_id in dict.fromkeys(item_ids) if self.get_row(item_id) < 0]
