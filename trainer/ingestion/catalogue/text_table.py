"""Reads a catalogue's files into one table of strings, and normalizes placeholders and number notations."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import (
    EMBEDDING_COLUMN,
    LIST_SEPARATOR,
    NULL_PLACEHOLDERS,
    is_in_ignoring_case,
    normalize_attribute_name,
    set_null_where,
)
from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import combine_chunks
from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.catalogue.embeddings import parse_float_lists
from item2vec.trainer.ingestion.formats.sources import (
    describe_source,
    expand_sources,
    open_tables,
    translate_read_errors,
)
from item2vec.trainer.ingestion.parsing.tables import BadRowHandler, is_unnamed
from item2vec.trainer.ingestion.parsing.values import FORMULA_ERROR_PATTERN, cast_to_text

_MAX_PLACEHOLDER_BYTES = 24


def _join_list_members(lists: pa.Array) -> pa.Array:
    """Join each list's non-null members with `LIST_SEPARATOR`."""
    members, list_indices = cast_to_text(pc.list_flatten(lists)), pc.list_parent_indices(lists)
    is_valid = members.is_valid()
    offsets = list_indices.filter(is_valid).to_numpy().searchsorted(range(len(lists) + 1))
    return pc.binary_join(pa.ListArray.from_arrays(offsets, members.filter(is_valid)), LIST_SEPARATOR)


def _read_column(name: str, column: pa.Array) -> pa.Array:
    if normalize_attribute_name(name) == EMBEDDING_COLUMN:
        return parse_float_lists(column)
    texts = _join_list_members(column) if pa.types.is_nested(column.type) else cast_to_text(column)
    texts = pc.utf8_trim_whitespace(texts)
    return set_null_where(texts, pc.equal(texts, ""))


def read_text_table(source: Any, settings: FileSettings, bad_rows: BadRowHandler) -> pa.Table:
    """Read all rows as trimmed strings, with null for blanks. An `embedding` column is read as lists of floats."""
    batches = []
    for single_source in expand_sources(source):
        with translate_read_errors(describe_source(single_source)):
            for table in open_tables(single_source, settings, bad_rows):
                if not table.sample.num_columns:
                    continue
                for batch in table.iter_batches(table.sample.column_names):
                    names = [name for name in batch.column_names if not is_unnamed(name)]
                    batches.append(pa.table({name: _read_column(name, combine_chunks(batch[name])) for name in names}))
    if not sum(map(len, batches)):
        raise InputError("The catalogue is empty: it has no rows. Check the export.")
    return pa.concat_tables(batches, promote_options="default").combine_chunks()


def normalize_number_text(texts: pa.Array) -> pa.Array:
    """Convert full-width digits to ASCII, and `(4)`, `4-` and a Unicode minus sign to `-4`."""
    if pc.string_is_ascii(texts).false_count:
        texts = pc.utf8_normalize(texts, "NFKC")
    return pc.replace_substring_regex(texts, r"^(?:\(([\d.,]+)\)|([\d.,]*\d)-|[−–] ?([\d.,]+))$", r"-\1\2\3")


def mask_placeholders(texts: pa.Array) -> pa.Array:
    """Replace placeholders and formula errors, such as `N/A`, `NULL` and `#REF!`, with null."""
    is_short = pc.less_equal(pc.binary_length(texts), _MAX_PLACEHOLDER_BYTES).fill_null(False)
    short_values = pc.unique(texts.filter(is_short))
    placeholders = short_values.filter(
        pc.or_(
            is_in_ignoring_case(short_values, NULL_PLACEHOLDERS),
            pc.match_substring_regex(short_values, FORMULA_ERROR_PATTERN),
        )
    )
    return set_null_where(texts, pc.is_in(texts, placeholders)) if len(placeholders) else texts
