"""Parses the `embedding` column: one vector per product, from any text or image model."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import (
    AMBIGUOUS_PLACEHOLDERS,
    NULL_PLACEHOLDERS,
    is_all_null,
    is_in_ignoring_case,
    set_null_where,
)
from item2vec.index.core.errors import InputError

FLOAT_LIST_TYPE = pa.large_list(pa.float32())
MAX_DIMENSIONS = 8192


def _split_list_text(texts: pa.Array) -> pa.Array:
    """Split lists in JSON, NumPy or PostgreSQL notation into lists of strings."""
    members = pc.ascii_trim(texts, "[]{}() \t\r\n")
    members = set_null_where(members, is_in_ignoring_case(members, ["", *NULL_PLACEHOLDERS, *AMBIGUOUS_PLACEHOLDERS]))
    for separator in ",;|":
        members = pc.replace_substring(members, separator, " ")
    return pc.ascii_split_whitespace(members)


def parse_float_lists(column: pa.Array) -> pa.Array:
    """Convert a list or text `column` to float32 lists, with null for blanks. Raises `InputError` for other values."""
    if is_all_null(column):
        return pa.nulls(len(column), FLOAT_LIST_TYPE)
    try:
        lists = column if pa.types.is_nested(column.type) else _split_list_text(column.cast(pa.string()))
        lists = lists.cast(FLOAT_LIST_TYPE)
    except pa.ArrowException as error:
        raise InputError(
            f"The catalogue's 'embedding' must hold lists of numbers, such as [0.1, -0.4]. {str(error)[:120]}. "
            "Correct that cell, or rename the column."
        ) from None
    return set_null_where(lists, pc.equal(pc.list_value_length(lists), 0))


def to_fixed_size_vectors(lists: pa.Array, ids: pa.Array) -> pa.Array:
    """Convert `lists`, which must not all be null, to a fixed-size list array. `ids` are for error messages.

    Raises `InputError` for unequal lengths, more than `MAX_DIMENSIONS` values, or a value that is not finite.
    """
    valid_rows = np.flatnonzero(np.asarray(lists.is_valid()))
    lengths = np.asarray(pc.list_value_length(lists).drop_null())
    dimensions = int(lengths[0])
    if (lengths != dimensions).any():
        mismatch = int((lengths != dimensions).argmax())
        raise InputError(
            f"The catalogue's 'embedding' has {dimensions} numbers for {ids[valid_rows[0]].as_py()!r}, "
            f"but {lengths[mismatch]} for {ids[valid_rows[mismatch]].as_py()!r}. Use one model for all products."
        )
    if dimensions > MAX_DIMENSIONS:
        raise InputError(f"The catalogue's 'embedding' has {dimensions:,} dimensions. Reduce it to {MAX_DIMENSIONS:,}.")
    vectors = np.zeros((len(lists), dimensions), np.float32)
    vectors[valid_rows] = np.asarray(pc.list_flatten(lists).fill_null(np.nan)).reshape(-1, dimensions)
    is_finite = np.isfinite(vectors).all(axis=1)
    if not is_finite.all():
        raise InputError(
            f"The catalogue's 'embedding' for {ids[int(is_finite.argmin())].as_py()!r} has a value that is not a "
            "finite number. Correct it, or leave the cell blank."
        )
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), dimensions, mask=lists.is_null())
