"""Dictionary-encoded columns, which let later steps process each distinct value once instead of each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from item2vec.index.kernels.jit import kernel, make_readonly
from item2vec.index.kernels.strings import StringArray, combine_chunks
from item2vec.trainer.ingestion.parsing.values import cast_to_text, is_blank, truncate_strings

MAX_INT32_DIGITS = 9  # every number with this many digits fits an int32
_MIN_LOOKUP_TABLE_SIZE = 2**24  # entries that direct addressing may use, however few rows there are
_REMAP_CHUNK_ROWS = 2**18

EncodedBatch = Any  # the result of `dictionary_encode` or of `parse_integer_ids`


def dictionary_encode(column: pa.ChunkedArray | pa.Array) -> pa.DictionaryArray:
    """Dictionary-encode one batch of a column. The dictionary holds trimmed, truncated text, with "" for null."""
    array = combine_chunks(column)
    if pa.types.is_null(array.type) or pa.types.is_nested(array.type):
        array = cast_to_text(array)
    if not pa.types.is_dictionary(array.type):
        encoded = pc.dictionary_encode(array, "encode")
    else:  # the existing dictionary may hold values that only other batches use
        used = pc.dictionary_encode(array.indices, "encode")
        encoded = pa.DictionaryArray.from_arrays(used.indices, array.dictionary.take(used.dictionary), safe=False)
    texts = truncate_strings(pc.utf8_trim_whitespace(cast_to_text(encoded.dictionary)).fill_null(""))
    return pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)


def _are_plain_digits(texts: pa.Array) -> bool:
    """Check that every string is empty or digits with no leading zero. Uses the raw bytes, as it runs on every row."""
    offsets, data = StringArray.from_arrow(texts)
    characters = data[offsets[0] : offsets[-1]]
    if characters.min(initial=ord("0")) < ord("0") or characters.max(initial=0) > ord("9"):
        return False
    return not (data[offsets[:-1][np.diff(offsets) > 1]] == ord("0")).any()


def parse_integer_ids(column: pa.ChunkedArray | pa.Array) -> np.ndarray | None:
    """Parse one batch of ids as int32, with -1 for a blank. Return None if that is lossy, as for `007` or `7.0`."""
    array = combine_chunks(column)
    if pa.types.is_string(array.type):
        lengths = np.asarray(pc.binary_length(array).fill_null(0))
        if lengths.max() > MAX_INT32_DIGITS or not _are_plain_digits(array):
            return None
        if not lengths.all():
            array = pc.if_else(lengths == 0, None, array)
    elif not pa.types.is_integer(array.type) or pc.less(array, 0).true_count:
        return None
    try:
        return np.asarray(array.cast(pa.int32()).fill_null(-1))
    except pa.ArrowInvalid:  # overflow
        return None


def _merge_text_batches(batches: list[EncodedBatch]) -> tuple[np.ndarray, pa.Array]:
    """Return each row's code, and the distinct values in order of first occurrence. Empties `batches`."""
    for i, batch in enumerate(batches):
        if isinstance(batch, np.ndarray):
            batches[i] = dictionary_encode(pa.array(batch, mask=batch < 0))
    merged = pc.dictionary_encode(pa.chunked_array([batch.dictionary for batch in batches]))
    code_maps = [np.asarray(chunk.indices) for chunk in merged.chunks]  # batch code -> merged code
    row = sum(map(len, batches))
    codes = np.empty(row, np.int32)
    while batches:
        indices = np.asarray(batches.pop().indices)
        row -= len(indices)
        code_maps.pop().take(indices, out=codes[row : row + len(indices)], mode="clip")
    return codes, merged.chunks[-1].dictionary


@kernel
def _encode_integers(
    ids: np.ndarray, min_id: int, lookup_table: np.ndarray, slots: np.ndarray, code_count: int, codes: np.ndarray
) -> int:
    """Write the code of each of `ids` to `codes` (both int32[rows]), and return the new `code_count`.

    `lookup_table` (int32) holds an id's code plus 1 in slot `id - min_id + 1`, or 0 if the id is unseen. Slot 0 is for
    blanks. `slots` (int32) is its inverse: the slot of each code. Both are updated in place.
    """
    for row in range(len(ids)):
        slot = max(ids[row] - min_id + 1, 0)
        if lookup_table[slot] == 0:
            slots[code_count] = slot
            code_count += 1
            lookup_table[slot] = code_count
        codes[row] = lookup_table[slot] - 1
    return code_count


def _merge_integer_batches(batches: list[EncodedBatch]) -> tuple[np.ndarray, pa.Array] | None:
    """Merge like `_merge_text_batches`, by direct addressing. Return None unless the ids are integers in a dense range.

    A hash table of millions of strings takes ten times the memory, and outgrows the CPU cache far sooner.
    """
    if not all(isinstance(batch, np.ndarray) for batch in batches):
        return None
    row_count = sum(map(len, batches))
    max_id = max(int(batch.max()) for batch in batches)
    min_id = min(int(batch.min(where=batch >= 0, initial=max(max_id, 0))) for batch in batches)
    if max_id - min_id > max(2 * row_count, _MIN_LOOKUP_TABLE_SIZE):
        return None
    lookup_table = np.zeros(max_id - min_id + 2, np.int32)
    codes, slots = np.empty(row_count, np.int32), np.empty(min(row_count, len(lookup_table)), np.int32)
    code_count = row = 0
    while batches:
        batch = make_readonly(batches.pop(0))
        code_count = _encode_integers(batch, min_id, lookup_table, slots, code_count, codes[row : row + len(batch)])
        row += len(batch)
    slots = slots[:code_count]
    return codes, pa.array(slots + (min_id - 1), mask=slots == 0).cast(pa.string()).fill_null("")


@dataclass(frozen=True)
class CategoricalColumn:
    """A dictionary-encoded column: the value of a row is `values[codes[row]]`, and the code of a blank is -1."""

    codes: np.ndarray
    values: pa.Array

    @classmethod
    def from_batches(
        cls,
        batches: list[EncodedBatch],
        null_values: list[str],
        lowercase_emails: bool = False,
        errors_as_null: bool = True,
    ) -> "CategoricalColumn":
        """Merge non-empty `batches` into one column, emptying the list to free memory.

        `null_values` become blanks, and so do spreadsheet formula errors if `errors_as_null` is set.
        """
        codes, values = _merge_integer_batches(batches) or _merge_text_batches(batches)
        original_count = len(values)
        code_map = np.arange(original_count, dtype=np.int32)
        if lowercase_emails and (email_mask := pc.match_substring(values, "@")).true_count:
            lowercased = pc.dictionary_encode(pc.if_else(email_mask, pc.utf8_lower(values), values))
            values, code_map = lowercased.dictionary, np.asarray(lowercased.indices)
        if (blank_mask := is_blank(values, null_values, errors_as_null)).any():
            code_map = np.where(blank_mask, np.int32(-1), np.cumsum(~blank_mask, dtype=np.int32) - 1)[code_map]
            values = values.filter(~blank_mask)
        if len(values) < original_count:
            for start in range(0, len(codes), _REMAP_CHUNK_ROWS):  # in place, to avoid a copy of the whole column
                codes[start : start + _REMAP_CHUNK_ROWS] = code_map[codes[start : start + _REMAP_CHUNK_ROWS]]
        return cls(codes, values)

    def map_to_rows(self, results: ArrayLike, fill_value: np.generic) -> np.ndarray:
        """Expand `results`, one per distinct value, to one per row. Blanks get `fill_value`, which sets the dtype."""
        return np.append(np.asarray(results, fill_value.dtype), fill_value)[self.codes]
