"""Location of a term in a product's cells, so that `explain` can quote its original text.

Terms are extracted at training time, and the catalogue can change afterwards. An explanation may name only the terms
that a cell currently contains.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.text.terms import get_facet_slices, normalize_unicode
from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.strings import StringArray, combine_chunks


class TermLocator(NamedTuple):
    """A term vocabulary with the current cells of the columns that its terms were extracted from."""

    terms: StringArray
    term_columns: np.ndarray  # int32 (terms,); -1 if the column is missing or changed type, or the term is a bin

    column_names: StringArray  # (columns,), as JSON strings
    numeric_mask: np.ndarray  # bool (columns,)
    public_mask: np.ndarray  # bool (columns,)
    cell_codes: np.ndarray  # int32 (columns, products): each cell's index into the two arrays below

    original_texts: StringArray
    lowercase_texts: StringArray  # the same characters as `original_texts`, in lowercase


class ByteRange(NamedTuple):
    """A half-open range of offsets into `StringArray.data`."""

    start: int
    stop: int


def get_term_ranges_by_column(vocabulary: pa.Table) -> dict[str, list[tuple[bool, slice]]]:
    """Return (is_numeric, term slice) for each facet, by column. Numeric bins are omitted: no cell contains them."""
    ranges_by_column: dict[str, list[tuple[bool, slice]]] = {}
    for facet, term_range in get_facet_slices(vocabulary).items():
        if facet.reading != "band":
            ranges_by_column.setdefault(facet.column, []).append((facet.reading == "number", term_range))
    return ranges_by_column


def _encode_distinct_cells(products: pa.Table, column_names: Sequence[str]) -> tuple[np.ndarray, pa.Array]:
    """Return `TermLocator.cell_codes` and `original_texts`. Code 0 is the empty text, for null cells."""
    codes, texts = np.zeros((len(column_names), len(products)), np.int32), [pa.array([""], pa.large_string())]
    for column_index, name in enumerate(column_names):
        cells = pc.dictionary_encode(combine_chunks(products[name]))
        codes[column_index] = pc.add(cells.indices, sum(map(len, texts))).fill_null(0)
        texts.append(normalize_unicode(cells.dictionary).cast(pa.large_string()))
    return codes, pa.concat_arrays(texts)


def build_term_locators(
    products: pa.Table, vocabularies: Sequence[pa.Table], public_names: Collection[str]
) -> list[TermLocator]:
    """Return a packed `TermLocator` for each of `vocabularies`. They share the cell arrays."""
    term_ranges = [get_term_ranges_by_column(vocabulary) for vocabulary in vocabularies]
    column_names = [name for name in products.column_names if any(name in ranges for ranges in term_ranges)]
    numeric_mask = np.array([pa.types.is_floating(products[name].type) for name in column_names], np.bool_)
    cell_codes, original_texts = _encode_distinct_cells(products, column_names)
    shared_fields = (
        StringArray.from_arrow(pa.array([orjson.dumps(name) for name in column_names], pa.string())),
        numeric_mask,
        np.array([name in public_names for name in column_names], np.bool_),
        cell_codes,
        StringArray.from_arrow(original_texts),
        StringArray.from_arrow(pc.utf8_lower(original_texts)),
    )

    locators = []
    for vocabulary, ranges_by_column in zip(vocabularies, term_ranges, strict=True):
        term_columns = np.full(len(vocabulary), -1, np.int32)
        for column_index, name in enumerate(column_names):
            for is_numeric, term_range in ranges_by_column.get(name, ()):
                term_columns[term_range] = column_index if is_numeric == numeric_mask[column_index] else -1
        locators.append(
            pack_struct(TermLocator(StringArray.from_arrow(vocabulary["text"]), term_columns, *shared_fields))
        )
    return locators


@inline
def _is_word_byte(text: np.ndarray, offset: int, cell: ByteRange) -> bool:
    """Return whether `offset` is inside `cell`, at a lowercase letter, a digit or any non-ASCII byte."""
    if not cell.start <= offset < cell.stop:
        return False
    return bool(text[offset] >= 128 or ord("a") <= text[offset] <= ord("z") or ord("0") <= text[offset] <= ord("9"))


@inline
def _is_term_at(locator: TermLocator, term: ByteRange, offset: int) -> bool:
    term_data, text, i = locator.terms.data, locator.lowercase_texts.data, 0
    while term.start + i < term.stop and term_data[term.start + i] == text[offset + i]:
        i += 1
    return term.start + i == term.stop


@kernel
def locate_term(locator: TermLocator, term: int, row: int, include_private: bool) -> tuple[int, int]:
    """Return the (start, stop) byte offsets of `term` in the cell of product `row` in `lowercase_texts`.

    Return (0, 0) if the cell lacks the term, or if its column is private and `include_private` is false. A whole-word
    match is preferred, and includes the plural `s` that tokenization removed.
    """
    column, match = locator.term_columns[term], (0, 0)
    if column < 0 or not (include_private or locator.public_mask[column]):
        return match
    text, offsets = locator.lowercase_texts.data, locator.lowercase_texts.offsets
    code = locator.cell_codes[column, row]
    cell = ByteRange(offsets[code], offsets[code + 1])
    term_range = ByteRange(locator.terms.offsets[term], locator.terms.offsets[term + 1])
    size = term_range.stop - term_range.start
    if locator.numeric_mask[column] and size != cell.stop - cell.start:
        return match
    for start in range(cell.start, cell.stop - size + 1):
        if _is_term_at(locator, term_range, start):
            is_plural = start + size < cell.stop and text[start + size] == ord("s")
            if not (_is_word_byte(text, start - 1, cell) or _is_word_byte(text, start + size + is_plural, cell)):
                return start, start + size + is_plural
            if not match[1]:
                match = start, start + size
    return match


@inline
def has_term(locator: TermLocator, term: int, row: int, include_private: bool) -> bool:
    return locate_term(locator, term, row, include_private)[1] > 0


@inline
def _is_continuation_byte(byte: int) -> bool:
    """Return whether `byte` is a UTF-8 continuation byte."""
    return byte & 0xC0 == 0x80


@inline
def _map_to_original_offset(locator: TermLocator, code: int, lowercase_offset: int) -> int:
    """Map a byte offset in the lowercase text `code` to the offset in its original text.

    The offsets can differ, because changing case can change a character's length in UTF-8.
    """
    texts, result = locator.original_texts, locator.original_texts.offsets[code]
    for offset in range(locator.lowercase_texts.offsets[code], lowercase_offset):
        if not _is_continuation_byte(locator.lowercase_texts.data[offset]):
            result += 1
            while result < texts.offsets[code + 1] and _is_continuation_byte(texts.data[result]):
                result += 1
    return int(result)


@inline
def locate_original_text(locator: TermLocator, term: int, row: int) -> ByteRange:
    """Return the range of `original_texts` that matches `term` in product `row`, which must contain the term."""
    start, stop = locate_term(locator, term, row, True)
    code = locator.cell_codes[locator.term_columns[term], row]
    return ByteRange(_map_to_original_offset(locator, code, start), _map_to_original_offset(locator, code, stop))
