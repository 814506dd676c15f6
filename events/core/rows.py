"""The row type of the event log, and its time units."""

import time
from enum import IntEnum
from typing import NamedTuple

SECOND = 1_000_000  # timestamps and durations are integer microseconds; the epoch is the Unix epoch
HOUR = 3600 * SECOND
DAY = 24 * HOUR
MAX_TIMESTAMP = 2**62  # greater than any timestamp or duration
SESSION_TIMEOUT_MICROSECONDS = 1800 * SECOND  # a session ends after this much inactivity


def get_time_microseconds() -> int:
    return time.time_ns() // 1000


class EventKind(IntEnum):
    """The type of a row. The values are stored in the database, so they must not change."""

    ERASED = 0  # a tombstone: only `id` remains, so that a retry does not restore the event
    VIEW = 1
    CART = 2
    CLICK = 3  # has a `placement` if the event had a valid `list_id`
    PURCHASE = 4
    REFUND = 5
    LINK = 6  # `shopper` signed in as `customer`; during an experiment, `item` is its name and `placement` the arm
    FORGET = 7  # notifies every worker to erase `shopper` from its caches
    EXPERIMENT = 8  # notifies every worker that an experiment has started or stopped


BROWSING_KINDS = (EventKind.VIEW, EventKind.CART, EventKind.CLICK)
SALE_KINDS = (EventKind.PURCHASE, EventKind.REFUND)
NO_SHOPPER = 0
INFERRED_ORDER_MARKER = "inferred"  # the `placement` of a refund whose `order` was inferred
UNDATED = "undated"  # the `placement` of a sale that was sent without `time`, and has its arrival time
ALL_PLACEMENTS = ""  # in the totals and credits, the `placement` that counts each order once


class EventRow(NamedTuple):
    """A row of the events table, with the column names. `shopper`, `customer`, `order` and `id` are keyed hashes."""

    kind: int
    time: int
    shopper: int = NO_SHOPPER  # the visitor if there is one, else the customer
    customer: int | None = None
    item: str = ""
    product: str | None = None  # the item's parent, or the item; set only in rows that affect attribution
    order: int | None = None
    value: float | None = None
    placement: str | None = None
    keyless: int = 0  # 1 if the sender was unauthenticated
    id: int | None = None
    revision: int | None = None  # of an order that is sent in full; a higher revision replaces the order's rows
    seq: int = 0  # the sequence number, assigned by the database in commit order


def make_link_row(
    shopper: int, customer: int, timestamp: int, experiment: str = "", arm: str | None = None
) -> EventRow:
    """Create the row that records the sign-in of `shopper` as `customer`."""
    return EventRow(EventKind.LINK, timestamp, shopper, customer, experiment, product="", placement=arm)
