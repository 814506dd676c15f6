"""Detect and expand cells that list several items: `A,B`, `A|B`, `['A', 'B']`, `2x A, 1x B`.

A product name can contain a separator too, as `Mug, large` does. The main evidence for a list is that its parts are
interchangeable: an item can be anywhere in a basket, but `large` never comes first.
"""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.core.errors import InputError
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, ExpandedRows, SourceTable, is_list_type
from item2vec.trainer.ingestion.parsing.values import LIST_SEPARATOR, compute_true_fraction, to_nullable_text
from item2vec.trainer.ingestion.schema.column_mapping import ColumnMapping
from item2vec.trainer.ingestion.schema.list_notations import (
    CellSplitter,
    detect_notation_splitter,
    make_split_function,
    split_and_trim,
)
from item2vec.trainer.ingestion.schema.sample import TableSample

MAX_SAMPLE_CELLS = 5000
_MIN_CONCLUSIVE_PARTS = 20  # trailing parts that are needed to measure interchangeability
_COMMON_SPLIT_FRACTION = 0.3  # a separator is common if it splits more than this fraction of the cells
# Description -> pattern. The earlier one wins a tie, so `Mug, large|Pot` is split at the bar.
_SEPARATOR_PATTERNS = {
    "line breaks": r"\n",
    "bars": r"\|",
    "semicolons": ";",
    "commas": ",(?! )",
    "commas and spaces": ",",
    "plus signs": r" \+ ",
    "spaces": r"(?<=\d) (?=\S*\d)",
    "wide commas": "[\u3001\uff0c\uff1b]",
}
_AMBIGUOUS_SEPARATORS = "/+"  # too common in product names to be chosen without --item-separator
_LIST_SYNTAX_PATTERN = r"[\[{(,;|/+:×\n\u3001\uff0c\uff1b]|\d[x*]? |\dx[A-Z]| x ?\d"  # matches every list notation


class _SplitTrial:
    """Statistics of the baskets that `splitter` produces from sample `cells`."""

    def __init__(self, splitter: CellSplitter, cells: list[str]) -> None:
        self.splitter, self.baskets = splitter, list(map(splitter.split, cells))
        leading_parts = {basket[0] for basket in self.baskets if basket}
        self.trailing_parts = [part for basket in self.baskets for part in basket[1:]]
        self.also_leading_count = sum(part in leading_parts for part in self.trailing_parts)
        self.split_fraction = compute_true_fraction(len(basket) > 1 for basket in self.baskets)

    def has_interchangeable_parts(self, min_fraction: float) -> bool:
        """Check whether at least `min_fraction` of the trailing parts are also the first part of some basket."""
        return self.also_leading_count >= min_fraction * len(self.trailing_parts)

    def is_inconclusive(self) -> bool:
        """Check whether the parts are too few, or repeat too rarely, to measure interchangeability."""
        return len(self.trailing_parts) < _MIN_CONCLUSIVE_PARTS or self.has_mostly_unique_parts()

    def has_mostly_unique_parts(self) -> bool:
        return len(set(self.trailing_parts)) > 0.8 * len(self.trailing_parts)

    def has_only_codes(self) -> bool:
        """Check whether every part is a single ASCII token that ends in a digit."""
        return all(re.fullmatch(r"[\w-]*\d", part, re.ASCII) for basket in self.baskets for part in basket)

    def has_mixed_basket_sizes(self) -> bool:
        """Check whether the split cells differ in length, or one of their parts is also a whole cell."""
        single_items = {basket[0] for basket in self.baskets if len(basket) == 1}
        split_baskets = [basket for basket in self.baskets if len(basket) > 1]
        return len(set(map(len, split_baskets))) > 1 or not all(map(single_items.isdisjoint, split_baskets))

    def is_ambiguous(self) -> bool:
        """Check whether the cells could equally be lists or product names."""
        if self.has_mostly_unique_parts() and self.split_fraction > 0.5:
            return True
        has_few_parts = len(self.trailing_parts) < min(_MIN_CONCLUSIVE_PARTS, 2 * len(set(self.trailing_parts)))
        return has_few_parts and self.split_fraction > _COMMON_SPLIT_FRACTION and self.has_mixed_basket_sizes()


def _raise_if_ambiguous(separators: list[str]) -> None:
    if separators:
        raise InputError(
            "Every order has one row, and its item cell could be one product name or a list of products. "
            f"Give --item-separator {separators[0]!r} if several, or --item-separator none if one."
        )


def _is_possible_separator(separator: str, cells: list[str]) -> bool:
    trial = _SplitTrial(CellSplitter(partial(split_and_trim, re.escape(separator)), separator), cells)
    return trial.split_fraction > _COMMON_SPLIT_FRACTION and trial.has_interchangeable_parts(0.5)


def _choose_best_trial(cells: list[str], text: str, min_occurrences: float) -> _SplitTrial | None:
    """Return the best trial of the separators that occur at least `min_occurrences` times in `text` (all `cells`)."""
    trials = [
        _SplitTrial(CellSplitter(make_split_function(pattern, cells), f"items parted by {description}"), cells)
        for description, pattern in _SEPARATOR_PATTERNS.items()
        if len(re.findall(pattern, text)) >= min_occurrences
    ]
    # A separator that splits very few cells is kept only if its parts also occur as first or only items.
    trials = [
        trial
        for trial in trials
        if trial.split_fraction >= 0.05 or (trial.trailing_parts and trial.has_interchangeable_parts(0.8))
    ]
    # Prefer interchangeable parts, then a separator that is not much rarer than the commonest, then the earlier one.
    max_split_fraction = max((trial.split_fraction for trial in trials), default=0)
    return max(
        trials,
        key=lambda trial: (trial.has_interchangeable_parts(0.2), trial.split_fraction >= 0.5 * max_split_fraction),
        default=None,
    )


def _detect_separator_splitter(
    cells: list[str], has_one_row_per_order: bool, has_order_ids: bool, is_plural: bool
) -> CellSplitter | None:
    """Detect a separator. The less the layout and the column name suggest lists, the more evidence is required."""
    text = "\0".join(cells)
    trial = _choose_best_trial(cells, text, 1 if has_one_row_per_order else 0.05 * len(cells))
    if trial is None:
        return None
    has_only_ids = not re.search("[ \u3000-\u9fff]", text)  # names have spaces, or Chinese or Japanese characters
    if has_one_row_per_order:
        suggests_lists = is_plural or has_only_ids or trial.has_only_codes() or bool(re.search(r"\S\|\S", text))
        is_list = trial.has_interchangeable_parts(0.2) or (trial.is_inconclusive() and suggests_lists)
        if not is_list and has_order_ids and len(cells) > 1 and trial.is_ambiguous():
            _raise_if_ambiguous([separator for separator in "|;," if separator in text])
    elif is_plural:
        is_list = trial.has_interchangeable_parts(0.2) or (
            trial.is_inconclusive() and has_only_ids and not has_order_ids
        )
    else:
        is_list = (
            not has_order_ids
            and trial.has_interchangeable_parts(0.5)
            and trial.split_fraction >= 0.5
            and len(set(map(len, trial.baskets))) > 1  # a constant number of parts suggests a structured name
        )
    return trial.splitter if is_list else None


def _detect_space_splitter(cells: list[str], is_plural: bool) -> CellSplitter | None:
    """Detect space-separated items in `cells` that are whole orders. Names have spaces too, so the test is strict."""
    trial = _SplitTrial(CellSplitter(str.split, "items parted by spaces"), cells)
    if trial.split_fraction <= _COMMON_SPLIT_FRACTION:
        return None
    are_codes = all(len(part) == 1 or re.search(r"\d", part) for basket in trial.baskets for part in basket)
    if (is_plural and are_codes) or (trial.has_interchangeable_parts(0.9) and not trial.is_inconclusive()):
        return trial.splitter
    if is_plural and trial.has_interchangeable_parts(0.5):
        _raise_if_ambiguous([" "])
    return None


def _has_one_row_per_order(mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check that no column groups the rows. A customer id is assumed to, since it may repeat beyond the sample."""
    order_column = mapping.columns.get("session", RECORD_COLUMN)
    if order_column in sample.table.column_names:
        return sample.count_distinct(order_column) >= 0.98 * len(sample)
    return "user" not in mapping.columns


def find_splitter(mapping: ColumnMapping, sample: TableSample, item_separator: str | None) -> CellSplitter | None:
    """Return the splitter for the item column, or None if each cell is one item. Raises `InputError` if ambiguous."""
    column = mapping.columns["item"]
    if is_list_type(sample.table[column].type):
        return CellSplitter(partial(split_and_trim, LIST_SEPARATOR), "lists")
    if item_separator == "none":
        return None
    if item_separator:
        return CellSplitter(partial(split_and_trim, re.escape(item_separator)), "--item-separator")
    if column.endswith("list:token_seq"):  # RecBole
        return CellSplitter(str.split, "lists")
    sample = sample.filter_non_blank(column)
    cells = [cell for cell in sample.get_first_values(column, MAX_SAMPLE_CELLS).to_pylist() if len(cell) < 100_000]
    text = "\0".join(cells)
    has_list_syntax = bool(re.search(_LIST_SYNTAX_PATTERN, text))
    if not has_list_syntax and " " not in text:  # the common case
        return None
    has_order_ids = "session" in mapping.columns
    is_plural = bool(re.search(r"(?i)(s\)?|list|_seq|[ck]te)$", column))
    has_one_row_per_order = _has_one_row_per_order(mapping, sample)
    may_be_whole_orders = has_one_row_per_order or not has_order_ids
    splitter = detect_notation_splitter(cells, may_be_whole_orders, is_plural) if has_list_syntax else None
    if RECORD_COLUMN in sample.table.column_names and not has_one_row_per_order:  # the lines are already expanded
        return splitter
    if splitter := splitter or _detect_separator_splitter(cells, has_one_row_per_order, has_order_ids, is_plural):
        return splitter
    if has_one_row_per_order and is_plural:
        _raise_if_ambiguous(
            [separator for separator in _AMBIGUOUS_SEPARATORS if _is_possible_separator(separator, cells)]
        )
    if has_one_row_per_order or (is_plural and not has_order_ids):
        return _detect_space_splitter(cells, is_plural)
    return None


def expand_history_lists(table: SourceTable) -> SourceTable:
    """Expand RecBole's sequences, whose rows have the history in `item_id_list` and the next item in `item_id`."""
    history_column, item_column = "item_id_list:token_seq", "item_id:token"
    if not {history_column, item_column} <= set(table.sample.column_names):
        return table

    def expand_batch(batch: pa.Table) -> ExpandedRows:
        cells = [to_nullable_text(batch[name]).fill_null("") for name in (history_column, item_column)]
        lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pc.binary_join_element_wise(*cells, " ")))
        rows = pc.list_parent_indices(lists)
        columns = {name: batch[name].take(rows) for name in batch.column_names if name != history_column}
        return pa.table(columns | {item_column: pc.list_flatten(lists), "position": np.arange(len(rows))}), np.asarray(
            rows
        )

    return table.expand_rows(expand_batch, lambda columns: list(dict.fromkeys([*columns, history_column, item_column])))


def expand_item_lists(table: SourceTable, column: str, splitter: CellSplitter) -> SourceTable:
    """Return `table` with a row for each item that `splitter` finds in `column`."""

    def expand_batch(batch: pa.Table) -> ExpandedRows:
        if column not in batch.column_names:
            return batch, np.arange(len(batch))
        cells = pc.dictionary_encode(to_nullable_text(batch[column]).fill_null(""))
        baskets = [(splitter.split(cell) if cell else None) or [""] for cell in cells.dictionary.to_pylist()]
        lists = pa.array(baskets, pa.list_(pa.string())).take(cells.indices)
        rows = pc.list_parent_indices(lists)
        columns = {name: batch[name].take(rows) for name in batch.column_names if name != column}
        return pa.table({**columns, column: pc.list_flatten(lists)}).select(batch.column_names), np.asarray(rows)

    return table.expand_rows(expand_batch, lambda columns: columns)
