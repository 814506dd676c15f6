"""The cleaning stage: drop the rows that are not product events, and resolve customers, products and groups."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.text.fees import FEE_PATTERN
from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import MAX_ID_LENGTH
from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.orders.grouping import fill_from_order, find_recent_majority
from item2vec.trainer.ingestion.orders.rows import EncodedRows, ReadContext
from item2vec.trainer.ingestion.parsing.categorical import CategoricalColumn
from item2vec.trainer.ingestion.parsing.column_names import get_keywords, normalize_name
from item2vec.trainer.ingestion.parsing.tables import SUMMARY_ROW_PATTERN
from item2vec.trainer.ingestion.parsing.times import parse_since
from item2vec.trainer.ingestion.parsing.values import detect_decimal_mark, is_not_positive, parse_amounts
from item2vec.trainer.ingestion.schema.column_mapping import EVENT_WEIGHTS, is_purchase_type

SCIENTIFIC_NOTATION_PATTERN = r"^\d([.,]\d+)?[eE]\+\d\d$"


def check_ids(ids: pa.Array, locate_id: Callable[[Any], str]) -> None:
    """Raise `InputError` for a corrupted id. `locate_id(i)` describes where `ids[i]` first occurs."""
    is_scientific = np.asarray(pc.match_substring_regex(ids, SCIENTIFIC_NOTATION_PATTERN))
    if is_scientific.any():
        raise InputError(
            f"{locate_id(is_scientific.argmax())}: the id {ids[int(is_scientific.argmax())]} is in scientific "
            "notation, so a spreadsheet has destroyed its digits. Export again, and keep that column as text."
        )
    is_malformed = np.asarray(
        pc.or_(pc.greater(pc.utf8_length(ids), MAX_ID_LENGTH), pc.match_substring_regex(ids, r"[\n\r\x00]"))
    )
    if is_malformed.any():
        raise InputError(
            f"{locate_id(is_malformed.argmax())}: an id spans lines or has over {MAX_ID_LENGTH} characters. Check for "
            "an unbalanced quote there, or name the right column with --item-column."
        )


def _parse_numeric_column(column: CategoricalColumn) -> np.ndarray:
    """Return each row's value as float64, with NaN where it has no number."""
    return column.map_to_rows(np.array(parse_amounts(column.values.to_pylist()), np.float64), np.float64(np.nan))


def _assign_sorted_indices(ids: pa.Array, keep_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each id's rank among the distinct ids in `keep_mask`, and for each rank its first index in `ids`."""
    indices = np.flatnonzero(keep_mask)
    indices = indices[np.asarray(pc.sort_indices(ids.take(indices)))]
    sorted_ids = ids.take(indices)
    is_first = np.ones(len(indices), np.bool_)
    is_first[1:] = np.asarray(pc.not_equal(sorted_ids[1:], sorted_ids[:-1]))
    ranks = np.zeros(len(ids), np.int32)
    ranks[indices] = np.cumsum(is_first) - 1
    return ranks, indices[is_first]


def _mark_first_occurrences(*columns: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose values in `columns` no earlier row has."""
    sorted_rows = np.lexsort(columns)
    is_first = np.ones(len(sorted_rows), np.bool_)
    is_first[sorted_rows[1:]] = np.any([np.diff(column[sorted_rows]) != 0 for column in columns], axis=0)
    return is_first


def _parse_event_weights(settings: InputSettings) -> dict[str, float]:
    pairs = (pair.rpartition("=") for pair in settings.event_weight)
    return {normalize_name(name): float(weight) for name, _, weight in pairs}


def find_purchase_rows(rows: EncodedRows, settings: InputSettings) -> np.ndarray | None:
    """Return a mask of the rows that are purchases, or None if there is no column of event types.

    A known type keeps its meaning at any weight. An unknown type is a purchase if --event-weight gives it 1 or more.
    """
    column = rows.columns.get("event")
    if column is None:
        return None
    weights = _parse_event_weights(settings) | EVENT_WEIGHTS
    return column.map_to_rows(
        [weights.get(normalize_name(name), 0) >= 1 for name in column.values.to_pylist()], np.False_
    )


class RowCleaner:
    """Drops rows by clearing `keep_mask`, and counts each row under the first reason that applies.

    To free memory, each step removes the columns that no later step needs from `rows.columns`.
    """

    def __init__(self, rows: EncodedRows, context: ReadContext, settings: InputSettings) -> None:
        self.rows, self.columns, self.read_context, self.settings = rows, rows.columns, context, settings
        self.keep_mask, self.dropped_counts = np.ones(rows.row_count, np.bool_), dict[str, int]()
        self.non_product_labels: dict[str, str] = {}
        self.event_weights: dict[str, float] = {}

    def _drop_rows(self, reason: str, drop_mask: np.ndarray) -> None:
        if count := np.count_nonzero(drop_mask & self.keep_mask):
            self.dropped_counts[reason] = self.dropped_counts.get(reason, 0) + int(count)
            self.keep_mask &= ~drop_mask

    def _drop_values(self, reason: str, column: CategoricalColumn, value_mask: Any) -> None:
        """Drop the rows whose value is selected by `value_mask`, which is aligned with `column.values`."""
        self._drop_rows(reason, column.map_to_rows(value_mask, np.False_))

    def _fill_missing(self, values: np.ndarray, missing_mask: np.ndarray) -> None:
        """Fill the missing `values` in place from other rows of the same order."""
        if (orders := self.columns.get("session")) and missing_mask.any():
            fill_from_order(values, missing_mask, orders.codes, len(orders.values))

    def drop_non_data_rows(self) -> None:
        """Drop rows with no item, repeated headers, summary rows, and the components of bundles."""
        items, mapping = self.columns["item"], self.read_context.column_mapping
        self._drop_rows("no item id", items.codes < 0)
        group_role = "session" if "session" in self.columns else "user"
        groups = self.columns[group_role]
        # Without a header, the column names are numbers, which can also be ids.
        if mapping and not mapping.columns["item"].isdecimal():
            header_code = pc.index(items.values, mapping.columns["item"]).as_py()
            if header_code >= 0:  # the files were concatenated
                is_group_header = groups.map_to_rows(pc.equal(groups.values, mapping.columns[group_role]), np.False_)
                self._drop_rows("repeated header", (items.codes == header_code) & is_group_header)
        if (is_summary := pc.match_substring_regex(groups.values, SUMMARY_ROW_PATTERN)).true_count:
            self._drop_values("total or ruled line", groups, is_summary)
        if "parent_line" in self.columns:
            self._drop_rows("part of another line", self.columns.pop("parent_line").codes >= 0)

    def drop_cancelled(self) -> None:
        """Drop rows whose status, cancellation flag or entry type shows that they are not purchases."""
        false_values, non_purchase_values = {*get_keywords("unticked"), "0", "00"}, get_keywords("no_purchase")
        for role in ("status", "line_status", "kind", "cancelled"):
            if column := self.columns.pop(role, None):
                self._fill_missing(column.codes, column.codes < 0)
                is_cancelled = [
                    value not in false_values if role == "cancelled" else value in non_purchase_values
                    for value in map(normalize_name, column.values.to_pylist())
                ]
                self._drop_values("cancelled, refunded or failed", column, is_cancelled)
        if column := self.columns.pop("entry", None):
            is_other_entry = [not is_purchase_type(value) for value in column.values.to_pylist()]
            self._drop_values("refund, fee or other entry", column, is_other_entry)

    def drop_duplicate_transactions(self) -> None:
        """Drop purchases that were sent again because the page was reloaded or opened on another device.

        Visitors who share a transaction id but not its items made different purchases, and each is kept once.
        """
        transactions = self.columns.pop("transaction", None)
        if transactions is None:
            return
        rows = np.flatnonzero((transactions.codes >= 0) & self.keep_mask)
        if self.rows.timestamps is not None:
            rows = rows[np.argsort(self.rows.timestamps[rows], kind="stable")]
        ids = transactions.codes[rows]
        line_keys = [self.columns[role].codes[rows] for role in ("item", "event") if role in self.columns]
        visitors = self.columns["user"].codes[rows] if "user" in self.columns else ids
        is_first_for_visitor = _mark_first_occurrences(ids, *line_keys, visitors)
        is_first_overall = _mark_first_occurrences(ids, *line_keys)
        line_counts, item_counts, visitor_counts = (
            np.bincount(ids, mask)
            for mask in (is_first_for_visitor, is_first_overall, _mark_first_occurrences(ids, visitors))
        )
        is_one_basket = line_counts == item_counts * visitor_counts  # every visitor sent every item
        duplicate_mask = np.zeros(len(self.keep_mask), np.bool_)
        duplicate_mask[rows] = ~np.where(is_one_basket[ids], is_first_overall, is_first_for_visitor)
        self._drop_rows("transaction sent again", duplicate_mask)

    def derive_unit_prices(self) -> None:
        """Add a price column, the line total divided by the quantity, if the export has only totals."""
        totals, quantity_column = self.columns.pop("line_total", None), self.columns.get("quantity")
        if totals is None or quantity_column is None or "price" in self.columns:
            return
        quantities = _parse_numeric_column(quantity_column)
        prices = np.round(_parse_numeric_column(totals) / np.where(quantities > 0, quantities, np.nan), 2)
        encoded = pc.dictionary_encode(pa.array(prices, from_pandas=True))
        self.columns["price"] = CategoricalColumn(
            np.asarray(encoded.indices.fill_null(-1)), encoded.dictionary.cast(pa.string())
        )

    def compute_event_weights(self) -> np.ndarray | None:
        """Return each row's weight (float32), or None if all are equal. Drops the event types of weight 0."""
        overrides = _parse_event_weights(self.settings)
        column = self.columns.pop("event", None)
        if column is None:
            if overrides:
                raise InputError("--event-weight needs a column of event types. Name it with --event-column.")
            return None
        weight_by_type = EVENT_WEIGHTS | dict.fromkeys(get_keywords("no_purchase"), 0.0) | overrides
        event_types = column.values.to_pylist()
        type_weights = [weight_by_type.get(normalize_name(name), weight_by_type["view"]) for name in event_types]
        self.event_weights = dict(list(zip(event_types, type_weights, strict=True))[:50])  # for the report
        weights = column.map_to_rows(type_weights, np.float32(weight_by_type["view"]))
        self._drop_rows("event type with weight 0", weights == 0)
        return weights if len(set(type_weights) - {0}) > 1 else None

    def drop_returns(self, weights: np.ndarray | None) -> None:
        """Drop rows with a quantity of 0 or less. With `weights`, only events of the highest weight can be returns."""
        if column := self.columns.pop("quantity", None):
            is_return = column.map_to_rows(is_not_positive(column.values), np.False_)
            self._drop_rows(
                "return (quantity 0 or less)", is_return if weights is None else is_return & (weights == weights.max())
            )

    def _drop_invalid_times(self, invalid_rows: np.ndarray) -> None:
        mapping, bad_rows = self.read_context.column_mapping, self.read_context.bad_rows
        if mapping and mapping.is_time_inferred and "session" in self.columns:  # the times are treated as blank
            return
        remedy = "Correct it, or give --skip-bad-rows to leave such rows out, or --time-column none to ignore times."
        if len(invalid_rows) == np.count_nonzero(self.keep_mask):
            remedy = "Correct the column, or give --time-column none to ignore times."
        if self.settings.date_order:
            remedy = f"Check that the dates are {self.settings.date_order}. {remedy}"
        if not bad_rows.should_skip:
            bad_rows.report(self.read_context.locate_row(int(invalid_rows[0])), "its time is not a date", remedy=remedy)
        self._drop_rows("unreadable time", np.bincount(invalid_rows, minlength=len(self.keep_mask)) > 0)

    def clean_timestamps(self) -> None:
        """Handle invalid and missing times, and apply --since. Raises `InputError`."""
        seconds = self.rows.timestamps
        if seconds is None:
            if self.settings.since:
                raise InputError("--since needs a column of times. Name it with --time-column, or leave --since out.")
            return
        if len(invalid_rows := self.rows.invalid_time_rows[self.keep_mask[self.rows.invalid_time_rows]]):
            self._drop_invalid_times(invalid_rows)
        self._fill_missing(seconds, np.isnan(seconds))
        is_missing = np.isnan(seconds)
        if is_missing.all():
            self.rows.timestamps = None
        elif "session" not in self.columns:
            self._drop_rows("no time", is_missing)
        elif is_missing.any():  # forward fill: an order with no time gets that of the previous row
            source_rows = np.maximum.accumulate(np.where(is_missing, is_missing.argmin(), np.arange(len(seconds))))
            seconds[:] = seconds[source_rows]
        if since := self.settings.since:
            newest_time = np.max(seconds, where=self.keep_mask & ~is_missing, initial=0)
            self._drop_rows("older than --since", seconds < parse_since(since, newest_time))

    def resolve_customers(self) -> tuple[np.ndarray | None, pa.Array]:
        """Return each row's customer code and the customer ids. Drops the rows of erased customers."""
        users = self.columns.get("user")
        if users is None:
            return None, pa.array([], pa.string())
        self._fill_missing(users.codes, users.codes < 0)
        if self.read_context.erasure_filter:
            self._drop_values("customer asked for erasure", users, self.read_context.erasure_filter(users.values))
        return users.codes, users.values

    def _collect_item_attributes(self, item_codes: np.ndarray, ids: pa.Array) -> dict[str, pa.Array]:
        """Return `ids` with the title and price that each has on most of its recent rows."""
        attributes = {"item_id": ids}
        for role in ("title", "price"):
            if column := self.columns.pop(role, None):
                majority_codes = find_recent_majority(item_codes, column.codes, len(ids))
                attributes[role] = column.values.take(pa.array(majority_codes, mask=majority_codes < 0))
                if role == "price":
                    decimal_mark = detect_decimal_mark(column.values[:200].to_pylist())
                    attributes[role] = pa.array(parse_amounts(attributes[role].to_pylist(), decimal_mark), pa.float64())
        return attributes

    def _find_fee_items(self, ids: pa.Array, labels: pa.Array, is_used: np.ndarray) -> np.ndarray:
        """Return a mask of the used `ids` whose label is that of a fee, except for those in --include-item."""
        if self.settings.format == "lines":  # in plain text, "delivery" is an ordinary token
            return np.zeros(len(ids), np.bool_)
        is_fee = is_used & np.asarray(pc.match_substring_regex(labels, FEE_PATTERN, ignore_case=True))
        is_fee &= find_indices(ids, pa.array(self.settings.include_item, pa.string())) < 0
        self.non_product_labels = dict(
            zip(ids.filter(is_fee).to_pylist(), labels.filter(is_fee).to_pylist(), strict=True)
        )
        return is_fee

    def resolve_products(self, parents: pa.Table | None) -> tuple[np.ndarray, pa.Table]:
        """Return each row's product index and the product table. Drops fees, and maps variants to their `parents`."""
        items = self.columns.pop("item")
        codes, ids = np.where(self.keep_mask, items.codes, np.int32(-1)), items.values
        is_used = np.zeros(len(ids) + 1, np.bool_)  # the extra entry is for the code -1
        is_used[codes] = True
        is_used = is_used[:-1]
        check_ids(
            pc.if_else(is_used, ids, ""), lambda code: self.read_context.locate_row(int((codes == code).argmax()))
        )
        attributes = self._collect_item_attributes(codes, ids)
        is_fee = self._find_fee_items(ids, pc.coalesce(attributes.get("title", ids), ids), is_used)
        if parents is not None:
            parent_ids = combine_chunks(parents["product"]).take(pc.index_in(ids, combine_chunks(parents["item_id"])))
            attributes["item_id"] = pc.coalesce(parent_ids, ids)
        excluded_ids = pa.array(self.settings.exclude_item, pa.string())
        is_excluded = (find_indices(ids, excluded_ids) >= 0) | (find_indices(attributes["item_id"], excluded_ids) >= 0)
        for reason, item_mask in (("--exclude-item", is_excluded), ("postage, fee or adjustment", is_fee)):
            if item_mask.any():
                self._drop_values(reason, items, item_mask)
        product_indices, first_codes = _assign_sorted_indices(attributes["item_id"], is_used & ~is_fee & ~is_excluded)
        return np.append(product_indices, np.int32(0))[codes], pa.table(attributes).take(first_codes)

    def parse_positions(self) -> np.ndarray | None:
        """Return each row's position in its sentence, or None unless a column numbers the rows of whole sentences."""
        column = self.columns.pop("position", None)
        # Positions restart in each order. Without order ids, times take priority over them.
        is_applicable = self.settings.sentences != "user" if "session" in self.columns else self.rows.timestamps is None
        if column is None or not is_applicable:
            return None
        return np.nan_to_num(_parse_numeric_column(column), copy=False)

    def assign_groups(self) -> tuple[np.ndarray, float | None]:
        """Return each row's 1-based group (0 if it is dropped), and the gap in seconds that splits a group, if any."""
        sessions, users = self.columns.pop("session", None), self.columns.get("user")
        if sessions and users and self.settings.sentences == "user":  # each guest order is a separate group
            guest_codes = np.where(sessions.codes < 0, np.int32(-1), sessions.codes + np.int32(len(users.values)))
            codes = np.where(users.codes < 0, guest_codes, users.codes)
        else:
            codes = (sessions or self.columns["user"]).codes
        if sessions:
            check_ids(sessions.values.filter(pc.match_substring(sessions.values, "+")), lambda _: "In the order ids")
        self._drop_rows("no order or customer id", codes < 0)
        should_split = not sessions and self.rows.timestamps is not None and self.settings.sentences == "session"
        gap_seconds = 60 * self.settings.session_gap if should_split else None
        return np.where(self.keep_mask, codes + np.int32(1), np.int32(0)), gap_seconds
