"""Grouping of rows that share an id, or that are variants of one product."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.catalogue.attributes import is_all_null
from item2vec.index.core.errors import InputError
from item2vec.index.kernels.strings import find_indices

MAX_REPORTED_CYCLE_LENGTH = 6  # ids


def take_first_valid(
    values: pa.Array, group_indices: np.ndarray, group_count: int, order: np.ndarray | None = None
) -> pa.Array:
    """Return each group's first non-null value, or null. Rows are visited in `order`, by default ascending."""
    order = np.arange(len(group_indices)) if order is None else order
    rows = order[np.asarray(values.is_valid())[order]][::-1]
    first_rows = np.full(group_count, -1)
    first_rows[group_indices[rows]] = rows
    return values.take(pa.array(first_rows, mask=first_rows < 0))


def _make_cycle_error(ids: pa.Array, parent_rows: np.ndarray, start_row: int) -> InputError:
    cycle = [start_row, int(parent_rows[start_row])]
    while cycle[-1] != start_row and len(cycle) < MAX_REPORTED_CYCLE_LENGTH:
        cycle.append(int(parent_rows[cycle[-1]]))
    chain = " → ".join(repr(ids[row].as_py()) for row in cycle)
    return InputError(f"The catalogue's parent ids form a circle: {chain}. Remove the parent of one of these items.")


def find_root_parents(ids: pa.Array, parents: pa.Array) -> pa.Array:
    """Return each row's product id: its root ancestor, or its own id if it has no parent.

    A parent does not need a row of its own. Raises `InputError` if the parents form a cycle.
    """
    parent_rows, parent_ids = np.arange(len(ids)), pc.unique(parents.drop_null())
    referenced_rows = np.flatnonzero(np.asarray(pc.is_in(ids, parent_ids)))
    indices = find_indices(parents, ids.take(referenced_rows))
    parent_rows[indices >= 0] = referenced_rows[indices[indices >= 0]]
    root_rows = parent_rows
    for _ in range(len(ids).bit_length()):  # pointer jumping: each iteration doubles the distance
        root_rows = root_rows[root_rows]
    cycle_mask = parent_rows[root_rows] != root_rows
    if cycle_mask.any():
        raise _make_cycle_error(ids, parent_rows, int(root_rows[cycle_mask.argmax()]))
    return pc.coalesce(parents, ids).take(root_rows)


class VariantGroups:
    """Groups rows with distinct `ids` by product. Groups are numbered in order of first appearance."""

    def __init__(self, ids: pa.Array, parents: pa.Array) -> None:
        if is_all_null(parents):
            self.row_product_ids, self.product_ids, self.group_indices = ids, ids, np.arange(len(ids))
        else:
            self.row_product_ids = find_root_parents(ids, parents)
            encoded = pc.dictionary_encode(self.row_product_ids)
            self.product_ids, self.group_indices = encoded.dictionary, np.asarray(encoded.indices)
        self.is_parent_row = np.asarray(pc.equal(self.row_product_ids, ids))  # false for a variant's row
        self._parent_first_order = np.argsort(~self.is_parent_row, kind="stable")

    def aggregate_first_valid(self, values: pa.Array) -> pa.Array:
        """Return each product's value: that of its parent row, or else the first non-null one of its variants."""
        if len(self.product_ids) == len(values):
            return values
        return take_first_valid(values, self.group_indices, len(self.product_ids), self._parent_first_order)

    def broadcast_any(self, row_mask: np.ndarray) -> np.ndarray:
        """Return, for each row, whether any row of the same product is set in `row_mask`."""
        return np.bincount(self.group_indices[row_mask], minlength=len(self.product_ids))[self.group_indices] > 0
