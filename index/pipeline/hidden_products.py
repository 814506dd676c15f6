"""Products whose attributes require a key: unlisted, unpublished or globally blocked, but not merely sold out."""

import weakref

import numpy as np
import orjson

from item2vec.index.catalogue.publication import UnpublishedIds, find_unpublished_ids, has_unpublished_status
from item2vec.index.pipeline.eligibility_plan import EligibilityPlanner
from item2vec.index.pipeline.model import ServingModel
from item2vec.index.store.contents import Catalogue

_unpublished_by_catalogue: weakref.WeakKeyDictionary[Catalogue, UnpublishedIds] = weakref.WeakKeyDictionary()


def _get_unpublished(catalogue: Catalogue) -> UnpublishedIds:
    """Scan each catalogue once, on first use: every change of stock makes a new snapshot of the same catalogue."""
    if catalogue not in _unpublished_by_catalogue:
        _unpublished_by_catalogue[catalogue] = find_unpublished_ids(catalogue.parts)
    return _unpublished_by_catalogue[catalogue]


class HiddenProducts:
    def __init__(self, model: ServingModel, planner: EligibilityPlanner) -> None:
        self._product_table, self._catalogue = model.product_table, model.catalogue
        self._eligible_mask, self._blocked_mask = planner.eligible_mask, planner.rule_engine.global_block_mask

    def has_row(self, row: int) -> bool:
        if self._eligible_mask[row]:  # includes a draft that `PATCH /admin/items` made available
            return False
        if self._blocked_mask[row] or not self._product_table.listed_mask[row]:
            return True
        if has_unpublished_status(self._product_table, row):
            return True
        if self._catalogue is None:
            return False
        return _get_unpublished(self._catalogue).product_ids.get_row(self._product_table.ids[row].as_py()) >= 0

    def has_any(self, item_ids: list[str]) -> bool:
        """Return whether any of `item_ids` is a hidden product or a variant of one."""
        return any(self.has_row(row) for row in self._product_table.get_known_rows(item_ids))

    def has_variant(self, item_id: str) -> bool:
        """Return whether `item_id` is an unpublished variant of a published product."""
        return self._catalogue is not None and _get_unpublished(self._catalogue).variant_ids.get_row(item_id) >= 0

    def redact_explanations(self, explanations: list[bytes], query_rows: np.ndarray) -> list[bytes]:
        """Return the JSON `explanations` without the evidence about any hidden product among `query_rows`."""
        if not any(self.has_row(row) for row in query_rows.tolist()):
            return explanations
        return [self._redact_explanation(explanation) for explanation in explanations]

    def _redact_explanation(self, explanation: bytes) -> bytes:
        members = orjson.loads(explanation)
        if members.get("item_id") is None or not self.has_any([members["item_id"]]):
            return explanation
        return orjson.dumps({"signal": members["signal"], "item_id": None})
