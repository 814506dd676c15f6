"""Validation of attribute values, and their conversion to changes."""

import math
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from item2vec.index.catalogue.attributes import (
    EMBEDDING_COLUMN,
    LIST_SEPARATOR,
    MAX_QUOTED_LENGTH,
    NULL_PLACEHOLDERS,
    RESERVED_NAMES,
    get_max_text_length,
    is_all_null,
    normalize_attribute_name,
)
from item2vec.index.catalogue.changes.log import (
    FALSE_TEXT,
    STOCK_FIELD,
    TRUE_TEXT,
    generate_change_id,
    make_clearing_change,
    make_stock_change,
)
from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.dates import ISO_TIME_PATTERN
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.stock.flag_columns import is_strict, parse_override
from item2vec.index.core.errors import InputError
from item2vec.index.rules.overrides import CellChange

MAX_ATTRIBUTES = 200  # at this count, a change cannot add another attribute
_PLAIN_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)


def _format_cell(value: Any) -> str:
    """Format `value` as the text of a catalogue cell. A null placeholder such as `N/A` gives an empty string."""
    if isinstance(value, list):
        return LIST_SEPARATOR.join(filter(None, map(_format_cell, value)))
    if isinstance(value, bool):
        return TRUE_TEXT if value else FALSE_TEXT
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    text = str(value).strip()
    return "" if text.lower() in NULL_PLACEHOLDERS else text


def _check_price(item_id: str, value: Any) -> None:
    """Raise `InputError` for a negative or non-finite price. `AttributeValidator` rejects other text."""
    try:
        price = float(str(value))
    except ValueError:
        return
    if price < 0 or not math.isfinite(price):
        raise InputError(
            f"attributes: price must be finite and not negative, but {item_id!r} has {price}.", "attributes"
        )


class AttributeValidator:
    """Checks each value against its attribute's current type, so that existing conditions stay valid."""

    def __init__(self, filters: AttributeFilters, product_table: ProductTable) -> None:
        self._filters, self._product_table = filters, product_table
        # Caches, by attribute name.
        self._is_numeric_by_name = {"price": True}
        self._is_date_by_name: dict[str, bool] = {}

    def _validate_name(self, raw_name: str) -> str:
        name = normalize_attribute_name(raw_name)
        if name != STOCK_FIELD and (name in RESERVED_NAMES or name == EMBEDDING_COLUMN):
            raise InputError(f"attributes: {raw_name!r} is a reserved name and cannot be set.", "attributes")
        if (
            name not in self._filters.attribute_names
            and len({*self._filters.attribute_names, *self._is_numeric_by_name}) >= MAX_ATTRIBUTES
        ):
            raise InputError(
                f"attributes: cannot add {name!r}, because the limit of {MAX_ATTRIBUTES} attributes is reached.",
                "attributes",
            )
        return name

    def _is_numeric_attribute(self, name: str, is_number: bool) -> bool:
        """Return whether the attribute `name` is numeric. If it has no values yet, `is_number` determines that."""
        if name not in self._is_numeric_by_name:
            products = self._filters.products
            has_values = name in self._filters.attribute_names and not is_all_null(products[name])
            self._is_numeric_by_name[name] = pa.types.is_floating(products[name].type) if has_values else is_number
        return self._is_numeric_by_name[name]

    def _is_date_attribute(self, name: str) -> bool:
        if name not in self._is_date_by_name:
            first_values = (
                self._filters.products[name].drop_null()[:1].to_pylist()
                if name in self._filters.attribute_names
                else []
            )
            # Testing the first value avoids building an index for free text, such as titles.
            starts_with_date = bool(first_values and re.match(ISO_TIME_PATTERN, str(first_values[0])))
            self._is_date_by_name[name] = starts_with_date and self._filters.get_attribute_index(name).has_only_times
        return self._is_date_by_name[name]

    def _make_change(self, item_id: str, name: str, value: Any) -> CellChange:
        text = _format_cell(value)[: get_max_text_length(name)]
        is_number = bool(_PLAIN_NUMBER_PATTERN.fullmatch(text)) or isinstance(value, float)
        expected = None
        if text and self._is_numeric_attribute(name, is_number and name not in ("title", "category", "brand")):
            expected = None if is_number else "a number"
        elif text:
            is_number = False
            has_only_dates = all(re.match(ISO_TIME_PATTERN, member) for member in text.split(LIST_SEPARATOR))
            if not has_only_dates and self._is_date_attribute(name):
                expected = "a date such as 2026-12-01"
        if expected:
            raise InputError(
                f"attributes: {name} must be {expected}, but {item_id!r} has {text[:MAX_QUOTED_LENGTH]!r}.",
                "attributes",
            )
        return CellChange(item_id=item_id, name=name, value=text, is_number=is_number, stamp=generate_change_id())

    def _iter_availability_changes(self, item_id: str, name: str, value: Any) -> Iterator[CellChange]:
        """Yield the change to a stock or status attribute. As in a merged file, a blank leaves it unchanged."""
        columns = self._product_table.get_flag_columns(name)
        if value is None:
            yield make_clearing_change(item_id, name)
        elif text := _format_cell(value):
            if any(is_strict(column) and parse_override(text, column) is None for column in columns):
                raise InputError(
                    f"attributes: {name} must be true, false or a count, "
                    f"but {item_id!r} has {text[:MAX_QUOTED_LENGTH]!r}.",
                    "attributes",
                )
            if name == STOCK_FIELD:
                yield make_stock_change(item_id, parse_override(text, columns[0]))
            else:
                yield self._make_change(item_id, name, value)
        elif any(column.role == "withdrawn" for column in columns):  # here a blank means "not withdrawn"
            yield self._make_change(item_id, name, value)

    def iter_changes(self, item_id: str, product_id: str, attributes: dict[str, Any]) -> Iterator[CellChange]:
        """Yield stock and status changes for `item_id`, and the others for its product. Raises `InputError`."""
        for raw_name, value in attributes.items():
            name = self._validate_name(raw_name)
            if name == "price":
                _check_price(item_id, value)
            if self._product_table.get_flag_columns(name):
                yield from self._iter_availability_changes(item_id, name, value)
            elif value is None:
                yield make_clearing_change(product_id, name)
            else:
                yield self._make_change(product_id, name, value)
