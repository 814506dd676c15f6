"""Reads the event log's purchases and browsing sessions as NumPy arrays, for training."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from item2vec.events import storage
from item2vec.events.access.handle import LogHandle
from item2vec.events.core.rows import (
    BROWSING_KINDS,
    SECOND,
    SESSION_TIMEOUT_MICROSECONDS,
    EventKind,
    EventRow,
    get_time_microseconds,
)

EVENT_DTYPE = np.dtype(
    [("kind", np.int8), ("time", np.int64), ("group", np.int64), ("customer", np.int64), ("item", np.int32)]
)


class TrainingEvents(NamedTuple):
    """Two arrays of `EVENT_DTYPE`, sorted by time.

    `group` is the order key of a purchase, or the session number of a browsing event. `customer` is 0 except in a
    customer's purchases. `item` is an index into `item_ids`.
    """

    purchases: np.ndarray
    browsing: np.ndarray
    item_ids: list[str]


def read_training_events(log: LogHandle, include_unauthenticated: bool) -> TrainingEvents:
    """Read net purchases and browsing sessions. Unauthenticated events need `include_unauthenticated`."""
    item_indices: dict[str, int] = {}

    def encode_pages(pages: Iterator[list[EventRow]]) -> np.ndarray:
        blocks = [
            np.array([encode_row(row) for row in page if include_unauthenticated or not row.keyless], EVENT_DTYPE)
            for page in pages
        ]
        events = np.concatenate([np.empty(0, EVENT_DTYPE), *reversed(blocks)])
        return events[np.argsort(events["time"], kind="stable")]

    def encode_row(row: EventRow) -> tuple[Any, ...]:
        item_index = item_indices.setdefault(row.item, len(item_indices))
        if row.kind == EventKind.PURCHASE:
            return row.kind, row.time, row.order, row.customer or 0, item_index
        return row.kind, row.time, row.shopper, 0, item_index  # no customer, or a view would count as their purchase

    if not log.has_rows():
        return TrainingEvents(np.empty(0, EVENT_DTYPE), np.empty(0, EVENT_DTYPE), [])
    log.update_attribution()
    # A sale with a whole-second time is stored at the end of that second. Later events are left to the next training.
    end_time = get_time_microseconds() + SECOND
    with log.database.open_connection() as connection:
        purchases = encode_pages(storage.journal.iter_net_purchase_pages(connection, 0, end_time))
        browsing = encode_pages(
            chain.from_iterable(storage.journal.iter_pages(connection, kind, 0, end_time) for kind in BROWSING_KINDS)
        )
    return TrainingEvents(purchases, _split_into_sessions(browsing), list(item_indices))


def _split_into_sessions(events: np.ndarray) -> np.ndarray:
    """Replace the shopper keys in `group` with session numbers, in place. Inactivity starts a new session."""
    order = np.argsort(events["group"], kind="stable")
    shoppers, times = events["group"][order], events["time"][order]
    session_start_mask = np.ones(len(events), np.bool_)
    session_start_mask[1:] = (shoppers[1:] != shoppers[:-1]) | (np.diff(times) >= SESSION_TIMEOUT_MICROSECONDS)
    events["group"][order] = np.cumsum(session_start_mask)
    return events
