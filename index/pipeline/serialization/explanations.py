"""Render the `explain` object of each entry as a line of JSON: its `signal`, source `item_id` and evidence."""

from typing import Any

import numpy as np

from item2vec.index.catalogue.text.term_locator import ByteRange, TermLocator, has_term, locate_original_text
from item2vec.index.kernels.entries import SOURCE_CONTENT, SOURCE_NAMES, SOURCE_RANKER, SOURCE_VECTORS
from item2vec.index.kernels.jit import cast_to_bytes, inline, kernel, subroutine
from item2vec.index.kernels.json_writer import make_string_constants, write_escaped, write_integer, write_string
from item2vec.index.pipeline.serialization.renderer import JsonFragments, write_item_id
from item2vec.index.ranking import explanation
from item2vec.index.ranking.features import compute_row_features
from item2vec.index.ranking.history import PurchaseHistory
from item2vec.index.retrieval.similarity.scoring import EmbeddingSpace
from item2vec.index.retrieval.similarity.shared_terms import find_nearest_query_row, find_shared_term

# An absent field is -1. `signal` indexes SIGNAL_NAMES. `term_row` is the product whose attribute has the term's text.
EXPLANATION_DTYPE = np.dtype(
    [(name, np.int32) for name in ("signal", "item", "term", "term_row", "shared_orders", "orders")]
)
SIGNAL_NAMES = (*SOURCE_NAMES, *explanation.REASON_NAMES, "viewed_together")
_VIEWED_TOGETHER = SIGNAL_NAMES.index("viewed_together")
_FIRST_RANKER_SIGNAL = len(SOURCE_NAMES)

_JSON_TOKENS = '"item_id":null', ',"shared_orders":', ',"orders":', ',"attribute":', ',"value":', '"', "}\n"
_NO_ITEM, _SHARED_ORDERS, _ORDERS, _ATTRIBUTE, _VALUE, _QUOTE, _END, _FIRST_SIGNAL = range(len(_JSON_TOKENS) + 1)
_LITERALS = make_string_constants([*_JSON_TOKENS, *(f'{{"signal":"{signal}",' for signal in SIGNAL_NAMES)])
_LINE_OVERHEAD_BYTES = len(_LITERALS.data)  # an upper bound for a line without its id and attribute


@subroutine
def _init_explanations(entries: np.ndarray) -> np.ndarray:
    """Return an `EXPLANATION_DTYPE` record for each entry, with its source as the signal and no evidence."""
    records = np.empty(len(entries), EXPLANATION_DTYPE)
    for n in range(len(entries)):
        record = records[n]
        record["signal"], record["item"], record["term"], record["orders"] = entries[n]["source"], -1, -1, -1
    return records


@inline
def _write_attribute(locator: TermLocator, column: int, value: ByteRange, out: np.ndarray, end: int) -> int:
    end = write_string(locator.column_names, column, out, write_string(_LITERALS, _ATTRIBUTE, out, end))
    end = write_string(_LITERALS, _VALUE, out, end)
    if not locator.numeric_mask[column]:
        end = write_string(_LITERALS, _QUOTE, out, end)
    end = write_escaped(locator.original_texts.data, value.start, value.stop, out, end)
    return end if locator.numeric_mask[column] else write_string(_LITERALS, _QUOTE, out, end)


@inline
def _estimate_line_bytes(fragments: JsonFragments, locator: TermLocator, record: Any) -> int:
    """Return an upper bound on the length of a record's line. Escaping expands a byte to at most six."""
    byte_count = _LINE_OVERHEAD_BYTES
    if record["item"] >= 0:
        fragment = record["item"] * (len(fragments.all_columns) + 1)
        byte_count += fragments.item_fragments.offsets[fragment + 1] - fragments.item_fragments.offsets[fragment]
    if record["term"] >= 0:
        code, offsets = (
            locator.cell_codes[locator.term_columns[record["term"]], record["term_row"]],
            locator.original_texts.offsets,
        )
        byte_count += len(locator.column_names.data) + 6 * (offsets[code + 1] - offsets[code])
    return byte_count


@kernel
def _render_lines(fragments: JsonFragments, locator: TermLocator, records: np.ndarray) -> bytes:
    byte_count = end = 0
    for n in range(len(records)):
        byte_count += _estimate_line_bytes(fragments, locator, records[n])
    out = np.empty(byte_count, np.uint8)
    for n in range(len(records)):
        record = records[n]
        end = write_string(_LITERALS, _FIRST_SIGNAL + record["signal"], out, end)
        end = (
            write_item_id(fragments, record["item"], out, end)
            if record["item"] >= 0
            else write_string(_LITERALS, _NO_ITEM, out, end)
        )
        if record["orders"] >= 0:
            end = write_integer(record["shared_orders"], 1, out, write_string(_LITERALS, _SHARED_ORDERS, out, end))
            end = write_integer(record["orders"], 1, out, write_string(_LITERALS, _ORDERS, out, end))
        if record["term"] >= 0:
            value = locate_original_text(locator, record["term"], record["term_row"])
            end = _write_attribute(locator, locator.term_columns[record["term"]], value, out, end)
        end = write_string(_LITERALS, _END, out, end)
    return cast_to_bytes(out[:end])


@kernel
def explain_similar_entries(
    fitted_space: EmbeddingSpace,
    cold_start_space: EmbeddingSpace,
    fragments: JsonFragments,
    locator: TermLocator,
    query_rows: np.ndarray,
    entries: np.ndarray,
    include_private: bool,
) -> bytes:
    """Explain entries that are similar to the int32 `query_rows`. `include_private` allows private attributes."""
    records = _init_explanations(entries)
    for n in range(len(entries)):
        row, record = entries[n]["row"], records[n]
        if record["signal"] in (SOURCE_VECTORS, SOURCE_CONTENT):
            record["item"], record["term_row"] = (
                find_nearest_query_row(fitted_space, cold_start_space, query_rows, row),
                row,
            )
            record["term"] = find_shared_term(
                fitted_space, cold_start_space, locator, record["item"], row, include_private
            )
    return _render_lines(fragments, locator, records)


@inline
def _is_term_current(locator: TermLocator, attribution: Any, row: int, include_private: bool) -> bool:
    """Return whether the products have the attributed term. It may be a proxy item's, or from an older catalogue."""
    if not has_term(locator, attribution["term"], attribution["item"], include_private):
        return False
    return attribution["reason"] != explanation.CONTENT or has_term(locator, attribution["term"], row, include_private)


@inline
def _fill_explanation(
    tables: Any, locator: TermLocator, attribution: Any, row: int, include_private: bool, record: Any
) -> None:
    """Fill `record` from the ranker's `attribution` for `row`."""
    record["signal"], record["item"] = _FIRST_RANKER_SIGNAL + attribution["reason"], attribution["item"]
    if 0 <= attribution["pair"] < len(tables.pair_orders):
        shared_orders = tables.pair_orders[attribution["pair"]]
        if shared_orders == 0 and attribution["reason"] in (explanation.BOUGHT_TOGETHER, explanation.SIMILAR_ORDERS):
            record["signal"] = _VIEWED_TOGETHER
        elif shared_orders > 0 and include_private:
            record["shared_orders"], record["orders"] = shared_orders, tables.orders[attribution["item"]]
    if attribution["term"] >= 0 and _is_term_current(locator, attribution, row, include_private):
        record["term"], record["term_row"] = attribution["term"], attribution["item"]


@subroutine
def _find_ranker_entries(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 indices and rows of the entries whose source is the ranker."""
    indices, rows, count = np.empty(len(entries), np.int32), np.empty(len(entries), np.int32), 0
    for index in range(len(entries)):
        if entries[index]["source"] == SOURCE_RANKER:
            indices[count], rows[count] = index, entries[index]["row"]
            count += 1
    return indices[:count], rows[:count]


@kernel
def explain_ranked_entries(
    tables: Any,
    fragments: JsonFragments,
    locator: TermLocator,
    cart: np.ndarray,
    history: PurchaseHistory,
    entries: np.ndarray,
    include_private: bool,
) -> bytes:
    """Explain the ranker's entries. `include_private` allows order counts and private attributes."""
    records = _init_explanations(entries)
    indices, rows = _find_ranker_entries(entries)
    if len(rows):
        attributions = explanation.compute_attributions(
            tables, cart, history, rows, compute_row_features(tables, cart, history, rows)
        )
        for n in range(len(rows)):
            _fill_explanation(tables, locator, attributions[n], rows[n], include_private, records[indices[n]])
    return _render_lines(fragments, locator, records)
