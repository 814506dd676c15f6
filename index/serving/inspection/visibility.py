"""Report whether lists may show a product, and the reasons if they may not."""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from item2vec.index.catalogue.changes.log import FALSE_TEXT, STOCK_FIELD, filter_by_name
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.rules.rule import Rule
from item2vec.index.serving.snapshot import Snapshot

ExclusionReason = Literal["not_listed", "sold_out", "hidden", "blocked"]


class Visibility(BaseModel):
    item_id: str = Field(description="The product's id. For a variant, its parent's.")
    obstacles: list[ExclusionReason] = Field(
        description="Why no list shows it. `sold_out` comes from the catalogue, and `hidden` from a manual change."
    )
    hidden_ids: list[str] = Field(description="The ids of the product and its variants that were hidden manually.")
    rules: list[Rule] = Field(description="The active rules that target it, on any list. Empty without the admin key.")
    orders: int | None = Field(description="The number of training orders that contain it.")


def _find_manually_hidden_ids(model: ServingModel, product_id: str) -> list[str]:
    ids = [product_id]
    if model.catalogue:
        entries = model.catalogue.parts.entries
        ids += entries["item_id"].filter(pc.equal(entries["product"], product_id)).to_pylist()
    stock_changes = filter_by_name(model.change_log.get_active_changes(model.catalogue, pa.array(ids)), STOCK_FIELD)
    return list(stock_changes["item_id"].filter(pc.equal(stock_changes["value"], FALSE_TEXT)).to_pylist())


def _get_order_count(model: ServingModel, row: int) -> int | None:
    order_counts = model.version.parts.tables.get("orders")
    if order_counts is None:
        return None
    return int(order_counts[row]) if row < len(order_counts) else 0


def get_visibility(snapshot: Snapshot, row: int) -> Visibility:
    model = snapshot.model
    product_id = model.product_table.ids[row].as_py()
    hidden_ids, rules = _find_manually_hidden_ids(model, product_id), snapshot.rule_engine.find_rules_for_row(row)
    reasons: list[ExclusionReason] = []
    if not model.product_table.listed_mask[row]:
        reasons.append("not_listed")
    elif not snapshot.stock_mask[row]:
        reasons.append("hidden" if hidden_ids else "sold_out")
    if any(rule.is_global_block for rule in rules):
        reasons.append("blocked")
    return Visibility(
        item_id=product_id, obstacles=reasons, hidden_ids=hidden_ids, rules=rules, orders=_get_order_count(model, row)
    )
