"""The log of manual stock and attribute changes. The last change to a cell takes effect.

overrides.json holds the most recent changes and the name of a compacted table with the rest, so the cost of an append
does not depend on the length of the log. Each change has a unique id, stored as `stamp`. A catalogue supersedes a
change by recording that id, so undoing the catalogue restores the change.
"""

import secrets
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.rules.overrides import CellChange, Overrides
from item2vec.index.store.bundle import Bundle
from item2vec.index.store.contents import Catalogue

STOCK_FIELD, CREATION_FIELD = "available", "item_id"  # reserved, so no attribute has these names
TRUE_TEXT, FALSE_TEXT = "true", "false"
CHANGE_SCHEMA = pa.schema(
    {"item_id": pa.string(), "name": pa.string(), "value": pa.string(), "is_number": pa.bool_(), "stamp": pa.int64()}
)
# `Schema.empty_table` would import pandas.
NO_CHANGES = pa.table([pa.nulls(0, data_type) for data_type in CHANGE_SCHEMA.types], schema=CHANGE_SCHEMA)
NO_CHANGE_ID = 0


def generate_change_id() -> int:
    return 1 + secrets.randbits(62)


def make_stock_change(item_id: str, available: bool | None) -> CellChange:
    value = None if available is None else TRUE_TEXT if available else FALSE_TEXT
    return CellChange(item_id=item_id, name=STOCK_FIELD, value=value, stamp=generate_change_id())


def make_creation_change(item_id: str) -> CellChange:
    return CellChange(item_id=item_id, name=CREATION_FIELD, value=TRUE_TEXT, stamp=generate_change_id())


def make_clearing_change(item_id: str, name: str) -> CellChange:
    return CellChange(item_id=item_id, name=name, value=None, stamp=generate_change_id())


def build_change_table(changes: Iterable[CellChange]) -> pa.Table:
    return pa.Table.from_pylist([vars(change) for change in changes], CHANGE_SCHEMA)


def filter_by_name(changes: pa.Table, name: str) -> pa.Table:
    return changes.filter(pc.equal(changes["name"], name))


def keep_latest_changes(changes: pa.Table) -> pa.Table:
    """Return the last change to each (name, item_id) cell, in log order."""
    cells = pc.dictionary_encode(combine_chunks(pc.binary_join_element_wise(changes["name"], changes["item_id"], " ")))
    last_indices = np.zeros(len(cells.dictionary), np.int64)
    last_indices[np.asarray(cells.indices)] = np.arange(len(changes))
    return changes.take(np.sort(last_indices))


def is_superseded(changes: pa.Table, catalogue: Catalogue | None) -> np.ndarray:
    """Return the mask of the `changes` that `catalogue` supersedes."""
    if catalogue is None or catalogue.parts.superseded_change_ids is None:
        return np.zeros(len(changes), np.bool_)
    return np.isin(np.asarray(changes["stamp"]), catalogue.parts.superseded_change_ids)


def _convert_legacy_availability(overrides: Overrides, catalogue: Catalogue | None) -> pa.Table:
    """Convert the active stock overrides of store format 1 to changes with deterministic ids."""
    catalogue_id = catalogue.manifest.id if catalogue else None
    changes = [
        {
            "item_id": item_id,
            "name": STOCK_FIELD,
            "value": TRUE_TEXT if override.available else FALSE_TEXT,
            "is_number": False,
            "stamp": xxhash.xxh3_64_intdigest(f"{override.available} {item_id} {catalogue_id}".encode()) >> 2,
        }
        for item_id, override in overrides.availability.items()
        if not override.available or override.catalogue == catalogue_id
    ]
    return pa.Table.from_pylist(changes, CHANGE_SCHEMA)


class ChangeLog:
    """The recent changes in `overrides`, preceded by those in `compacted_bundle`, the table that it names.

    The table ends with the changes that the last compaction appended unmerged. In the bundle's manifest,
    `unfolded_from` is the index of the first of those, and `follows` is the id of the change before it.
    """

    def __init__(self, overrides: Overrides, compacted_bundle: Bundle | None = None) -> None:
        self.overrides, self.compacted_bundle = overrides, compacted_bundle
        self._compacted_changes = compacted_bundle.parts["changes"] if compacted_bundle else NO_CHANGES
        self.recent_changes = build_change_table(overrides.recent)
        self._all_changes = pa.concat_tables([self._compacted_changes, self.recent_changes])

    @cached_property
    def last_change_id(self) -> int:
        """The id of the last change. Logs with the same `last_change_id` are equivalent."""
        if self.overrides.availability:
            text = self.overrides.model_dump_json(include={"availability", "recent"})
            return xxhash.xxh3_64_intdigest(text.encode()) >> 2
        return int(self._all_changes["stamp"][-1].as_py()) if len(self._all_changes) else NO_CHANGE_ID

    def get_changes_since(self, change_id: int) -> pa.Table | None:
        """Return the changes after `change_id`, or None if that change was compacted or is from another log."""
        if self.overrides.availability:
            return NO_CHANGES if change_id == self.last_change_id else None
        previous_id, start = NO_CHANGE_ID, 0
        if bundle := self.compacted_bundle:
            previous_id, start = bundle.manifest["follows"], bundle.manifest["unfolded_from"]
        tail = pa.concat_tables([self._compacted_changes[start:], self.recent_changes])
        if change_id == previous_id:
            return tail
        index = pc.index(tail["stamp"], change_id).as_py()
        return tail[index + 1 :] if index >= 0 else None

    def get_active_changes(self, catalogue: Catalogue | None, item_ids: pa.Array | None = None) -> pa.Table:
        """Return the changes in effect, at most one per cell, oldest first. `item_ids` restricts the items."""
        changes = pa.concat_tables([_convert_legacy_availability(self.overrides, catalogue), self._all_changes])
        if item_ids is not None:
            changes = changes.filter(pc.is_in(changes["item_id"], item_ids))
        changes = keep_latest_changes(changes)
        return changes.filter(np.asarray(changes["value"].is_valid()) & ~is_superseded(changes, catalogue))

    def find_sold_out_ids(self, item_ids: list[str]) -> set[str]:
        """Return the `item_ids` that have the override `available: false`."""
        if self.last_change_id == NO_CHANGE_ID:
            return set()
        stock = filter_by_name(self.get_active_changes(None, pa.array(item_ids, pa.string())), STOCK_FIELD)
        return set(stock["item_id"].filter(pc.equal(stock["value"], FALSE_TEXT)).to_pylist())

    def list_attributes(self) -> list[str]:
        """Return the attributes that any change names, whether or not the change is active."""
        names = pc.unique(self._all_changes["name"]).to_pylist()
        return [name for name in names if name not in (STOCK_FIELD, CREATION_FIELD)]

    def find_change_ids(self, item_ids: pa.Array, names: list[str]) -> np.ndarray:
        """Return the ids of the changes that a catalogue supersedes by setting columns `names` of `item_ids`.

        `available: false` is never superseded: it must be cleared manually.
        """
        changes = self._all_changes
        is_selected = pc.and_(pc.is_in(changes["item_id"], item_ids), pc.is_in(changes["name"], pa.array(names)))
        is_sold_out = pc.and_(pc.equal(changes["name"], STOCK_FIELD), pc.equal(changes["value"], FALSE_TEXT))
        return np.asarray(changes["stamp"].filter(pc.and_not(is_selected, is_sold_out.fill_null(False))))

    def find_superseded_ids(self, catalogue: Catalogue | None) -> np.ndarray:
        """Return the ids of the logged changes that `catalogue` supersedes. The next catalogue must inherit them."""
        return np.asarray(self._all_changes["stamp"].filter(is_superseded(self._all_changes, catalogue)))

    def compact_changes(self, new_changes: list[CellChange], catalogue: Catalogue | None) -> Bundle:
        """Return a bundle with the whole log and `new_changes` in one table.

        Only previously compacted changes are deduplicated. Later ones are appended unmerged, so that a reader can
        resume from the last change that it applied.
        """
        compacted_log = ChangeLog(self.overrides.model_copy(update={"recent": []}), self.compacted_bundle)
        active_changes = compacted_log.get_active_changes(catalogue)
        table = pa.concat_tables([active_changes, self.recent_changes, build_change_table(new_changes)])
        return Bundle(
            {"follows": compacted_log.last_change_id, "unfolded_from": len(active_changes)}, {"changes": table}
        )
