"""The request model of `PATCH /admin/items` for one item, and its conversion to cell changes."""

import math
import re
from collections.abc import Callable
from datetime import date
from numbers import Real
from typing import Annotated, Any, Self

import pyarrow as pa
from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    StringConstraints,
    model_validator,
)

from item2vec.index.catalogue.changes.attribute_validator import MAX_ATTRIBUTES, AttributeValidator
from item2vec.index.catalogue.changes.log import (
    CREATION_FIELD,
    STOCK_FIELD,
    TRUE_TEXT,
    make_clearing_change,
    make_creation_change,
    make_stock_change,
)
from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.stock.flag_columns import parse_override
from item2vec.index.core.parameters import Id, RequestModel
from item2vec.index.rules.overrides import CellChange

Scalar = StrictBool | StrictInt | StrictFloat | StrictStr
AttributeName = Annotated[str, StringConstraints(max_length=100)]
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def _coerce_attribute_value(value: Any) -> Any:
    """Convert a Python date to ISO text, and raise `ValueError` for an unsupported value.

    Without this check, pydantic would report only that the value is not a boolean, the first type of the union.
    """
    if isinstance(value, date):
        return value.isoformat()
    members = value if isinstance(value, list) else [value]
    if value is not None and not all(isinstance(member, str | Real) for member in members):
        raise ValueError("a value must be text, a number, true or false, a list of those, or null")
    if any(isinstance(member, float) and not math.isfinite(member) for member in members):
        raise ValueError("a number must be finite")
    if any(isinstance(member, str) and _SURROGATE.search(member) for member in members):
        raise ValueError("text must be valid Unicode, with no lone surrogate")
    return value


AttributeValue = Annotated[Scalar | list[Scalar] | None, BeforeValidator(_coerce_attribute_value)]


class ItemChange(RequestModel):
    item_id: Id
    available: StrictBool | None = Field(
        None,
        description="`false` applies until `null` clears it. `true` applies until a newer catalogue sets the stock.",
    )
    attributes: dict[AttributeName, AttributeValue] | None = Field(
        None,
        max_length=MAX_ATTRIBUTES,
        description="Each value applies until a catalogue changes that cell or `null` clears it. "
        "Setting a `title` on an unknown id creates a product.",
    )

    @model_validator(mode="after")
    def _validate_change(self) -> Self:
        if self.model_fields_set == {"item_id"}:
            raise ValueError("`available` or `attributes` is required")
        if not self.item_id.strip() or re.search(r"[\n\r\x00\ud800-\udfff]", self.item_id):
            raise ValueError("`item_id` must be one line of text")
        return self

    @property
    def has_attribute_values(self) -> bool:
        return any(value is not None for value in (self.attributes or {}).values())


def group_changes_by_item(changes: pa.Table) -> list[dict[str, Any]]:
    """Convert active `changes` to one dictionary per item, in the shape of `ItemChange`."""
    items: dict[str, dict[str, Any]] = {}
    for change in changes.to_pylist():
        item, value = items.setdefault(change["item_id"], {"item_id": change["item_id"]}), change["value"]
        if change["name"] == STOCK_FIELD:
            item["available"] = value == TRUE_TEXT
        elif change["name"] != CREATION_FIELD:
            item.setdefault("attributes", {})[change["name"]] = float(value) if change["is_number"] else value
    return list(items.values())


def _list_creation_changes(
    item: ItemChange, attribute_changes: list[CellChange], product_table: ProductTable, base_table: ProductTable
) -> list[CellChange]:
    """Return the change that creates or removes the product, if any. A new product exists only while it has a title."""
    item_id = item.item_id.strip()
    if base_table.id_index.get_row(item_id) < 0:
        titles = [change.value for change in attribute_changes if change.name == "title"]
        if not titles:
            return []
        return [make_creation_change(item_id) if titles[-1] else make_clearing_change(item_id, CREATION_FIELD)]
    # A new price alone must not restore an item that the catalogue omits.
    if item.has_attribute_values and item.available and not product_table.get_listed_product_id(item_id):
        return [make_creation_change(item_id)]
    return []


def _is_unavailable(change: CellChange, product_table: ProductTable) -> bool:
    """Return whether `change` sets a stock or status attribute to a value such as 0 or `draft`."""
    return change.name != STOCK_FIELD and any(
        parse_override(change.value, column) is False for column in product_table.get_flag_columns(change.name)
    )


def _clear_superseded_availability(changes: list[CellChange], product_table: ProductTable) -> list[CellChange]:
    """Return `changes`, plus a clearing of each `available: true` that would mask a later change like `stock: 0`."""
    if not any(_is_unavailable(change, product_table) for change in changes):
        return changes
    forced_ids, result = product_table.list_forced_available_ids(), []
    for change in changes:
        result.append(change)
        if change.name == STOCK_FIELD and change.value == TRUE_TEXT:
            forced_ids.add(change.item_id)
        elif change.name == STOCK_FIELD:
            forced_ids.discard(change.item_id)
        elif forced_ids and _is_unavailable(change, product_table):
            superseded_ids = forced_ids & {change.item_id, product_table.get_listed_product_id(change.item_id)}
            result += [make_clearing_change(item_id, STOCK_FIELD) for item_id in sorted(superseded_ids)]
            forced_ids -= superseded_ids
    return result


def build_changes(
    items: list[ItemChange],
    product_table: ProductTable,
    base_table: ProductTable,
    filters: AttributeFilters,
    get_overridden_cells: Callable[[list[str]], list[tuple[str, str]]],
) -> list[CellChange]:
    """Validate `items` and convert them to cell changes. Raises `InputError`.

    Stock applies to the id itself, and other attributes apply to its product. `base_table` is `product_table` without
    overrides. `get_overridden_cells` returns the (item_id, name) of each active change for a list of ids.
    """
    validator, changes, ids_to_clear = AttributeValidator(filters, product_table), list[CellChange](), list[str]()
    for item in items:
        item_id = item.item_id.strip()
        product_id = product_table.get_listed_product_id(item_id) or item_id
        if item.attributes is not None:
            attribute_changes = list(validator.iter_changes(item_id, product_id, item.attributes))
            changes += _list_creation_changes(item, attribute_changes, product_table, base_table)
            changes += attribute_changes
        elif "attributes" in item.model_fields_set:
            ids_to_clear += [item_id, product_id]
        if "available" in item.model_fields_set:  # appended last, to take precedence over the item's attributes
            changes.append(make_stock_change(item_id, item.available))
    changes = _clear_superseded_availability(changes, product_table)
    cleared_cells = get_overridden_cells(ids_to_clear) if ids_to_clear else []
    return [make_clearing_change(item_id, name) for item_id, name in cleared_cells if name != STOCK_FIELD] + changes
