"""Render a list as JSON. Public attributes are encoded once, at load time, and a kernel concatenates them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.kernels.entries import NO_ENTRIES, SOURCE_NAMES, SOURCE_UNKNOWN
from item2vec.index.kernels.jit import cast_to_bytes, compile_entry_point, inline, kernel
from item2vec.index.kernels.json_writer import make_string_constants, write_bytes, write_integer, write_string
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.kernels.simd import get_address, prefetch
from item2vec.index.kernels.strings import StringArray, combine_chunks
from item2vec.index.pipeline.ranked_list import RankedList

ENCODING_BATCH_SIZE = 50_000  # items encoded at a time, to bound memory use
MAX_SPLICED_ITEMS = 1000  # if more items change, all are re-encoded
MAX_SCORE = 1e9  # magnitudes are clipped to this, so that they fit `write_integer`

_OPENING, _SCORE, _EXPLAIN, _FIRST_SOURCE = range(4)
_LITERALS = make_string_constants(
    ['{"items":[', ',"score":', ',"explain":', *(f',"source":"{source}"' for source in SOURCE_NAMES)]
)
_ENTRY_OVERHEAD_BYTES = 80  # an upper bound for an entry's literals and score


class JsonFragments(NamedTuple):
    item_fragments: StringArray  # per item: `{"item_id":...`, then `,"name":value` or "" for each attribute
    all_columns: np.ndarray  # int64: the index of each attribute among an item's fragments
    suffix: np.ndarray  # the bytes after the last entry


def _encode_json_members(name: str, column: pa.Array, prefix: str) -> pa.Array:
    """Return `<prefix>"name":value` for each row of `column`, or an empty string for a null."""
    text, quote = column.cast(pa.string()), "" if pa.types.is_floating(column.type) else '"'
    needs_escaping = pc.match_substring_regex(text, r'["\\\x00-\x1f]').fill_null(False)
    if needs_escaping.true_count:
        escaped = [orjson.dumps(value)[1:-1].decode() for value in text.filter(needs_escaping).to_pylist()]
        text = pc.replace_with_mask(text, needs_escaping, pa.array(escaped))
    return pc.binary_join_element_wise(f"{prefix}{orjson.dumps(name).decode()}:{quote}", text, quote, "").fill_null("")


@inline
def write_item_id(fragments: JsonFragments, row: int, out: np.ndarray, end: int) -> int:
    """Write `"item_id":` and the id of `row`."""
    offsets, fragment = fragments.item_fragments.offsets, row * (len(fragments.all_columns) + 1)
    return write_bytes(fragments.item_fragments.data, offsets[fragment] + 1, offsets[fragment + 1], out, end)


@inline
def _write_score(score: float, out: np.ndarray, end: int) -> int:
    """Write `score` with six decimals."""
    out[end] = ord("-")
    millionths = int(min(abs(score), MAX_SCORE) * 1e6 + 0.5)
    end = write_integer(millionths // 10**6, 1, out, end + (score < 0))
    out[end] = ord(".")
    return write_integer(millionths % 10**6, 6, out, end + 1)


@inline
def _write_attributes(items: StringArray, first: int, columns: np.ndarray, out: np.ndarray, end: int) -> int:
    """Write `columns` of the item whose fragments start at `first`. Adjacent fragments are copied together."""
    start = stop = items.offsets[first + 1]
    for column in columns:
        if items.offsets[first + column] != stop:
            end, start = write_bytes(items.data, start, stop, out, end), items.offsets[first + column]
        stop = items.offsets[first + column + 1]
    return write_bytes(items.data, start, stop, out, end)


@inline
def _estimate_output_bytes(fragments: JsonFragments, entries: np.ndarray) -> int:
    """Return an upper bound on the size of the rendered `entries`, and prefetch their fragments."""
    items, stride, byte_count = fragments.item_fragments, len(fragments.all_columns) + 1, len(fragments.suffix)
    for entry in entries:
        first = get_address(items.offsets) + 8 * stride * entry["row"]
        prefetch((first, first + 8 * stride), 0)
    for entry in entries:
        start, stop = items.offsets[entry["row"] * stride], items.offsets[(entry["row"] + 1) * stride]
        text = get_address(items.data)
        prefetch((text + start, text + (start + stop) // 2, text + stop), 0)
        byte_count += stop - start + _ENTRY_OVERHEAD_BYTES
    return byte_count + _ENTRY_OVERHEAD_BYTES


@kernel
def render_entries(fragments: JsonFragments, entries: np.ndarray, columns: np.ndarray, explanations: Any) -> bytes:
    """Render `ENTRY_DTYPE` records with the attributes `columns`, an int64 selection from `all_columns`.

    `explanations` is bytes with one line of JSON for each entry, or is empty.
    """
    items, stride = fragments.item_fragments, len(fragments.all_columns) + 1
    out = np.empty(_estimate_output_bytes(fragments, entries) + len(explanations), np.uint8)
    end, line_start = write_string(_LITERALS, _OPENING, out, 0), 0
    for n, entry in enumerate(entries):
        out[end] = ord(",")
        end = write_string(items, entry["row"] * stride, out, end + (n > 0))
        end = _write_score(entry["score"], out, write_string(_LITERALS, _SCORE, out, end))
        end = write_string(_LITERALS, _FIRST_SOURCE + entry["source"], out, end)
        end = _write_attributes(items, entry["row"] * stride, columns, out, end)
        if len(explanations):
            stop = line_start
            while explanations[stop] != ord("\n"):
                stop += 1
            end, line_start = (
                write_bytes(explanations, line_start, stop, out, write_string(_LITERALS, _EXPLAIN, out, end)),
                stop + 1,
            )
        out[end] = ord("}")
        end += 1
    return cast_to_bytes(out[: write_bytes(fragments.suffix, 0, len(fragments.suffix), out, end)])


def _encode_fragments(products: pa.Table, public_columns: Sequence[str]) -> pa.Array:
    """Encode the strings of `JsonFragments.item_fragments`."""
    blocks = [pa.nulls(0, pa.large_string())]
    for start in range(0, len(products), ENCODING_BATCH_SIZE):
        block = products.slice(start, ENCODING_BATCH_SIZE)
        members = [_encode_json_members(name, combine_chunks(block[name]), ",") for name in public_columns]
        members = pa.concat_arrays([_encode_json_members("item_id", combine_chunks(block["item_id"]), "{"), *members])
        blocks.append(members.take(np.arange(len(members)).reshape(-1, len(block)).T.ravel()).cast(pa.large_string()))
    return pa.concat_arrays(blocks)


def _replace_fragments(fragments: pa.Array, new_fragments: pa.Array, rows: np.ndarray) -> pa.Array:
    """Return `fragments` with those of the sorted `rows` replaced by, or extended with, `new_fragments`."""
    stride, slices, next_row = len(new_fragments) // len(rows), [], 0
    for n, row in enumerate(rows.tolist()):
        slices += [fragments[next_row * stride : row * stride], new_fragments[n * stride : (n + 1) * stride]]
        next_row = row + 1
    return pa.concat_arrays([*slices, fragments[next_row * stride :]])


class JsonRenderer:
    def __init__(
        self,
        products: pa.Table,
        public_columns: Sequence[str],
        version_name: str,
        item_fragments: pa.Array | None = None,
    ) -> None:
        """Encode the public columns of `products`, unless `item_fragments` already holds the result."""
        self._products, self._version_name = products, version_name
        self._column_indices = {name: n + 1 for n, name in enumerate(public_columns)}
        self._all_columns = np.arange(1, len(public_columns) + 1)
        self._item_fragments = _encode_fragments(products, public_columns) if item_fragments is None else item_fragments
        suffix = np.frombuffer(b'],"model_version":%b}' % orjson.dumps(version_name), np.uint8)
        self.fragments = pack_struct(
            JsonFragments(StringArray.from_arrow(self._item_fragments), self._all_columns, suffix)
        )
        self._render_entries = compile_entry_point(render_entries, self.fragments, NO_ENTRIES, self._all_columns, b"")

    def with_updated_rows(
        self, products: pa.Table, public_columns: Sequence[str], changed_rows: np.ndarray
    ) -> "JsonRenderer":
        """Return a renderer for `products`, in which only the distinct, sorted `changed_rows` differ or are new."""
        item_fragments = None
        if list(public_columns) == list(self._column_indices) and len(changed_rows) <= MAX_SPLICED_ITEMS:
            item_fragments = self._item_fragments
            if len(changed_rows):
                public_products = products.select(["item_id", *public_columns])
                changed_products = pa.concat_tables(public_products.slice(row, 1) for row in changed_rows.tolist())
                item_fragments = _replace_fragments(
                    item_fragments, _encode_fragments(changed_products, public_columns), changed_rows
                )
        return JsonRenderer(products, public_columns, self._version_name, item_fragments)

    def render_list(self, ranked_list: RankedList, fields: list[str] | None) -> bytes:
        """Render the items, `model_version` and any metadata. If `fields` is None, include all public attributes."""
        explanations = b"\n".join([*ranked_list.explanations, b""]) if ranked_list.explanations else b""
        body = self._render_entries(
            self.fragments,
            ranked_list.entries,
            self._all_columns if fields is None else self._get_column_indices(fields),
            explanations,
        )
        private_fields = [name for name in fields if name not in self._column_indices] if fields else []
        if private_fields or ranked_list.unranked_candidates:
            document = orjson.loads(body)
            self._complete_items(document["items"], ranked_list, private_fields)
            body = orjson.dumps(document)
        return append_json_members(body, _build_metadata(ranked_list))

    def get_attributes(self, rows: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
        """Return the id and the non-null attributes among `names` of each of `rows`."""
        columns = {name: self._products[name] for name in ("item_id", *names)}
        items = [{name: column[row].as_py() for name, column in columns.items()} for row in rows.tolist()]
        return [{name: value for name, value in attributes.items() if value is not None} for attributes in items]

    def _get_column_indices(self, fields: list[str]) -> np.ndarray:
        return np.array(
            [self._column_indices[name] for name in dict.fromkeys(fields) if name in self._column_indices], np.int64
        )

    def _complete_items(self, items: list[dict[str, Any]], ranked_list: RankedList, private_fields: list[str]) -> None:
        """Add what has no fragments: private attributes and unknown candidates."""
        if private_fields:
            for item, values in zip(
                items, self.get_attributes(ranked_list.entries["row"], private_fields), strict=True
            ):
                item.update(values)
        for index, item_id in ranked_list.unranked_candidates:
            items.insert(index, {"item_id": item_id, "score": 0.0, "source": SOURCE_NAMES[SOURCE_UNKNOWN]})


def append_json_members(body: bytes, members: dict[str, Any]) -> bytes:
    """Add `members` to `body`, which is a non-empty JSON object."""
    return b"%b,%b" % (body[:-1], orjson.dumps(members)[1:]) if members else body


def _build_metadata(ranked_list: RankedList) -> dict[str, Any]:
    """Return the optional top-level fields that apply to `ranked_list`."""
    fields = {"unknown": ranked_list.unknown_ids, "unknown_user": ranked_list.is_unknown_user, "note": ranked_list.note}
    return {name: value for name, value in fields.items() if value}
