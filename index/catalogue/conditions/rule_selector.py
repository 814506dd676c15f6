"""Resolution of a rule's ids and conditions to products, at one point in time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.conditions.rule_conditions import MatchOptions, find_condition_error, match_conditions
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.rules.rule import Rule


def _merge_dropped_attributes(products: pa.Table, dropped_attributes: pa.Table) -> pa.Table:
    """Fill missing columns and nulls from `dropped_attributes`, which is aligned with the first product rows."""
    rows = np.arange(len(products))
    dropped_attributes = dropped_attributes.take(pa.array(rows, mask=rows >= len(dropped_attributes)))
    for name, values in zip(dropped_attributes.column_names, dropped_attributes.columns, strict=True):
        if name in products.column_names:  # overridden since it was dropped
            current, products = products[name], products.drop_columns(name)
            data_type = current.type if current.type == values.type else pa.string()
            values = pc.coalesce(current.cast(data_type), values.cast(data_type))
        products = products.append_column(name, values)
    return products


class RuleSelector:
    """Selects a rule's products: distinct rows in the order of the rule's ids, or a mask if it has no ids.

    `dropped_attributes` holds the columns of a dropped catalogue. Block rules still read them, so that blocked products
    stay hidden.
    """

    def __init__(
        self,
        product_table: ProductTable,
        filters: AttributeFilters,
        now: float,
        dropped_attributes: pa.Table | None = None,
    ) -> None:
        self._product_table, self._filters, self._now = product_table, filters, now
        self._block_filters = (
            filters
            if dropped_attributes is None
            else AttributeFilters(_merge_dropped_attributes(filters.products, dropped_attributes), [])
        )

    def select_targets(self, rule: Rule) -> np.ndarray:
        """Return the products that `rule` acts on."""
        return self._select_products(rule, rule.items, rule.where)

    def select_triggers(self, rule: Rule) -> np.ndarray:
        """Return the products that trigger `rule` when a query contains them."""
        return self._select_products(rule, rule.for_items, rule.for_where)

    def count_targets(self, rule: Rule) -> int:
        """Return the number of listed products that `rule` acts on."""
        listed_mask, targets = self._product_table.listed_mask, self.select_targets(rule)
        return int(np.count_nonzero(listed_mask[targets] if rule.items else listed_mask & targets[: len(listed_mask)]))

    def find_rule_errors(self, rules: list[Rule]) -> list[str]:
        """Return an error message for each of `rules` that cannot be evaluated."""
        return [
            f"The {rule.action} rule {rule.id} cannot be evaluated: {reason}. Fix the catalogue or delete the rule."
            for rule in rules
            if (reason := find_condition_error(self._filters, rule.conditions))
        ]

    def _select_products(self, rule: Rule, item_ids: list[str], where: list[str]) -> np.ndarray:
        if not item_ids:
            return self._match_conditions(rule, where)
        rows = np.array(list(dict.fromkeys(self._product_table.get_known_rows(item_ids))), np.int32)
        return rows[self._match_conditions(rule, where)[rows]] if where else rows

    def _match_conditions(self, rule: Rule, where: list[str]) -> np.ndarray:
        options = MatchOptions(is_hiding_rule=rule.action in ("block", "bury"), match_whole_cells=not rule.by_member)
        return match_conditions(
            self._block_filters if rule.action == "block" else self._filters, where, options, self._now
        )
