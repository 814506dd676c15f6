"""Compare the items and the nearest neighbours of two versions."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from item2vec.index.kernels.strings import combine_chunks, find_indices
from item2vec.index.retrieval.similarity.model import SimilarityModel
from item2vec.index.store.contents import Version

MAX_COMPARED_ITEMS, MAX_EXAMPLE_CANDIDATES = 5000, 200  # both are taken from the best sellers
MAX_EXAMPLES, NEIGHBOUR_COUNT = 10, 10


def _get_product_ids(version: Version) -> pa.Array:
    """Return the id of each row in the version's neighbour table."""
    return pa.concat_arrays(
        [
            combine_chunks(table["item_id"])
            for table in (version.parts.items, SimilarityModel.from_version(version).unsold_products)
        ]
    )


def _get_neighbour_ids(version: Version, row: int) -> list[str]:
    rows = SimilarityModel.from_version(version).neighbour_rows[row, :NEIGHBOUR_COUNT]
    return list(_get_product_ids(version).take(rows[rows >= 0]).to_pylist())


def compare_versions(old: Version, new: Version) -> dict[str, Any]:
    """Return the added and removed items, the best sellers' mean neighbour overlap, and those with the lowest."""
    old_ids, new_ids = old.parts.items["item_id"], new.parts.items["item_id"]
    old_rows, new_rows = find_indices(new_ids, old_ids), find_indices(old_ids, new_ids)
    common_rows = np.flatnonzero(old_rows >= 0)[:MAX_COMPARED_ITEMS]
    new_neighbours = SimilarityModel.from_version(new).neighbour_rows[common_rows, :NEIGHBOUR_COUNT]
    # The old neighbours as rows of the new version. The appended element maps a missing neighbour, -1, to -1.
    old_neighbours = np.append(find_indices(_get_product_ids(old), _get_product_ids(new)), -1)[
        SimilarityModel.from_version(old).neighbour_rows[old_rows[common_rows], :NEIGHBOUR_COUNT]
    ]
    overlaps = (new_neighbours[:, :, None] == old_neighbours[:, None, :]).any(axis=2).mean(axis=1)
    added_rows, removed_rows = np.flatnonzero(old_rows < 0), np.flatnonzero(new_rows < 0)
    most_changed_indices = np.argsort(overlaps[:MAX_EXAMPLE_CANDIDATES], kind="stable")[:MAX_EXAMPLES]
    return {
        "added": {"count": len(added_rows), "examples": new_ids.take(added_rows[:MAX_EXAMPLES]).to_pylist()},
        "gone": {"count": len(removed_rows), "examples": old_ids.take(removed_rows[:MAX_EXAMPLES]).to_pylist()},
        "neighbours_kept": round(float(overlaps.mean()), 4) if len(overlaps) else 0,
        "most_changed": [
            {
                "item_id": new_ids[common_rows[index]].as_py(),
                "neighbours_kept": float(overlaps[index]),
                "before": _get_neighbour_ids(old, old_rows[common_rows[index]]),
                "now": _get_neighbour_ids(new, common_rows[index]),
            }
            for index in most_changed_indices
        ],
    }


def collect_titles(comparison: dict[str, Any], *tables: pa.Table) -> dict[str, str]:
    """Return titles by id for the items in a result of `compare_versions`. Earlier `tables` take precedence."""
    item_ids = [*comparison["added"]["examples"], *comparison["gone"]["examples"]]
    for item in comparison["most_changed"]:
        item_ids += [item["item_id"], *item["before"], *item["now"]]
    titles: dict[str, str] = {}
    for table in reversed(tables):
        if "title" in table.column_names:
            match_mask = pc.is_in(table["item_id"], pa.array(item_ids, pa.string()))
            rows = table.select(["item_id", "title"]).filter(match_mask).drop_null()
            titles.update(zip(rows["item_id"].to_pylist(), rows["title"].to_pylist(), strict=True))
    return titles
