"""Write manual changes to stock, attributes and rules to the store, from which other processes load them."""

import pyarrow as pa

from item2vec.index.catalogue.changes.log import make_clearing_change
from item2vec.index.catalogue.changes.request import ItemChange, build_changes
from item2vec.index.core.errors import InputError, NotFoundError, UnknownItemError
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.rules.overrides import Overrides
from item2vec.index.rules.rule import MAX_RULES, Rule
from item2vec.index.serving.loader import SnapshotLoader


class OverrideEditor:
    """Refreshes `loader` after each write, so that this process serves the change at once."""

    def __init__(self, loader: SnapshotLoader) -> None:
        self._loader = loader

    def _load_latest_model(self) -> ServingModel:
        self._loader.refresh()
        return self._loader.get_snapshot().model

    def _get_overridden_cells(self, item_ids: list[str]) -> list[tuple[str, str]]:
        """Return `(item_id, field name)` for each active change to one of `item_ids`."""
        model = self._loader.get_snapshot().model
        changes = model.change_log.get_active_changes(model.catalogue, pa.array(item_ids, pa.string()))
        return list(zip(changes["item_id"].to_pylist(), changes["name"].to_pylist(), strict=True))

    def apply_item_changes(self, item_changes: list[ItemChange]) -> None:
        """Store all of `item_changes`, or raise `InputError` and store none."""
        model = self._load_latest_model()
        base_table = (model.base_model or model).product_table
        changes = build_changes(
            item_changes, model.product_table, base_table, model.filters, self._get_overridden_cells
        )
        self._loader.change_store.append_changes(changes, model.catalogue)
        self._loader.refresh()

    def clear_item(self, item_id: str) -> None:
        """Clear every active change to `item_id`. Raise `NotFoundError` if there is none."""
        validated_id = ItemChange.from_arguments(item_id=item_id, attributes=None).item_id.strip()
        model = self._load_latest_model()
        changes = [make_clearing_change(*cell) for cell in self._get_overridden_cells([validated_id])]
        if not changes:
            raise NotFoundError(f"{item_id!r} has no manual changes. To hide a product, mark it sold out.", "item_id")
        self._loader.change_store.append_changes(changes, model.catalogue)
        self._loader.refresh()

    def validate_rule(self, rule: Rule) -> None:
        """Raise `UnknownItemError` if `rule` has an unknown id, and `InputError` if it has an invalid condition."""
        model = self._load_latest_model()
        for item_id in (*rule.items, *rule.for_items):
            if model.product_table.id_index.get_row(item_id) < 0:
                raise UnknownItemError(item_id)
        model.filters.compile_conditions([*rule.where, *rule.for_where], include_private=True)

    def insert_rule(self, rule: Rule, index: int) -> None:
        """Insert `rule` at `index`, unless a rule already has its id. Raise `InputError` at `MAX_RULES` rules."""

        def insert(overrides: Overrides) -> None:
            if any(stored_rule.id == rule.id for stored_rule in overrides.rules):
                return
            if len(overrides.rules) >= MAX_RULES:
                raise InputError(f"There are {MAX_RULES} rules already, which is the limit. Delete some first.")
            overrides.rules.insert(index, rule)

        self._loader.store.edit_document(Overrides, insert)
        self._loader.refresh()

    def delete_rule(self, rule_id: str) -> None:
        def delete(overrides: Overrides) -> None:
            if all(rule.id != rule_id for rule in overrides.rules):
                raise NotFoundError(f"No rule has the id {rule_id!r}. List the rules to see their ids.", "rule_id")
            overrides.rules = [rule for rule in overrides.rules if rule.id != rule_id]

        self._loader.store.edit_document(Overrides, delete)
        self._loader.refresh()
