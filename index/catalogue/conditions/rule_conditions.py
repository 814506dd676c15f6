"""Evaluation of a stored rule's conditions.

A rule outlives the catalogue that it was written for, so a condition that no longer fits must not raise an error.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.attributes import (
    AMBIGUOUS_PLACEHOLDERS,
    LIST_SEPARATOR,
    MAX_QUOTED_LENGTH,
    NULL_PLACEHOLDERS,
    PATH_SEPARATOR,
    convert_array_literals,
)
from item2vec.index.catalogue.conditions.attribute_index import NULL_RANGE, AttributeIndex, ValueDomain
from item2vec.index.catalogue.conditions.filters import (
    AttributeFilters,
    compute_range_mask,
    find_matching_ranges,
    find_number_ranges,
    find_text_ranges,
    find_time_ranges,
    normalize_filter_name,
    parse_number,
)
from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.core.parameters import Condition
from item2vec.index.rules.rule import Rule


class MatchOptions(NamedTuple):
    """Options for evaluating a rule's conditions."""

    is_hiding_rule: bool = False  # a block or bury rule, which also matches cells that cannot be compared
    match_whole_cells: bool = False  # the rule is from a release that treated lists and paths as plain text


def _get_value_domain(condition: Condition) -> ValueDomain:
    return "times" if parse_number(condition.value) is None else "numbers"


def _match_ordering(column: AttributeIndex, condition: Condition, options: MatchOptions, now: float) -> np.ndarray:
    """Return the mask of the rows that satisfy a `<`, `<=`, `>` or `>=` condition, comparing each cell separately."""
    number = parse_number(condition.value)
    if number is not None:
        mask = compute_range_mask(column, find_number_ranges(column, condition.operator, number))
    else:
        mask = compute_range_mask(column, [] if column.is_numeric else find_time_ranges(column, condition, now))
    if options.is_hiding_rule:
        return mask | column.compute_row_mask(column.get_unparseable_codes(_get_value_domain(condition)))
    return mask


def _list_legacy_spellings(text: str) -> list[str]:
    """Return the normalized forms of a list or path that `text` gives in a source file's notation."""
    as_list = re.sub(r"\s*,\s*", LIST_SEPARATOR, text)
    return [
        as_list,
        re.sub(r"\s*/\s*", PATH_SEPARATOR, as_list),
        convert_array_literals(pa.array([text]))[0].as_py() or text,
    ]


def _is_null_placeholder(column: AttributeIndex, text: str) -> bool:
    """Return whether catalogue ingestion converts `text` to null in `column`, as it does `TBD` among dates."""
    is_typed = column.is_numeric or column.has_only_times
    return text.lower() in NULL_PLACEHOLDERS or (is_typed and text.lower() in AMBIGUOUS_PLACEHOLDERS)


def _match_equal(column: AttributeIndex, condition: Condition, options: MatchOptions, now: float) -> np.ndarray:
    ranges = find_matching_ranges(column, condition, now) or []
    if not column.is_numeric and (number := parse_number(condition.value)) is not None:
        ranges += find_number_ranges(column, "=", number)  # 10 matches 10.0 even if another cell is not numeric
    if not column.is_numeric and options.match_whole_cells:
        ranges += [
            domain_range
            for text in _list_legacy_spellings(condition.value)
            for domain_range in find_text_ranges(column, "cells", text)
        ]
    if options.is_hiding_rule and _is_null_placeholder(column, condition.value):
        ranges.append(("cells", NULL_RANGE))
    return compute_range_mask(column, ranges)


def _match_not_equal(column: AttributeIndex, condition: Condition, options: MatchOptions, now: float) -> np.ndarray:
    if options.is_hiding_rule and options.match_whole_cells and not column.is_numeric:
        return ~compute_range_mask(column, find_text_ranges(column, "cells", condition.value))
    return ~compute_range_mask(column, find_matching_ranges(column, condition, now) or [])


def match_conditions(filters: AttributeFilters, where: Iterable[str], options: MatchOptions, now: float) -> np.ndarray:
    """Return the padded mask of the products that satisfy all conditions in `where`.

    Several `=` conditions on one attribute are combined with OR. A missing attribute is null for every product.
    """
    product_count = len(filters.products)
    mask = create_mask(product_count, True)
    equality_masks: dict[str, np.ndarray] = {}
    for condition in map(Condition.parse, where):
        name = normalize_filter_name(condition.attribute)
        if name not in filters.attribute_names:
            mask[:product_count] &= condition.operator == "!="
        elif condition.operator == "=":
            equality_masks[name] = equality_masks.get(name, False) | _match_equal(
                filters.get_attribute_index(name), condition, options, now
            )
        elif condition.operator == "!=":
            mask[:product_count] &= _match_not_equal(filters.get_attribute_index(name), condition, options, now)
        else:
            mask[:product_count] &= _match_ordering(filters.get_attribute_index(name), condition, options, now)
    for equality_mask in equality_masks.values():
        mask[:product_count] &= equality_mask
    return mask


def get_block_rule_attributes(rules: Iterable[Rule], now: float) -> set[str]:
    """Return the attributes in the conditions of the block rules that have not ended at `now`."""
    block_rules = (rule for rule in rules if rule.action == "block" and rule.get_active_period()[1] > now)
    return {normalize_filter_name(Condition.parse(text).attribute) for rule in block_rules for text in rule.conditions}


def _diagnose_condition(filters: AttributeFilters, condition: Condition) -> str | None:
    name = normalize_filter_name(condition.attribute)
    if name not in filters.attribute_names:
        return f"there is no attribute {name!r}"
    column = filters.get_attribute_index(name)
    if condition.operator in ("=", "!="):
        is_typed = len(column.values) > 0 and (column.is_numeric or column.has_only_times)
        if is_typed and condition.value[:1].isdigit() and not _is_comparable(column, condition):
            return f"{name!r} now holds {'numbers' if column.is_numeric else 'dates'}, such as {column.values[0]}"
        return None
    rows = np.flatnonzero(column.compute_row_mask(column.get_unparseable_codes(_get_value_domain(condition))))
    if not len(rows):
        return None
    item_id = filters.products["item_id"][rows[0]].as_py()
    expected_type = "dates" if _get_value_domain(condition) == "times" else "numbers"
    return (
        f"{name!r} must hold {expected_type}, but {item_id!r} has {column.get_cell_text(rows[0])[:MAX_QUOTED_LENGTH]!r}"
    )


def _is_comparable(column: AttributeIndex, condition: Condition) -> bool:
    if column.is_numeric:
        return parse_number(condition.value) is not None
    return bool(find_time_ranges(column, condition, 0))


def find_condition_error(filters: AttributeFilters, where: Iterable[str]) -> str | None:
    """Return why the first invalid condition in `where` cannot be evaluated, or None if all are valid."""
    for text in where:
        if reason := _diagnose_condition(filters, Condition.parse(text)):
            return f"for {text}, {reason}"
    return None
