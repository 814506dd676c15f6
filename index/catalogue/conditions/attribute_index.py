"""The index of one attribute. Values are encoded in sorted order, so that a condition is a range of codes."""

import bisect
import copy
import re
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import (
    AMBIGUOUS_PLACEHOLDERS,
    LIST_SEPARATOR,
    NULL_PLACEHOLDERS,
    PATH_SEPARATOR,
    is_in_ignoring_case,
)
from item2vec.index.catalogue.dates import DAY_SECONDS, parse_iso_times
from item2vec.index.kernels.strings import find_indices

ValueRange = tuple[int, int]  # half-open (start, stop) indices into sorted values
ValueDomain = Literal["cells", "keys", "numbers", "times"]
DomainRange = tuple[ValueDomain, ValueRange]
NULL_RANGE: ValueRange = (-1, 0)  # the code of a null cell, in the `cells` domain

MAX_PATH_DEPTH = 10
_UNSPLIT_NAME_PATTERN = re.compile(r"(^|_)(title|description|url|link|image)(_|$)")
_URL_PATTERN = r"^(//|www\.)|://"
_PATH_SEPARATOR_PATTERN = r"\s*>\s*"
_DECIMAL_PATTERN = r"^-?(\d+\.?\d*|\.\d+)$"


class ValuePostings(NamedTuple):
    """Posting lists: the cells that contain the sorted `values[i]` are `cell_codes[offsets[i]:offsets[i + 1]]`."""

    values: pa.Array
    offsets: np.ndarray
    cell_codes: np.ndarray

    @classmethod
    def from_values(cls, values: pa.Array, cell_codes: np.ndarray) -> "ValuePostings":
        distinct = pc.unique(values).drop_null().sort()
        value_indices = find_indices(values, distinct)
        order = np.argsort(value_indices, kind="stable")
        return cls(distinct, np.searchsorted(value_indices[order], np.arange(len(distinct) + 1)), cell_codes[order])


def find_insertion_index(values: pa.Array, value: str | float, right: bool = False) -> int:
    """Return the index at which to insert `value` in the sorted `values`: after equal ones if `right` is true."""
    search = bisect.bisect_right if right else bisect.bisect_left
    return search(values, value, key=lambda scalar: scalar.as_py())


def normalize_for_comparison(texts: pa.Array) -> pa.Array:
    """Convert `texts` to lowercase NFC, and replace no-break spaces with spaces."""
    return pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(texts, "NFC")), "\u00a0", " ")


def normalize_path(text: str) -> str:
    """Put exactly one space on each side of every `>`."""
    return PATH_SEPARATOR.join(level.strip() for level in text.split(">"))


class AttributeIndex:
    """A dictionary-encoded attribute column.

    `values` holds the sorted distinct cells, with text in lowercase. `codes` holds each row's index into `values`, or
    -1 for null. That is the `cells` domain. A text column has posting lists in three more domains: `keys` (whole cells,
    list members and path prefixes), and `numbers` and `times` (the members that parse as such).
    """

    def __init__(self, name: str, column: pa.Array) -> None:
        self._column, self.is_numeric = column, pa.types.is_floating(column.type)
        column = column if self.is_numeric else normalize_for_comparison(column)
        self.values = pc.unique(column).drop_null().sort()
        self.codes = find_indices(column, self.values).astype(np.int32)
        self._split_mask = np.zeros(len(self.values), np.bool_)
        if not self.is_numeric and not _UNSPLIT_NAME_PATTERN.search(name):
            has_separator = pc.match_substring_regex(self.values, r"[|>]")
            self._split_mask = np.asarray(
                pc.and_not(has_separator, pc.match_substring_regex(self.values, _URL_PATTERN))
            )
        self.key_postings = self._build_key_postings() if self._split_mask.any() else None
        self.has_only_numbers = self.is_numeric or self._is_fully_parseable("numbers")
        self.has_only_times = not self.is_numeric and self._is_fully_parseable("times")

    def with_updated_rows(self, name: str, column: pa.Array, rows: np.ndarray) -> "AttributeIndex":
        """Return the index of `column`, in which `rows` were changed or added.

        A numeric index is updated without sorting it again, so it can retain values that no row has.
        """
        if not (self.is_numeric and pa.types.is_floating(column.type)) or len(self.values) > 2 * len(column):
            return AttributeIndex(name, column)
        values, cells = np.asarray(self.values), np.asarray(column.take(rows).fill_null(np.nan))
        new_values = np.unique(cells[~np.isnan(cells)])
        new_values = new_values[values.searchsorted(new_values) == values.searchsorted(new_values, side="right")]
        insertion_indices = values.searchsorted(new_values)
        values = np.insert(values, insertion_indices, new_values)

        updated = copy.copy(self)
        updated._column, updated.values, updated.codes = column, pa.array(values), np.empty(len(column), np.int32)
        updated.codes[: len(self.codes)] = self.codes + insertion_indices.searchsorted(self.codes, side="right")
        updated.codes[rows] = np.where(np.isnan(cells), -1, values.searchsorted(cells))
        return updated

    def _split_members(self) -> tuple[pa.Array, np.ndarray]:
        """Return the non-empty members of the list and path cells, and the cell code of each."""
        cell_codes = np.flatnonzero(self._split_mask)
        lists = pc.split_pattern(self.values.take(cell_codes), LIST_SEPARATOR)
        members = pc.utf8_trim_whitespace(pc.list_flatten(lists))
        is_nonempty = np.asarray(pc.not_equal(members, ""))
        return members.filter(is_nonempty), cell_codes[np.asarray(pc.list_parent_indices(lists))][is_nonempty]

    def _build_key_postings(self) -> ValuePostings:
        """Index each cell by its whole text, by each member, and by each prefix of a member that is a path."""
        keys, key_codes = [self.values], [np.arange(len(self.values))]
        members, member_codes = self._split_members()
        paths = pc.replace_substring_regex(members, _PATH_SEPARATOR_PATTERN, PATH_SEPARATOR)
        for _ in range(MAX_PATH_DEPTH):
            keys.append(paths)
            key_codes.append(member_codes)
            has_parent = np.asarray(pc.match_substring(paths, PATH_SEPARATOR))
            paths = pc.list_element(
                pc.split_pattern(paths.filter(has_parent), PATH_SEPARATOR, max_splits=1, reverse=True), 0
            )
            member_codes = member_codes[has_parent]
        return ValuePostings.from_values(pa.concat_arrays(keys), np.concatenate(key_codes))

    def _extract_members(self) -> tuple[pa.Array, np.ndarray]:
        """Return all members except placeholders, and the cell code of each. A plain cell is a single member."""
        members, member_codes = self._split_members()
        members = pa.concat_arrays([self.values.filter(~self._split_mask), members])
        member_codes = np.concatenate([np.flatnonzero(~self._split_mask), member_codes])
        is_value = ~np.asarray(is_in_ignoring_case(members, [*NULL_PLACEHOLDERS, *AMBIGUOUS_PLACEHOLDERS]))
        return members.filter(is_value), member_codes[is_value]

    @cached_property
    def _number_index(self) -> tuple[ValuePostings, np.ndarray]:
        """The postings of the `numbers` domain, and the codes of the cells with a non-numeric member."""
        members, member_codes = self._extract_members()
        is_number = pc.match_substring_regex(members, _DECIMAL_PATTERN)
        numbers = pc.if_else(is_number, members, None).cast(pa.float64())
        return ValuePostings.from_values(numbers, member_codes), member_codes[~np.asarray(is_number)]

    @cached_property
    def _time_index(self) -> tuple[ValuePostings, np.ndarray]:
        """The postings of the `times` domain, and the codes of the cells with a member that is not a date."""
        members, member_codes = self._extract_members()
        seconds = parse_iso_times(members)
        unparseable_codes = member_codes[np.isnan(seconds)]
        return ValuePostings.from_values(pa.array(seconds, from_pandas=True), member_codes), unparseable_codes

    def _is_fully_parseable(self, domain: ValueDomain) -> bool:
        starts_with_digit = pc.match_substring_regex(self.values, r"^-?\d")
        # Avoid parsing plain text: more values lack a leading digit than placeholders can account for.
        if starts_with_digit.false_count > len(NULL_PLACEHOLDERS) + len(AMBIGUOUS_PLACEHOLDERS):
            return False
        return not len(self.get_unparseable_codes(domain))

    def get_unparseable_codes(self, domain: ValueDomain) -> np.ndarray:
        """Return the codes of the cells that do not parse in `domain`, which is `numbers` or `times`."""
        if self.is_numeric:
            return np.arange(len(self.values) if domain == "times" else 0)
        return (self._time_index if domain == "times" else self._number_index)[1]

    def get_postings(self, domain: ValueDomain) -> ValuePostings:
        """Return the posting lists of `domain`, which must not be `cells`."""
        if domain == "keys" and self.key_postings:
            return self.key_postings
        return (self._time_index if domain == "times" else self._number_index)[0]

    def get_sorted_values(self, domain: ValueDomain) -> pa.Array:
        return self.values if domain == "cells" else self.get_postings(domain).values

    @cached_property
    def has_time_of_day(self) -> bool:
        """Whether any value has a time other than midnight UTC."""
        return bool((np.asarray(self.get_sorted_values("times")) % DAY_SECONDS).any())

    def get_members(self, row: int) -> list[str]:
        """Return the members of the cell in `row`, normalized as in the `keys` domain."""
        code = self.codes[row]
        text = self.values[code].as_py()
        if not self._split_mask[code]:
            return [text]
        return [normalize_path(member.strip()) for member in text.split(LIST_SEPARATOR) if member.strip()]

    def compute_row_mask(self, cell_codes: np.ndarray) -> np.ndarray:
        """Return the mask of the rows whose code is in `cell_codes`."""
        code_mask = np.zeros(len(self.values) + 1, np.bool_)  # the last element is for the null code, -1
        code_mask[cell_codes] = True
        return code_mask.take(self.codes)

    def get_cell_text(self, row: int) -> str:
        """Return the cell in `row` without normalization."""
        return str(self._column[row].as_py())
