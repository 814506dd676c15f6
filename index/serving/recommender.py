"""The public recommender, which the service, the command line and Python callers share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.changes.request import ItemChange, group_changes_by_item
from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import coerce_id, coerce_to_list
from item2vec.index.core.settings import VisibilitySettings
from item2vec.index.pipeline.execution.batch_executor import BatchExecutor
from item2vec.index.pipeline.requests.kinds import NewRule, get_list_kind
from item2vec.index.rules.overrides import Overrides
from item2vec.index.rules.rule import MAX_RULES, CountedRule, Rule
from item2vec.index.serving.inspection.lookup import ProductLookup
from item2vec.index.serving.loader import SnapshotLoader
from item2vec.index.serving.override_editor import OverrideEditor
from item2vec.index.serving.queries import QueryService, normalize_parameters
from item2vec.index.serving.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd


class Recommender:
    """Serves lists from a store's live version. It is thread-safe; call `refresh` to load changes.

    A list is a dict shaped like the HTTP response, and takes the same options: the fields of `ListOptions`, such as
    `k`, `where` and `user_id`. An invalid option raises `InputError`.
    """

    def __init__(
        self, store: str | os.PathLike[str] | None = None, *, needs_customers: bool = False, **settings: Any
    ) -> None:
        """Open `store`. Raise `NoModelError` if it has no published version, and `StoreError` if none is intact.

        With `needs_customers`, skip a version that was trained with another user secret, if an earlier one matches.
        """
        self.loader = SnapshotLoader(VisibilitySettings.load(store=store, **settings), needs_customers)
        self.store = self.loader.store
        self.queries = QueryService(self.loader.get_snapshot)
        self._editor = OverrideEditor(self.loader)

    # State

    @property
    def snapshot(self) -> Snapshot:
        return self.loader.get_snapshot()

    @property
    def version(self) -> str:
        """The name of the served version."""
        return self.snapshot.model.version.name

    @property
    def errors(self) -> list[str]:
        """The reasons why the served state differs from the store's. Empty if it does not."""
        return self.loader.errors

    def refresh(self) -> None:
        """Load any new version, catalogue, stock or rules. If one is corrupt, keep serving the last valid one."""
        self.loader.refresh()

    # Lists

    def answer(self, kind: str, /, **parameters: Any) -> dict[str, Any]:
        """Return a list of any `kind`. `parameters` are those of an entry in a batch."""
        return self.queries.answer_request(kind, **parameters)

    def similar(self, item_id: str, k: int = 10, **options: Any) -> dict[str, Any]:
        """Return the items most similar to `item_id`. Raise `UnknownItemError`, unless `fallback=True`."""
        return self.queries.answer_request("similar", item_id=item_id, k=k, **options)

    def bought_together(self, item_id: str, k: int = 10, **options: Any) -> dict[str, Any]:
        """Return the items that are bought with `item_id`. Raise `UnknownItemError`, unless `fallback=True`."""
        return self.queries.answer_request("bought-together", item_id=item_id, k=k, **options)

    def recommend(
        self, items: Sequence[str] = (), user_id: str | None = None, k: int = 10, **options: Any
    ) -> dict[str, Any]:
        """Return the next items for a cart or a visit (`items`, oldest first), for the customer `user_id`, or both."""
        return self.queries.answer_request("recommend", items=items, user_id=user_id, k=k, **options)

    def rank(
        self, candidates: Sequence[str], items: Sequence[str] = (), user_id: str | None = None, **options: Any
    ) -> dict[str, Any]:
        """Sort the eligible `candidates` for a cart (`items`), a customer or both. Unknown ids come last."""
        return self.queries.answer_request("rank", candidates=candidates, items=items, user_id=user_id, **options)

    def popular(self, k: int = 10, **options: Any) -> dict[str, Any]:
        """Return the best sellers, with recent sales weighted higher."""
        return self.queries.answer_request("popular", k=k, **options)

    def trending(self, k: int = 10, **options: Any) -> dict[str, Any]:
        """Return the items that sell faster than their usual rate."""
        return self.queries.answer_request("trending", k=k, **options)

    def batch(self, requests: Iterable[Mapping[str, Any]], distinct: bool = False) -> dict[str, Any]:
        """Return `results`: for each request its list, or the `status`, `detail` and `field` of its error."""
        return {"results": self.queries.answer_batch(requests, distinct)}

    def lists(
        self, kind: str, *, items: Iterable[str] | None = None, users: Iterable[str] | None = None, **options: Any
    ) -> "pd.DataFrame":
        """Compute a list for each of `items` or each of `users`, on all cores and without live events.

        The columns are `item_id` or `user_id`, `rank`, `neighbour_id`, `score`, `source`, and any `fields`.
        """
        if (items is None) == (users is None):
            raise InputError("Exactly one of `items` and `users` is required.", "items")
        executor = BatchExecutor(
            self.snapshot.executor,
            get_list_kind(kind),
            "user_id" if items is None else "item_id",
            normalize_parameters(options),
        )
        return pa.concat_tables(executor.iter_tables(coerce_to_list(users if items is None else items))).to_pandas()

    # Products

    def item(self, item_id: str) -> dict[str, Any]:
        """Return an item's attributes, or its parent's if it is a variant. Raise `UnknownItemError`."""
        return ProductLookup(self.snapshot, include_private=True).get_item(coerce_id(item_id))

    def search(self, text: str, k: int = 10) -> list[dict[str, Any]]:
        """Return up to `k` items whose id or title contains every word of `text`."""
        return ProductLookup(self.snapshot, include_private=True).search_items(text, k).items

    def vectors(self) -> "pd.DataFrame":
        """Return the unit vector of every listed product that has one, indexed by `item_id`, best sellers first."""
        import pandas as pd

        model = self.snapshot.model
        rows = np.flatnonzero(model.product_table.listed_mask).astype(np.int32)
        dim, trained_vectors = model.version.manifest.settings.dim, model.version.parts.unit_vectors
        vectors = model.similar_search.get_vectors(rows)[:, :dim]
        # Lists ignore the trained vector of a single-buyer item, but it is still useful for analysis.
        single_buyer_mask = ~vectors.any(axis=1) & (rows < len(trained_vectors))
        vectors[single_buyer_mask] = trained_vectors[rows[single_buyer_mask], :dim]
        norms = np.linalg.norm(vectors, axis=1)
        nonzero_mask = norms > 0
        return pd.DataFrame(
            vectors[nonzero_mask] / norms[nonzero_mask, None],
            pd.Index(model.product_table.ids.take(rows[nonzero_mask]), name="item_id"),
        )

    # Stock and attributes

    def update_items(self, items: Iterable[Mapping[str, Any] | ItemChange]) -> dict[str, Any]:
        """Change items atomically, as `PATCH /admin/items` does.

        Each of `items` has an `item_id`, and `available`, `attributes` or both.
        """
        changes = [item if isinstance(item, ItemChange) else ItemChange.from_arguments(**item) for item in items]
        self._editor.apply_item_changes(changes)
        return self._build_items_response(
            [change.model_dump(exclude_unset=True) for change in changes],
            [change.item_id for change in changes if change.available is not None or change.has_attribute_values],
        )

    def set_available(self, items: Mapping[str, bool | None]) -> list[str]:
        """Override the stock of items by id. Return the ids that are not listed; their overrides are stored too.

        `False` applies until `None` clears it. `True` applies until a newer catalogue gives the item's stock.
        """
        changes = [
            {"item_id": item_id, "available": bool(available) if isinstance(available, int | np.bool_) else available}
            for item_id, available in items.items()
        ]
        return list(self.update_items(changes).get("unknown", []))

    def delete_item(self, item_id: str) -> None:
        """Clear an item's manual stock and attributes. If they created the item, this removes it."""
        self._editor.clear_item(item_id)

    def item_overrides(self) -> dict[str, Any]:
        """Return the active manual changes to stock and attributes, shaped like the result of `update_items`."""
        self.refresh()
        model = self.snapshot.model
        items = group_changes_by_item(model.change_log.get_active_changes(model.catalogue))
        return self._build_items_response(items, [item["item_id"] for item in items])

    def _build_items_response(self, items: list[dict[str, Any]], item_ids: list[str]) -> dict[str, Any]:
        """Return `items`, with those of `item_ids` that are not listed as `unknown`, if there are any."""
        products = self.snapshot.model.product_table
        unknown = [item_id for item_id in dict.fromkeys(item_ids) if products.get_listed_product_id(item_id) is None]
        return {"items": items, "unknown": unknown} if unknown else {"items": items}

    # Rules

    def rules(self) -> list[CountedRule]:
        """Return all rules, including those that have ended or not yet started."""
        return [self._count_rule_matches(rule) for rule in self.store.read_document(Overrides).rules]

    def add_rule(self, action: str, **terms: Any) -> CountedRule:
        """Add a rule that pins, blocks, boosts or buries items. `terms` are the fields of `NewRule`."""
        rule = Rule(**dict(NewRule.from_arguments(action=action, **terms)), by_member=True)
        self._editor.validate_rule(rule)
        return self.restore_rule(rule)

    def restore_rule(self, rule: Rule, index: int = MAX_RULES) -> CountedRule:
        """Insert `rule` at `index` in the stored rules, without validation, unless a rule already has its id."""
        self._editor.insert_rule(rule, index)
        return self._count_rule_matches(rule)

    def delete_rule(self, rule_id: str) -> None:
        """Delete a rule. Raise `NotFoundError` if no rule has `rule_id`."""
        self._editor.delete_rule(rule_id)

    def _count_rule_matches(self, rule: Rule) -> CountedRule:
        return CountedRule(**dict(rule), matches=self.snapshot.rule_selector.count_targets(rule))
