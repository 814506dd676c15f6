"""Look up a snapshot's products by id or by title."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from item2vec.index.catalogue.text.title_search import TitleSearch
from item2vec.index.core.errors import UnknownItemError
from item2vec.index.pipeline.hidden_products import HiddenProducts
from item2vec.index.serving.snapshot import Snapshot

MAX_MATCHES = 1000  # the limit of a search's total, and of its pagination


class SearchResult(NamedTuple):
    items: list[dict[str, Any]]
    total: int


class ProductLookup:
    """`include_hidden` exposes the products that no list may show. `include_private` also exposes every attribute."""

    def __init__(self, snapshot: Snapshot, include_private: bool = False, include_hidden: bool = False) -> None:
        self._model, self._eligible_mask = snapshot.model, snapshot.eligible_mask
        self._attribute_names = (
            self._model.filters.attribute_names if include_private else self._model.filters.public_names
        )
        self._include_hidden = include_hidden or include_private
        self._hidden_products = HiddenProducts(snapshot.model, snapshot.planner)

    def _is_hidden(self, item_id: str, row: int) -> bool:
        return not self._include_hidden and (
            self._hidden_products.has_row(row) or self._hidden_products.has_variant(item_id)
        )

    def get_attributes(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Return the attributes of each of `rows`, with its eligibility for lists as `available`."""
        items = self._model.renderer.get_attributes(rows, self._attribute_names)
        return [{**item, "available": bool(self._eligible_mask[row])} for item, row in zip(items, rows, strict=True)]

    def get_row(self, item_id: str) -> int:
        """Return the row of `item_id`, or raise `UnknownItemError`.

        Without `include_hidden`, an unlisted, unpublished or blocked id counts as unknown.
        """
        row = self._model.product_table.id_index.get_row(item_id)
        if row < 0 or self._is_hidden(item_id, row):
            raise UnknownItemError(item_id)
        return row

    def get_item(self, item_id: str) -> dict[str, Any]:
        """Return the attributes of an item, or of its parent if it is a variant. Raise `UnknownItemError`."""
        return self.get_attributes(np.array([self.get_row(item_id)]))[0]

    def get_items(self, item_ids: list[str]) -> dict[str, dict[str, Any]]:
        """Return the attributes by id, omitting unknown ids."""
        items_by_id = {}
        for item_id in item_ids:
            with suppress(UnknownItemError):
                items_by_id[item_id] = self.get_item(item_id)
        return items_by_id

    def get_title_search(self) -> TitleSearch:
        return self._model.get_title_search("title" in self._attribute_names)

    def search_items(self, text: str, k: int, offset: int = 0) -> SearchResult:
        """Return a page of the products whose id or title, or a variant's, contains every word of `text`.

        An exact match of an id comes first, then the other matches, best sellers first.
        """
        product_table = self._model.product_table
        visible_mask = np.ones(len(product_table), np.bool_) if self._include_hidden else self._eligible_mask
        exact_rows = [
            row for row in product_table.get_known_rows([text]) if visible_mask[row] and not self._is_hidden(text, row)
        ]
        matching_rows = (
            self.get_title_search()
            .find_rows(text, visible_mask, MAX_MATCHES, public_only=not self._include_hidden)
            .tolist()
        )
        rows = list(dict.fromkeys(exact_rows + matching_rows))[:MAX_MATCHES]
        return SearchResult(self.get_attributes(np.array(rows[offset : offset + k], np.int32)), len(rows))
