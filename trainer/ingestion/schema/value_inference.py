"""Infer the time column and the order id column from their values, when no column name identifies them."""

import re
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import GUEST_IDS
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.parsing import times
from item2vec.trainer.ingestion.parsing.column_names import (
    ORDER_CONFIG,
    find_columns_by_synonym,
    is_known_column,
    tokenize_name,
)
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, SourceTable
from item2vec.trainer.ingestion.parsing.values import parse_amounts, to_nullable_text
from item2vec.trainer.ingestion.schema.column_mapping import ColumnMapping, is_first_row_only
from item2vec.trainer.ingestion.schema.sample import (
    MAX_BLANK_FRACTION,
    MAX_VARYING_FRACTION,
    MIN_MATCH_FRACTION,
    TableSample,
)

MAX_INSPECTED_COLUMNS = 200
YEAR_2005_TIMESTAMP, YEAR_SECONDS = 1_104_537_600, 365 * 86400
# Excludes amounts, IP and email addresses, and times of day. `71.0` is an id that was stored as a float.
_ID_PATTERN = r"^(?!-?\d+[.,](?!0$)\d+$|\d+\.\d+\.\d+\.\d+$|\d\d?:\d\d)[^\s@$€£]{1,64}( \S*\d)?$"


def _mask_guest_ids(sample: TableSample, user_column: str) -> TableSample:
    return sample.replace_columns({user_column: to_nullable_text(sample.table[user_column], GUEST_IDS)})


def _has_other_meaning(column: str) -> bool:
    """Check whether the name denotes a measure or another known role, and so neither an order id nor a serial date."""
    if find_columns_by_synonym(ORDER_CONFIG["likely"]["session"], [column]):
        return False
    return is_known_column(column) or not {"measure", "price", "quantity"}.isdisjoint(tokenize_name(column))


def _are_serial_dates(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check whether five-digit numbers are spreadsheet serial dates.

    Three or more decimals rule out an amount. Whole numbers must be shared between customers, unlike order ids, and
    vary for one customer, unlike postcodes.
    """
    if _has_other_meaning(column) or sample.get_match_fraction(column, times.SERIAL_DATE_PATTERN) < 1:
        return False
    if sample.get_match_fraction(column, r"[.,][0-9]{2,}[1-9]") > 0:
        return True
    user_column = mapping.columns.get("user")
    if user_column is None or "session" in mapping.columns:
        return False
    sample = _mask_guest_ids(sample, user_column)
    return (
        sample.get_varying_fraction(user_column, within=column) > MAX_VARYING_FRACTION
        and sample.get_varying_fraction(column, within=user_column) > MAX_VARYING_FRACTION
    )


def _is_numeric_time_column(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check for numeric times from 2005 to next year, or from 1990 if the column name suggests a time.

    Order numbers can be as large as Unix times but are dense, so without such a name the mean gap must exceed 10 s.
    """
    terms = tokenize_name(column)
    has_time_name = "date" in terms or "time" in terms or bool(re.search(times.TIME_COLUMN_PATTERN, column))
    if not has_time_name and (is_known_column(column) or "id" in terms):
        return False
    pattern = times.LOOSE_TIMESTAMP_PATTERN if has_time_name else times.STRICT_TIMESTAMP_PATTERN
    if sample.get_match_fraction(column, pattern) < 1 and not _are_serial_dates(column, mapping, sample):
        return False
    batch = times.parse_time_batch(sample.get_first_values(column))
    seconds = np.unique(times.merge_time_batches([batch], None, require_exact=False)[0])
    min_time = YEAR_2005_TIMESTAMP - 15 * YEAR_SECONDS if has_time_name else YEAR_2005_TIMESTAMP
    is_in_range = min_time < seconds[0] <= seconds[-1] < time.time() + YEAR_SECONDS
    return bool(is_in_range and (has_time_name or seconds[-1] - seconds[0] > 10 * len(seconds)))


def _is_time_column(column: str, mapping: ColumnMapping, sample: TableSample, settings: InputSettings) -> bool:
    """Check whether `column` holds times.

    Dates that are valid both day first and month first count only if times are required; they then make the reader
    ask for --date-order. A file that can be grouped by order id does not fail because of an inferred column.
    """
    values = sample.get_first_values(column)
    if times.compute_date_fraction(values) < MIN_MATCH_FRACTION:
        return _is_numeric_time_column(column, mapping, sample)
    try:
        _, invalid_rows = times.merge_time_batches(
            [times.parse_time_batch(values)], settings.date_order, require_exact=False
        )
    except times.AmbiguousDateError:
        return "session" not in mapping.columns or settings.sentences != "session" or bool(settings.since)
    return len(invalid_rows) <= 0.1 * len(values)


def _is_attribute_of(role: str, column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check whether `column` depends only on the item or the user (`role`), as a birthday does, not on the purchase."""
    key = mapping.columns.get(role)
    if key is None or sample.count_distinct(column) < 2 or sample.get_varying_fraction(column, within=key) != 0:
        return False
    if role == "item":  # enough items must repeat for the dependency to be evidence
        return sample.get_duplicate_fraction(key) * len(sample) >= 10
    session = mapping.columns.get("session")
    return session is not None and sample.get_varying_fraction(session, within=key) > MAX_VARYING_FRACTION


def _is_line_level_time(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check for a shipping time or bare date that varies within an order. It must not turn a basket into a sequence."""
    session = mapping.columns.get("session")
    if session is None or not sample.get_varying_fraction(column, within=session) > MAX_VARYING_FRACTION:  # or is NaN
        return False
    return "later" in tokenize_name(column) or sample.get_match_fraction(column, times.SUBDAY_PRECISION_PATTERN) < 0.5


def _is_set_for_most_orders(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check whether most orders have a value in `column` on at least one row."""
    session = mapping.columns.get("session")
    return session is not None and (
        sample.filter_non_blank(column).count_distinct(session) > 0.8 * sample.count_distinct(session)
    )


def infer_time_column(mapping: ColumnMapping, sample: TableSample, settings: InputSettings) -> ColumnMapping:
    """Return `mapping` with the time role assigned to the unused column that best fits a purchase time, if any."""
    candidates = [
        column
        for column in mapping.get_unused_columns()[:MAX_INSPECTED_COLUMNS]
        if "other" not in tokenize_name(column)
        and _is_time_column(column, mapping, sample, settings)
        and not _is_line_level_time(column, mapping, sample)
        and not _is_attribute_of("item", column, mapping, sample)
        and not _is_attribute_of("user", column, mapping, sample)
    ]

    def compute_penalties(column: str) -> tuple[bool, bool, bool, bool]:
        """Return, most important first: is sparse, is a shipping time, is constant per user, lacks an order term."""
        return (
            sample.get_blank_fraction(column) > MAX_BLANK_FRACTION,
            "later" in tokenize_name(column),
            "user" in mapping.columns and sample.get_varying_fraction(column, within=mapping.columns["user"]) == 0,
            {"order", "purchase", "transaction", "invoice", "sale"}.isdisjoint(tokenize_name(column)),
        )

    best = min(candidates, key=compute_penalties, default=None)
    if best is not None and (
        sample.get_blank_fraction(best) <= MAX_BLANK_FRACTION
        or mapping.needs_forward_fill
        or _is_set_for_most_orders(best, mapping, sample)
    ):
        return replace(mapping.with_role("time", best, "its values are times"), is_time_inferred=True)
    return mapping


def _is_possible_order_id(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check that the values have the format of ids, and that each has one customer and one time."""
    if (
        _has_other_meaning(column)
        or sample.get_match_fraction(column, _ID_PATTERN) < 0.95
        or times.compute_date_fraction(sample.get_first_values(column)) > 0.5
    ):
        return False
    order_columns = [mapping.columns[role] for role in ("user", "time") if role in mapping.columns]
    return not any(sample.get_varying_fraction(other, within=column) > MAX_VARYING_FRACTION for other in order_columns)


def _is_low_cardinality_text(column: str, sample: TableSample) -> bool:
    return sample.get_match_fraction(column, r"\d") < 0.5 and sample.count_distinct(column) < 20


def _has_multi_item_groups(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check that values of `column` repeat, and that at least half of the repeated ones have several items."""
    return (
        sample.get_duplicate_fraction(column) > 0.01
        and sample.get_varying_fraction(mapping.columns["item"], within=column) >= 0.5
    )


def _is_standalone_order_id(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check for an order id in a table with no customer column. The `id` of a nested record does not qualify."""
    if "." in column or sample.get_match_fraction(column, r"\d") <= MIN_MATCH_FRACTION:
        return False
    starts_groups = is_first_row_only(sample, column) and sample.get_blank_fraction(column) > MAX_BLANK_FRACTION
    return starts_groups or _has_multi_item_groups(column, mapping, sample)


def _is_customer_partition(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check whether `column` divides a customer's rows into several groups of several items."""
    user_column, blank_fraction = mapping.columns["user"], sample.get_blank_fraction(column)
    if is_first_row_only(sample, column) and 0 < blank_fraction <= sample.get_blank_fraction(user_column):
        are_blank_together = bool((sample.get_codes(user_column)[sample.get_codes(column) < 0] < 0).all())
        return are_blank_together and blank_fraction > MAX_BLANK_FRACTION
    sample = sample.filter_non_blank(user_column)
    return (
        sample.get_blank_fraction(column) <= MAX_BLANK_FRACTION
        and _has_multi_item_groups(column, mapping, sample)
        and sample.get_varying_fraction(column, within=user_column) > 0.01
        and not _is_attribute_of("item", column, mapping, sample)
    )


def _find_order_id_candidates(mapping: ColumnMapping, sample: TableSample, table: SourceTable) -> list[str]:
    """Return the unused columns that behave like an order id, in a table that has a customer column."""
    user_column = mapping.columns["user"]
    sample = _mask_guest_ids(sample, user_column)
    candidates = [
        column
        for column in mapping.get_unused_columns()[:MAX_INSPECTED_COLUMNS]
        if _is_possible_order_id(column, mapping, sample)
    ]
    # A customer's next order may be beyond the sample.
    if candidates and table.read_extended_sample and "time" not in mapping.columns:
        extended_rows = table.read_extended_sample([user_column, mapping.columns["item"], *candidates])
        sample = _mask_guest_ids(TableSample(extended_rows, mapping.null_values), user_column)
        candidates = [column for column in candidates if _is_possible_order_id(column, mapping, sample)]
    return [column for column in candidates if _is_customer_partition(column, mapping, sample)]


def _is_customer_order_counter(column: str, mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check for values such as 1, 1, 2, 2, 3 that restart for each customer. Ratings would also decrease."""
    user_column = mapping.columns["user"]
    if (
        "time" in mapping.columns
        or _has_other_meaning(column)
        or not is_numbered_by_customer(column, user_column, sample)
    ):
        return False
    sample = sample.filter_non_blank(column)
    sorted_rows = np.argsort(sample.get_codes(user_column), kind="stable")
    numbers = np.array(parse_amounts(sample.get_text(column).to_pylist()), np.float64)[sorted_rows]
    increments = np.diff(numbers)[np.diff(sample.get_codes(user_column)[sorted_rows]) == 0]
    return set(increments) == {0, 1}


def _has_one_basket_per_record(mapping: ColumnMapping, sample: TableSample) -> bool:
    """Check whether each expanded record is one basket, as opposed to an event or a customer's history."""
    if RECORD_COLUMN not in sample.table.column_names:
        return False
    if "user" not in mapping.columns:
        return True
    if "event" in mapping.columns or not _has_multi_item_groups(RECORD_COLUMN, mapping, sample):
        return False
    return (
        "time" not in mapping.columns or sample.get_varying_fraction(mapping.columns["time"], within=RECORD_COLUMN) == 0
    )


def infer_session_column(mapping: ColumnMapping, table: SourceTable) -> ColumnMapping:
    """Return `mapping` with the session role assigned to the column that behaves like an order id, if any.

    Raises `InputError` if the choice is ambiguous and there is no time column to split the orders by instead.
    """
    sample = TableSample(table.sample, mapping.null_values)
    if _has_one_basket_per_record(mapping, sample):
        return mapping.with_role("session", RECORD_COLUMN, "it holds several items")
    if "user" in mapping.columns:
        candidates = _find_order_id_candidates(mapping, sample, table)
        if not candidates:
            columns = mapping.get_unused_columns()[:MAX_INSPECTED_COLUMNS]
            candidates = [column for column in columns if _is_customer_order_counter(column, mapping, sample)][:1]
    else:
        columns = find_columns_by_synonym(ORDER_CONFIG["likely"]["session"], mapping.get_unused_columns())
        candidates = [column for column in columns if _is_standalone_order_id(column, mapping, sample)][:1]
    if not candidates:
        return mapping
    best = max(candidates, key=sample.count_distinct)
    if _is_low_cardinality_text(best, sample) or any(
        sample.count_distinct(other) < 0.9 * sample.count_distinct(best) for other in candidates
    ):
        if "time" in mapping.columns:
            return mapping
        raise InputError(
            f"{table.name} has no column named like an order id, and {' or '.join(candidates)} could be one. Give "
            f"--session-column {best!r}, or --session-column none for one basket per customer."
        )
    return mapping.with_role("session", best, "its values behave like order ids")


def is_numbered_by_customer(session_column: str, user_column: str, sample: TableSample) -> bool:
    """Check whether most customers have the lowest order number, as with `order_number` in many public data sets."""
    if sample.get_match_fraction(session_column, r"^[0-9]{1,4}$") < 1:
        return False
    sample = _mask_guest_ids(sample, user_column)
    user_codes = sample.get_codes(user_column)
    min_number = pc.min(sample.get_first_values(session_column).cast(pa.int32())).as_py()
    is_first_order = np.asarray(pc.equal(sample.get_text(session_column), str(min_number)).fill_null(False))
    first_order_users = len(np.unique(user_codes[is_first_order & (user_codes >= 0)]))
    run_count = 1 + int(np.count_nonzero(np.diff(sample.get_codes(session_column))))
    is_number_reused = run_count > sample.count_distinct(session_column) or first_order_users >= 10
    return first_order_users >= max(2, 0.5 * sample.count_distinct(user_column)) and is_number_reused
