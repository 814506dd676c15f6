"""Detection of resent purchases and refunds that the unique index on `id` does not catch."""

from collections.abc import Hashable
from typing import Any

from sqlalchemy import BigInteger, Connection, Text, select

from item2vec.events.core.keys import toggle_refund_namespace
from item2vec.events.core.rows import INFERRED_ORDER_MARKER, SALE_KINDS, UNDATED, EventKind, EventRow
from item2vec.events.storage import bulk
from item2vec.events.storage.schema import SELECT_ROWS, events

_SALE_KINDS = frozenset(map(int, SALE_KINDS))
_SELECT_ROWS_WITHOUT_ID = SELECT_ROWS.where(events.c.id.is_(None))
_SELECT_ORDER_ROWS = bulk.build_json_query(_SELECT_ROWS_WITHOUT_ID.where(events.c.order.in_(bulk.INPUT_KEYS)))
_REFUND_INPUT = bulk.define_input_table(shopper=BigInteger, product=Text, time=BigInteger)
_SELECT_SIMULTANEOUS_REFUNDS = bulk.build_correlated_query(
    _REFUND_INPUT,
    _SELECT_ROWS_WITHOUT_ID.where(
        events.c.shopper == _REFUND_INPUT.c.shopper,
        events.c.kind == int(EventKind.REFUND),
        events.c.product == _REFUND_INPUT.c.product,
        events.c.time == _REFUND_INPUT.c.time,
    ),
)
_SELECT_REFUND_IDS = bulk.build_json_query(
    select(events.c.id).where(
        events.c.id.in_(bulk.INPUT_KEYS), events.c.kind.in_((int(EventKind.REFUND), int(EventKind.ERASED)))
    )
)


def drop_duplicates(connection: Connection, rows: list[EventRow]) -> list[EventRow]:
    """Return `rows` without the sales that repeat a stored row or an earlier one of `rows`."""
    sales = [row for row in rows if row.kind in _SALE_KINDS]
    if not sales:
        return rows
    stored_refund_ids = _find_legacy_refund_ids(connection, sales)
    seen_identities = {identity for row in _find_similar_rows(connection, sales) for identity in _get_identities(row)}
    unique_rows = []
    for row in rows:
        if row.id is None and row.kind in _SALE_KINDS:
            identities = _get_identities(row)
            if identities[0] in seen_identities:
                continue
            seen_identities.update(identities)
        elif row.id in stored_refund_ids:
            continue
        unique_rows.append(row)
    return unique_rows


def _get_identities(row: EventRow) -> list[Hashable]:
    """Return the identity of a sale that has no `id`, followed by those of other sales that would repeat it.

    Equal refunds with different times are distinct, because the units of one line can be returned one by one.
    """
    if row.order is None or row.placement == INFERRED_ORDER_MARKER:
        return [(row.kind, row.shopper, row.item, row.value, row.time)]
    identity = (row.kind, row.order, row.item, row.value)
    if row.kind == EventKind.PURCHASE or row.placement == UNDATED:
        return [identity]
    return [(*identity, row.time), identity]


def _find_similar_rows(connection: Connection, sales: list[EventRow]) -> list[EventRow]:
    """Return the stored rows that those of `sales` with no `id` may repeat."""
    orders = {(row.order,) for row in sales if row.id is None and row.order is not None}
    refunds = {(row.shopper, row.product, row.time) for row in sales if row.id is None and row.order is None}
    stored_rows: list[Any] = bulk.fetch_rows(connection, _SELECT_ORDER_ROWS, orders) if orders else []
    if refunds:
        stored_rows += [
            row for _, rows in bulk.fetch_rows(connection, _SELECT_SIMULTANEOUS_REFUNDS, refunds) for row in rows
        ]
    return list(map(EventRow._make, stored_rows))


def _find_legacy_refund_ids(connection: Connection, sales: list[EventRow]) -> set[int]:
    """Return the ids of the refunds in `sales` that schema revision 1 stored in the namespace of other events."""
    keys = [(toggle_refund_namespace(row.id),) for row in sales if row.kind == EventKind.REFUND and row.id is not None]
    if not keys:
        return set()
    return {toggle_refund_namespace(key) for (key,) in bulk.fetch_rows(connection, _SELECT_REFUND_IDS, keys)}
