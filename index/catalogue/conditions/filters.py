"""Compilation of attribute conditions to clauses, and of clauses to masks."""

import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.attributes import NULL_PLACEHOLDERS, get_attribute_names
from item2vec.index.catalogue.conditions.attribute_index import (
    NULL_RANGE,
    AttributeIndex,
    DomainRange,
    ValueDomain,
    ValueRange,
    find_insertion_index,
    normalize_for_comparison,
    normalize_path,
)
from item2vec.index.catalogue.dates import DAY_SECONDS, ISO_TIME_PATTERN, parse_iso_times, parse_relative_time
from item2vec.index.catalogue.eligibility import apply_code_ranges
from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import Condition
from item2vec.index.kernels.strings import combine_chunks

MAX_CHEAP_CONDITIONS = 8


class FilterClause(NamedTuple):
    """Selects the items with a value in one of `ranges`, or the other items if `is_inclusive` is false.

    Equal clauses give equal masks.
    """

    attribute: str
    ranges: tuple[DomainRange, ...]
    is_inclusive: bool


def normalize_filter_name(name: str) -> str:
    """Convert an attribute name in a condition to the catalogue's form."""
    return name.strip().lower().replace(" ", "_")


def parse_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return None if math.isnan(number) else number


def parse_time_range(text: str, now: float, is_whole_day: bool) -> tuple[float, float] | None:
    """Return the first and last Unix second of the date or time `text`, or None if it is not one.

    A relative date such as `-14d` covers a whole day if `is_whole_day` is true.
    """
    offset = parse_relative_time(text)
    if offset is not None:
        start = (now + offset) // DAY_SECONDS * DAY_SECONDS if is_whole_day else math.floor(now + offset)
    elif re.match(ISO_TIME_PATTERN, text):
        start, is_whole_day = parse_iso_times(pa.array([text]))[0], ":" not in text
    else:
        return None
    return None if math.isnan(start) else (start, start + DAY_SECONDS - 1 if is_whole_day else start)


def _find_value_range(values: pa.Array, operator: str, first: str | float, last: str | float) -> ValueRange:
    low, high = find_insertion_index(values, first), find_insertion_index(values, last, right=True)
    ranges_by_operator = {"<": (0, low), "<=": (0, high), ">": (high, len(values)), ">=": (low, len(values))}
    return ranges_by_operator.get(operator, (low, high))


def find_text_ranges(column: AttributeIndex, domain: ValueDomain, text: str) -> list[DomainRange]:
    """Return the ranges of the values that equal `text` in `domain`, which is `cells` or `keys`."""
    text = normalize_for_comparison(text).as_py()
    spellings = dict.fromkeys([text, normalize_path(text)] if domain == "keys" else [text])
    return [
        (domain, _find_value_range(column.get_sorted_values(domain), "=", spelling, spelling)) for spelling in spellings
    ]


def find_number_ranges(column: AttributeIndex, operator: str, number: float) -> list[DomainRange]:
    domain: ValueDomain = "cells" if column.is_numeric else "numbers"
    return [(domain, _find_value_range(column.get_sorted_values(domain), operator, number, number))]


def find_time_ranges(column: AttributeIndex, condition: Condition, now: float) -> list[DomainRange]:
    """Return the range of the times that satisfy `condition`, or no range if its value is not a date."""
    period = parse_time_range(condition.value, now, is_whole_day=not column.has_time_of_day)
    return (
        [("times", _find_value_range(column.get_sorted_values("times"), condition.operator, *period))] if period else []
    )


def find_matching_ranges(column: AttributeIndex, condition: Condition, now: float) -> list[DomainRange] | None:
    """Return the ranges that satisfy `condition`, treating `!=` as `=`, or None if the types do not match."""
    number, is_equality = parse_number(condition.value), condition.operator in ("=", "!=")
    if column.has_only_times and (ranges := find_time_ranges(column, condition, now)):
        return ranges
    if column.is_numeric or not is_equality:
        if number is not None and column.has_only_numbers:
            return find_number_ranges(column, condition.operator, number)
        return None if len(column.values) else []
    ranges = find_text_ranges(column, "keys" if column.key_postings else "cells", condition.value)
    return [*ranges, ("cells", NULL_RANGE)] if condition.value.lower() in NULL_PLACEHOLDERS else ranges


def compute_range_mask(column: AttributeIndex, ranges: Iterable[DomainRange]) -> np.ndarray:
    cell_codes = [np.empty(0, np.int64)]
    for domain, (start, stop) in ranges:
        if domain == "cells":
            cell_codes.append(np.arange(start, stop))
        else:
            postings = column.get_postings(domain)
            cell_codes.append(postings.cell_codes[postings.offsets[start] : postings.offsets[stop]])
    return column.compute_row_mask(np.concatenate(cell_codes))


def _make_comparison_error(name: str, column: AttributeIndex) -> InputError:
    if column.has_only_times:
        expected = "a date, such as 2026-12-01 or -14d"
    else:
        expected = "a number" if column.has_only_numbers else "text, with = or !="
    return InputError(f"where: {name} must be compared with {expected}.", "where")


class AttributeFilters:
    """Evaluates conditions on `products`. Each attribute is indexed on first use."""

    def __init__(self, products: pa.Table, public_names: Sequence[str]) -> None:
        self.products, self._configured_public_names = products, public_names
        self.attribute_names = get_attribute_names(products)
        self.public_names = [name for name in public_names if name in self.attribute_names]
        self._attribute_indexes: dict[str, AttributeIndex] = {}

    def with_updated_rows(self, products: pa.Table, changed_rows: Mapping[str, np.ndarray]) -> "AttributeFilters":
        """Return filters for the updated `products`, and update the indexes that are already built.

        `changed_rows` maps each changed attribute to its rows. `products` can also have new rows at the end.
        """
        filters = AttributeFilters(products, self._configured_public_names)
        added_rows = np.arange(len(self.products), len(products))
        for name in self.get_indexed_names():
            rows, index = np.append(changed_rows.get(name, added_rows[:0]), added_rows), self._attribute_indexes[name]
            filters._attribute_indexes[name] = (
                index.with_updated_rows(name, combine_chunks(products[name]), rows) if len(rows) else index
            )
        return filters

    def resolve_attribute(self, name: str, include_private: bool, field: str) -> str:
        """Return the normalized attribute name, or raise `InputError` for the request parameter `field`.

        Unless `include_private` is true, a private attribute gets the same error as a missing one.
        """
        name = normalize_filter_name(name)
        valid_names = self.attribute_names if include_private else self.public_names
        if name not in valid_names:
            raise InputError(
                f"{field}: {name!r} is not {'an' if include_private else 'a public'} attribute. "
                f"Valid names: {', '.join(valid_names) or 'none; add a catalogue'}.",
                field,
            )
        return name

    def get_attribute_index(self, name: str) -> AttributeIndex:
        if name not in self._attribute_indexes:
            self._attribute_indexes[name] = AttributeIndex(name, combine_chunks(self.products[name]))
        return self._attribute_indexes[name]

    def get_indexed_names(self) -> set[str]:
        """Return the attributes that are already indexed. Indexing a million distinct values takes a second."""
        return set(self._attribute_indexes)

    def are_conditions_cheap(self, where: Sequence[str], compared_attributes: Sequence[str]) -> bool:
        """Return whether a mask for these conditions is fast to build: they are few, and already indexed.

        `compared_attributes` are the attributes of the `same` and `different` parameters.
        """
        if len(where) + len(compared_attributes) > MAX_CHEAP_CONDITIONS:
            return False
        names = [*compared_attributes, *(Condition.parse(text).attribute for text in where)]
        return all(normalize_filter_name(name) in self._attribute_indexes for name in names)

    def compile_conditions(
        self, texts: Iterable[str], include_private: bool, now: float | None = None
    ) -> tuple[FilterClause, ...]:
        """Compile `texts` to clauses that must all hold. Several `=` on one attribute are combined with OR.

        The result is valid until `compute_expiry_time`. Raises `InputError` for an unknown attribute or a type
        mismatch.
        """
        clauses: list[FilterClause] = []
        equality_ranges: dict[str, list[DomainRange]] = {}
        for condition in map(Condition.parse, texts):
            name = self.resolve_attribute(condition.attribute, include_private, "where")
            ranges = find_matching_ranges(
                self.get_attribute_index(name), condition, time.time() if now is None else now
            )
            if ranges is None:
                raise _make_comparison_error(name, self.get_attribute_index(name))
            if condition.operator == "=":
                equality_ranges.setdefault(name, []).extend(ranges)
            else:
                clauses.append(FilterClause(name, tuple(ranges), condition.operator != "!="))
        return (*clauses, *(FilterClause(name, tuple(ranges), True) for name, ranges in equality_ranges.items()))

    def compute_expiry_time(self, texts: Iterable[str], now: float) -> float:
        """Return the Unix time at which the matches can next change: infinity, unless a date is relative (`-14d`)."""
        expiry_time = math.inf
        for condition in map(Condition.parse, texts):
            name, offset = normalize_filter_name(condition.attribute), parse_relative_time(condition.value)
            if offset is None or name not in self.attribute_names or self.get_attribute_index(name).is_numeric:
                continue
            column = self.get_attribute_index(name)
            times = np.asarray(column.get_sorted_values("times"))
            resolution = 1 if column.has_time_of_day else DAY_SECONDS
            for boundary in (0, resolution):  # the relative date enters a value's interval, or leaves it
                next_index = np.searchsorted(times, now + offset - boundary, side="right")
                if next_index < len(times):
                    expiry_time = min(expiry_time, float(times[next_index] + boundary - offset))
        return expiry_time

    def compile_comparison(
        self, attribute: str, rows: list[int], must_match: bool, include_private: bool
    ) -> tuple[FilterClause, ...]:
        """Compile `same` (if `must_match`) or `different` against the query's `rows`. No rows give no clause."""
        name = self.resolve_attribute(attribute, include_private, "same" if must_match else "different")
        column = self.get_attribute_index(name)
        ranges: set[DomainRange] = set()
        for code, row in {int(column.codes[row]): row for row in rows}.items():
            ranges.add(("cells", (code, code + 1)))
            if column.key_postings and code >= 0:
                ranges.update(
                    value_range
                    for member in column.get_members(row)
                    for value_range in find_text_ranges(column, "keys", member)
                )
        return (FilterClause(name, tuple(sorted(ranges)), must_match),) if rows else ()

    def apply_clauses(self, mask: np.ndarray, clauses: tuple[FilterClause, ...]) -> np.ndarray:
        """Return a copy of `mask` without the items that fail one of `clauses`."""
        mask = mask.copy()
        for name, ranges, is_inclusive in clauses:
            column = self.get_attribute_index(name)
            if all(domain == "cells" for domain, _ in ranges):
                apply_code_ranges(
                    mask,
                    column.codes,
                    np.array([value_range for _, value_range in ranges], np.int64).reshape(-1, 2),
                    is_inclusive,
                )
            else:
                mask[: len(column.codes)] &= compute_range_mask(column, ranges) == is_inclusive
        return mask
