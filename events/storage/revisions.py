"""Orders that are sent in full, as from Shopify. The log keeps only the rows of each order's highest `revision`."""

from collections import defaultdict
from collections.abc import Hashable

from sqlalchemy import Connection, delete, update

from item2vec.events.core.rows import NO_SHOPPER, SECOND, EventKind, EventRow
from item2vec.events.storage import bulk
from item2vec.events.storage.schema import SELECT_ROWS, events

_IN_INPUT_ORDERS = events.c.order.in_(bulk.INPUT_KEYS)
_SELECT_ORDER_ROWS = bulk.build_json_query(SELECT_ROWS.where(_IN_INPUT_ORDERS))
_DELETE_ORDERS = delete(events).where(_IN_INPUT_ORDERS)


def replace_revised_orders(connection: Connection, rows: list[EventRow]) -> list[EventRow]:
    """Delete the stored rows of the orders that `rows` change, and return the rows to insert.

    An outdated or unchanged revision inserts nothing. A changed one is inserted whole, followed by the order's refunds
    from other senders, so a consumer that reads a new revision can drop its cached rows of the order.
    """
    received = _group_by_order([row for row in rows if row.revision is not None])
    if not received:
        return rows
    records = bulk.fetch_rows(connection, _SELECT_ORDER_ROWS, [(order,) for order in received])
    stored = _group_by_order(list(map(EventRow._make, records)))
    new_rows = []
    for order, order_rows in received.items():
        new_rows += _replace_order(connection, order_rows, stored[order])
    return new_rows + [row for row in rows if row.revision is None]


def _replace_order(connection: Connection, received: list[EventRow], stored: list[EventRow]) -> list[EventRow]:
    order, revision = received[0].order, max(map(_get_revision, received))
    latest_rows = [row for row in received if row.revision == revision]
    replaceable, other_refunds = _split_stored_rows(stored)
    if revision <= max(map(_get_revision, replaceable), default=-1):
        return []
    if _get_contents(latest_rows) == _get_contents(replaceable):
        conditions = (events.c.order == order, events.c.revision.is_not(None))
        connection.execute(update(events).where(*conditions).values(revision=revision))
        return []
    if stored:
        bulk.execute_statement(connection, _DELETE_ORDERS, [(order,)])
    return latest_rows + other_refunds


def _split_stored_rows(rows: list[EventRow]) -> tuple[list[EventRow], list[EventRow]]:
    """Return the rows of an order that a new revision replaces, and the refunds that came from `POST /events`."""
    # Before schema revision 3 the webhook's rows had no `revision`. Its refunds always had an `id` and a shopper.
    is_legacy_order = all(row.revision is None for row in rows) and any(row.kind == EventKind.PURCHASE for row in rows)
    replaceable, other_refunds = [], []
    for row in rows:
        is_legacy_row = is_legacy_order and row.id is not None and row.shopper != NO_SHOPPER
        if row.kind == EventKind.PURCHASE or row.revision is not None or is_legacy_row:
            replaceable.append(row)
        else:
            other_refunds.append(row)
    return replaceable, other_refunds


def _get_revision(row: EventRow) -> int:
    """Return the row's revision. Without one, use a refund's time as the age of the order's state, or else -1."""
    if row.revision is not None:
        return row.revision
    return row.time - row.time % SECOND if row.kind == EventKind.REFUND else -1


def _get_contents(rows: list[EventRow]) -> set[Hashable]:
    return {(row.id, row.item, row.value, row.shopper, row.customer, row.revision is None) for row in rows}


def _group_by_order(rows: list[EventRow]) -> defaultdict[int | None, list[EventRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.order].append(row)
    return groups
