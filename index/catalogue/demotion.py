"""Detection of the items to demote when there is no catalogue to define availability."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_INACTIVE_SECONDS = 90 * 86400  # from an item's last sale to the newest event in the export


def _find_minority_missing(has_value: pa.ChunkedArray) -> np.ndarray:
    """Return the mask of the items where `has_value` is false or null, if they are a minority.

    If at least half lack a value, the export does not provide the field, so no item is selected.
    """
    missing_mask = ~np.asarray(has_value.fill_null(False))
    return missing_mask if missing_mask.mean() < 0.5 else np.zeros_like(missing_mask)


def compute_demotion_mask(
    items: pa.Table, last_sale_times: np.ndarray | None, newest_event_time: float | None
) -> np.ndarray:
    """Return the mask of the `items` that are inactive, untitled or priced at zero. Times are Unix seconds."""
    mask = np.zeros(len(items), np.bool_)
    if last_sale_times is not None and newest_event_time is not None:
        mask |= last_sale_times <= newest_event_time - MAX_INACTIVE_SECONDS
    if "title" in items.column_names:
        mask |= _find_minority_missing(pc.match_substring_regex(items["title"], r"[\pL\pN]"))
    if "price" in items.column_names:
        mask |= _find_minority_missing(pc.greater(items["price"], 0).fill_null(True))
    return mask
