"""Kernels that group rows into sentences.

Groups and sentences are in CSR form: group `g` has the row indices `rows[offsets[g] : offsets[g + 1]]`, with int64
`offsets`. The other arrays are indexed by row. An empty array stands for a missing optional argument.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from item2vec.index.kernels.jit import inline, kernel
from item2vec.index.kernels.top_k import sort_range
from item2vec.trainer.core.sentences import Sentences, build_inverted_index

_BROWSING_PRIORITY, _PURCHASE_PRIORITY = np.float32(1), np.float32(2)
_MAX_VOTE_COUNT = 8  # this many rows with a new title or price cancel any history


@kernel
def fill_from_order(values: np.ndarray, missing_mask: np.ndarray, orders: np.ndarray, order_count: int) -> None:
    """Replace each missing value with the first value of its order, since some exports write it on one row only.

    `values` (any dtype, updated in place), `missing_mask` (bool) and `orders` (int32, -1 for none) have shape [rows].
    """
    source_rows = np.full(order_count, -1, np.int64)
    for row in range(len(values) - 1, -1, -1):
        if orders[row] >= 0 and not missing_mask[row]:
            source_rows[orders[row]] = row
    for row in range(len(values)):
        if missing_mask[row] and orders[row] >= 0 and source_rows[orders[row]] >= 0:
            values[row] = values[source_rows[orders[row]]]


@kernel
def find_recent_majority(items: np.ndarray, codes: np.ndarray, item_count: int) -> np.ndarray:
    """Return the majority code of each item's recent rows (int32[item_count]), or -1 if it has none.

    `items` and `codes` are int32[rows], with -1 for none. This is a Boyer-Moore majority vote with a capped counter.
    """
    majority_codes, vote_counts = np.full(item_count, -1, np.int32), np.zeros(item_count, np.int8)
    for row in range(len(items)):
        item = items[row]
        if item >= 0 and codes[row] >= 0:
            if vote_counts[item] == 0:
                majority_codes[item] = codes[row]
            vote_counts[item] = (
                min(vote_counts[item] + 1, _MAX_VOTE_COUNT)
                if majority_codes[item] == codes[row]
                else vote_counts[item] - 1
            )
    return majority_codes


@inline
def _is_range_sorted(rows: np.ndarray, start: int, end: int, keys: np.ndarray) -> bool:
    i = start + 1
    while i < end and not keys[rows[i]] < keys[rows[i - 1]]:
        i += 1
    return i >= end


@kernel
def _are_groups_sorted(rows: np.ndarray, offsets: np.ndarray, keys: np.ndarray) -> bool:
    """Check whether every group is sorted by `keys` (float64). Most are, which avoids compiling `_sort_groups`."""
    group = 0
    while group < len(offsets) - 1 and _is_range_sorted(rows, offsets[group], offsets[group + 1], keys):
        group += 1
    return group >= len(offsets) - 1


@kernel
def _sort_groups(rows: np.ndarray, offsets: np.ndarray, keys: np.ndarray) -> None:
    """Sort each group of `rows` by `keys` (float64), stably and in place."""
    for group in range(len(offsets) - 1):
        start, end = offsets[group], offsets[group + 1]
        if not _is_range_sorted(rows, start, end, keys):
            group_rows, group_keys = rows[start:end].copy(), np.empty(end - start)
            for i in range(len(group_rows)):
                group_keys[i] = keys[group_rows[i]]
            for i, source_index in enumerate(np.argsort(group_keys, kind="mergesort")):
                rows[start + i] = group_rows[source_index]


@kernel
def _split_at_gaps(
    rows: np.ndarray, group_offsets: np.ndarray, keys: np.ndarray, seconds: np.ndarray, gap_seconds: float
) -> tuple[np.ndarray, int, int]:
    """Split each group, which is sorted by `keys`, wherever `seconds` increases by at least `gap_seconds`.

    `keys` and `seconds` are float64 and optional. Returns the sentence offsets (int64[sentences + 1]), the number of
    sentences with several rows, and the number whose keys vary.
    """
    offsets, sentence_count, multi_row_count, varying_count = np.empty(len(rows) + 1, np.int64), 0, 0, 0
    offsets[0] = group_offsets[0]
    for group in range(len(group_offsets) - 1):
        start, end = group_offsets[group], group_offsets[group + 1]
        for i in range(start + 1, end + 1):
            if i == end or (len(seconds) and seconds[rows[i]] - seconds[rows[i - 1]] >= gap_seconds):
                if i - offsets[sentence_count] > 1:
                    multi_row_count += 1
                if len(keys) and keys[rows[i - 1]] != keys[rows[offsets[sentence_count]]]:
                    varying_count += 1
                sentence_count += 1
                offsets[sentence_count] = i
    return offsets[: sentence_count + 1], multi_row_count, varying_count


@kernel
def _find_end_times_and_users(
    rows: np.ndarray, offsets: np.ndarray, seconds: np.ndarray, users: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sentence's latest time (float64) and its last customer (int32, -1 for none).

    `seconds` and `users` are optional. Without `seconds`, the row index serves as the time.
    """
    end_times, sentence_users = np.full(len(offsets) - 1, -np.inf), np.full(len(offsets) - 1, -1, np.int32)
    for sentence in range(len(end_times)):
        for i in range(offsets[sentence], offsets[sentence + 1]):
            end_times[sentence] = max(end_times[sentence], seconds[rows[i]] if len(seconds) else rows[i])
            if len(users) and users[rows[i]] >= 0:
                sentence_users[sentence] = users[rows[i]]
    return end_times, sentence_users


@kernel
def _write_sentences(
    rows: np.ndarray,
    offsets: np.ndarray,
    sentence_order: np.ndarray,
    items: np.ndarray,
    item_count: int,
    weights: np.ndarray,
    is_ordered: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the items (int32), offsets (int64) and weights (float32) of the sentences, in `sentence_order`.

    `items` is int32, and `weights` is float32 and optional. Unless `is_ordered`, a sentence is a set: it is sorted,
    so that the order of the rows cannot matter, and it has each item once, with its highest weight.
    """
    out_items, out_offsets = np.empty(offsets[-1] - offsets[0], np.int32), np.zeros(len(offsets), np.int64)
    out_weights = np.empty(len(out_items) if len(weights) else 0, np.float32)
    max_weights = np.zeros(item_count, np.float32)  # 0 for an item that is not in the current set
    end = 0
    for out_index, sentence in enumerate(sentence_order):
        start = end
        for i in range(offsets[sentence], offsets[sentence + 1]):
            item, weight = items[rows[i]], weights[rows[i]] if len(weights) else np.float32(1)
            if is_ordered or max_weights[item] == 0:
                out_items[end] = item
                if len(weights):
                    out_weights[end] = weight
                end += 1
            if not is_ordered:
                max_weights[item] = max(max_weights[item], weight)
        if not is_ordered:
            sort_range(out_items, start, end)
            for i in range(start, end):
                if len(weights):
                    out_weights[i] = max_weights[out_items[i]]
                max_weights[out_items[i]] = 0
        out_offsets[out_index + 1] = end
    return out_items[:end], out_offsets, out_weights[:end]


class RowDetails(NamedTuple):
    """The optional arrays of `group_into_sentences`, with one entry per row."""

    timestamps: np.ndarray | None
    positions: np.ndarray | None  # within the sentence
    row_indices: np.ndarray | None  # within the whole input, if these rows are one partition of it
    users: np.ndarray | None
    weights: np.ndarray | None
    purchase_mask: np.ndarray | None = None


def _get_first_present(*arrays: np.ndarray | None, dtype: type = np.float64) -> np.ndarray:
    """Return the first of `arrays` that is not None, or else an empty array of `dtype`."""
    return next((array for array in arrays if array is not None), np.empty(0, dtype))


def group_into_sentences(
    groups: np.ndarray,
    items: np.ndarray,
    item_count: int,
    details: RowDetails,
    gap_seconds: float | None,
    is_ordered: bool | None,
) -> Sentences:
    """Build sentences, oldest first, from each row's item and its 1-based group. Rows of group 0 are dropped.

    A group is split at time gaps of at least `gap_seconds`. If `is_ordered` is None, the sentences are sequences if
    the positions or times vary within most of those that have several rows, and otherwise sets.
    """
    rows, group_offsets = build_inverted_index(groups, np.array([0, len(groups)]), int(groups.max()) + 1)
    group_offsets = group_offsets[1:]
    keys = _get_first_present(details.positions, details.timestamps)
    if len(keys) and not _are_groups_sorted(rows, group_offsets, keys):
        _sort_groups(rows, group_offsets, keys)
    offsets, multi_row_count, varying_count = _split_at_gaps(
        rows, group_offsets, keys, _get_first_present(details.timestamps if gap_seconds else None), gap_seconds or 0.0
    )
    offsets = offsets.copy()  # frees the unused part of the buffer
    if is_ordered is None:
        is_ordered = bool(2 * varying_count > multi_row_count)
    row_times = _get_first_present(details.timestamps, details.row_indices)
    times, users = _find_end_times_and_users(
        rows, offsets, row_times, _get_first_present(details.users, dtype=np.int32)
    )
    order = np.argsort(times, kind="stable")
    weights = _get_first_present(details.weights, dtype=np.float32)
    out_items, out_offsets, out_weights = _write_sentences(rows, offsets, order, items, item_count, weights, is_ordered)
    sentences = Sentences(out_items, out_offsets, out_weights, users[order], times[order], item_count, is_ordered)
    if details.purchase_mask is None:
        return sentences
    # A set keeps an item's highest priority, so an item that was viewed and bought is a purchase.
    priorities = np.where(details.purchase_mask, _PURCHASE_PRIORITY, _BROWSING_PRIORITY)
    _, _, out_priorities = _write_sentences(rows, offsets, order, items, item_count, priorities, is_ordered)
    return replace(sentences, purchase_mask=out_priorities == _PURCHASE_PRIORITY)
