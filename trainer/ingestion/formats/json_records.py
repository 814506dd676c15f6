"""Streaming reader for JSON and JSON Lines. Only requested fields are converted, so the others may have any type."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from item2vec.trainer.ingestion.formats.text import (
    MAX_ROW_LENGTH,
    TextFile,
    make_row_too_long_error,
    split_into_batches,
    split_lines,
)
from item2vec.trainer.ingestion.parsing.tables import (
    MAX_NESTING_DEPTH,
    BadRowHandler,
    SourceTable,
    flatten_table,
    is_row_list,
    make_corrupt_file_error,
)
from item2vec.trainer.ingestion.parsing.values import truncate_strings

BATCH_CHARACTERS = 2**22
MAX_FIELDS = 500  # per object in a sample; an object with more is a map keyed by ids
MAX_FIELD_LENGTH = 2**16  # characters; an order's fields are copied to each of its lines, so they are truncated
# Numbers are kept as text, because they may be ids.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_PAGINATION_KEY_PATTERN = re.compile(
    r"count|total|page|paging|pagination|next|prev|cursor|meta|link|status|success|limit|skip|offset|more|object"
    r"|url|error|message|criteria|version|extensions",
    re.I,
)
_MAX_TOKEN_LENGTH = 16  # characters of a literal or escape sequence that the end of a buffer may split
_SCALAR_KEY = "\0"
_VALUE_SEPARATOR_PATTERN = re.compile(r"[\s,]*")
_WRAPPER_START_PATTERN = re.compile(r"\{[^\[]{0,10000}\[")


def is_json(text: TextFile) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*[{\]])", text.read_prefix()))


def _is_json_lines(text: TextFile) -> bool:
    with text.open() as file:
        prefix = file.read(1000).lstrip()
        first_line = (prefix + file.readline(BATCH_CHARACTERS)).partition("\n")[0].rstrip()
    return (
        prefix.startswith("{") and len(first_line) < BATCH_CHARACTERS and not first_line.endswith(("[", "{", ",", ":"))
    )


def _make_invalid_json_error(text: TextFile) -> Exception:
    return make_corrupt_file_error(text.name, "its JSON ends early or is not valid")


def _parse_lines_individually(
    text: TextFile, lines: list[str], first_line_number: int, bad_rows: BadRowHandler
) -> list[dict[str, Any]]:
    """Parse each line, reporting invalid ones. Raises `InputError` if the last line is truncated."""
    records = []
    for line_number, line in enumerate(lines, first_line_number):
        try:
            value = _DECODER.decode(line) if line.strip() else []
        except (ValueError, RecursionError):
            if not line.endswith(("\n", "\r")):
                raise _make_invalid_json_error(text) from None
            value = None
        records += _extract_records(value, f"{text.name}, line {line_number}", bad_rows)
    return records


def _parse_lines_in_bulk(lines: list[str]) -> list[dict[str, Any]] | None:
    """Parse `lines` as one array, which takes half the time. Returns None unless every line is a plain record."""
    try:
        values: list[Any] = _DECODER.decode(f"[{','.join(lines)}]")
    except (ValueError, RecursionError):
        return None
    if len(values) != len(lines) or set(map(type, values)) != {dict} or _unwrap_records(values[0]) != values[:1]:
        return None
    return values


def _iter_json_lines_batches(text: TextFile, bad_rows: BadRowHandler) -> Iterator[list[dict[str, Any]]]:
    line_number = 1
    for block in text.iter_blocks(BATCH_CHARACTERS):
        lines = split_lines(block)
        yield _parse_lines_in_bulk(lines) or _parse_lines_individually(text, lines, line_number, bad_rows)
        line_number += len(lines)


def iter_document_values(text: TextFile) -> Iterator[tuple[Any, int]]:
    """Yield each entry of a top-level array, or each of consecutive values, with its length in characters.

    A wrapper object longer than `MAX_ROW_LENGTH` is streamed by yielding the entries of its first array.
    Raises `InputError` for invalid JSON, or for any other value of that length.
    """
    buffer, offset = "", 0
    in_list = in_wrapper = is_eof = False
    with text.open() as file:
        while not is_eof or offset < len(buffer):
            if not is_eof and len(buffer) - offset < MAX_ROW_LENGTH:
                block = file.read(MAX_ROW_LENGTH)
                buffer, offset, is_eof = buffer[offset:] + block, 0, not block
            elif (start := _VALUE_SEPARATOR_PATTERN.match(buffer, offset).end()) > offset:  # type: ignore[union-attr]
                offset = start
            elif buffer[offset] == ("]" if in_list else "["):
                offset, in_list = offset + 1, not in_list
                if in_wrapper:  # only pagination metadata follows
                    if not (buffer[offset:] + file.read(MAX_ROW_LENGTH)).rstrip().endswith("}"):
                        raise _make_invalid_json_error(text)
                    return
            else:
                try:
                    value, end = _DECODER.raw_decode(buffer, offset)
                except (ValueError, RecursionError) as error:
                    if is_eof or not _is_end_of_buffer_error(error, buffer):
                        raise _make_invalid_json_error(text) from None
                    wrapper = _WRAPPER_START_PATTERN.match(buffer, offset)
                    if in_list or not wrapper:
                        raise make_row_too_long_error(text.name) from None
                    offset, in_list, in_wrapper = wrapper.end(), True, True
                else:
                    yield value, end - offset
                    offset = end
    if in_list:
        raise _make_invalid_json_error(text)


def _is_end_of_buffer_error(error: Exception, buffer: str) -> bool:
    """Return whether `error` may only mean that the value continues past the end of `buffer`."""
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated") or error.pos > len(buffer) - _MAX_TOKEN_LENGTH
    )


@lru_cache(1000)
def _find_wrapper_key(keys: tuple[str, ...]) -> str | None:
    """Return the only key that is not pagination metadata, as in `{"orders": [...], "next": 2}`, or None."""
    data_keys = [key for key in keys if not _PAGINATION_KEY_PATTERN.search(key)]
    return data_keys[0] if len(data_keys) == 1 else None


def _unwrap_records(value: Any) -> list[Any]:
    """Return the records in `value`, which is a record, a list, or an API response that wraps a list."""
    inner = value
    while isinstance(inner, dict) and (key := _find_wrapper_key(tuple(inner))):
        inner = inner[key]
    if inner is value:
        return value if isinstance(value, list) else [value]
    is_record_list = isinstance(inner, list) and all(isinstance(record, dict) for record in inner)
    return inner if is_record_list else [value]


def _extract_records(value: Any, location: str, bad_rows: BadRowHandler) -> list[dict[str, Any]]:
    entries = _unwrap_records(value)
    records = [entry for entry in entries if isinstance(entry, dict)]
    if len(records) < len(entries):
        bad_rows.report(location, "it is not a JSON object", len(entries) - len(records))
    return records


def _iter_document_batches(text: TextFile, bad_rows: BadRowHandler) -> Iterator[list[dict[str, Any]]]:
    """Yield the records in batches of at least `BATCH_CHARACTERS` characters of JSON, except for the last."""
    sized_records = (
        (_extract_records(value, f"{text.name}, record {record_number}", bad_rows), length)
        for record_number, (value, length) in enumerate(iter_document_values(text), 1)
    )
    for batch in split_into_batches(sized_records, BATCH_CHARACTERS - 1, get_size=lambda pair: pair[1]):
        yield [record for records, _ in batch for record in records]


def _iter_record_batches(text: TextFile, bad_rows: BadRowHandler) -> Iterator[list[dict[str, Any]]]:
    iter_batches = _iter_json_lines_batches if _is_json_lines(text) else _iter_document_batches
    return filter(None, iter_batches(text, bad_rows))


def _build_field_arrays(records: list[dict[str, Any]], prefix: str, columns: list[str] | None) -> dict[str, pa.Array]:
    """Build an array for each key that is part of a dotted path in `columns`, or for every key if it is None."""
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    if columns is None:
        keys = keys[:MAX_FIELDS]
    else:
        keys = [
            key
            for key in keys
            if key == _SCALAR_KEY or any(f"{name}.".startswith(f"{prefix}{key}.") for name in columns)
        ]
    return {key: _build_column([record.get(key) for record in records], prefix + key, columns) for key in keys}


def _build_column(values: list[Any], name: str, columns: list[str] | None) -> pa.Array:
    """Build a string, struct or list array for the field whose dotted path is `name`.

    A scalar among lists becomes a list of one. A scalar among objects becomes an object with the key `_SCALAR_KEY`.
    """
    types = set(map(type, values))
    can_nest = name.count(".") < MAX_NESTING_DEPTH
    if list in types and can_nest and is_row_list(name):
        lists = [value if type(value) is list else [] if value is None else [value] for value in values]
        entries = [None if type(entry) is list else entry for entry in chain.from_iterable(lists)]
        return pa.ListArray.from_arrays(np.cumsum([0, *map(len, lists)]), _build_column(entries, name, columns))
    if dict in types and can_nest:
        records = [value if type(value) is dict else {_SCALAR_KEY: value} if value else {} for value in values]
        if fields := _build_field_arrays(records, f"{name}.", columns):
            return pa.StructArray.from_arrays(list(fields.values()), list(fields))
    if list in types and str not in types:  # a list of strings, such as tags
        lists = [value if type(value) is list else [] for value in values]
        if all(type(entry) is str for entry in chain.from_iterable(lists)) and any(lists):
            return pa.array([entries or None for entries in lists], pa.list_(pa.string()))
    if not types <= {str, type(None)}:
        values = list(map(_to_text, values))
    return truncate_strings(pa.array(values, pa.string()), MAX_FIELD_LENGTH)


def _to_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list):
        members = list(map(_get_member_value, value))
        return ", ".join(members) if all(isinstance(member, str) for member in members) else None
    return value if isinstance(value, str) else None


def _get_member_value(entry: Any) -> Any:
    """Return the text for a list entry. For an object, that is an image's `src`, or a category's or tag's `name`."""
    return entry.get("src", entry.get("name")) if isinstance(entry, dict) else entry


def _build_table(records: list[dict[str, Any]], columns: list[str] | None = None) -> pa.Table:
    table = flatten_table(pa.table(_build_field_arrays(records, "", columns) or {"": pa.nulls(len(records))}))
    return table.rename_columns([name.removesuffix(f".{_SCALAR_KEY}") for name in table.column_names])


def read_json(text: TextFile, bad_rows: BadRowHandler) -> SourceTable:
    batches = _iter_record_batches(text, bad_rows)
    first_batch = next(batches, None)
    if first_batch is None:
        return SourceTable.from_batches(text.name, [])
    sample = _build_table(first_batch)

    def iter_batches(columns: list[str]) -> Iterator[pa.Table]:
        yield sample
        yield from (_build_table(records, columns) for records in batches)

    later_batches = islice(_iter_record_batches(text, BadRowHandler(bad_rows.should_skip)), 1, None)
    return SourceTable(text.name, sample, iter_batches, later_samples=map(_build_table, later_batches))
