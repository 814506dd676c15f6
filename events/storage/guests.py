"""Repair of logs in which a guest placeholder, such as the `user_id` 0, was stored as a customer."""

from collections.abc import Collection

from sqlalchemy import Connection, case, delete, func, update

from item2vec.events.core.rows import EventKind, EventRow
from item2vec.events.storage import attribution, bulk, journal
from item2vec.events.storage.database import EventDatabase
from item2vec.events.storage.schema import SELECT_ROWS, events

_SELECT_LINKS = bulk.build_json_query(
    SELECT_ROWS.where(events.c.customer.in_(bulk.INPUT_KEYS), *journal.LINK_CONDITIONS)
)
_SELECT_SHOPPER_ROWS = bulk.build_json_query(
    SELECT_ROWS.where(events.c.shopper.in_(bulk.INPUT_KEYS), events.c.product.is_not(None))
)
_DELETE_ROWS = delete(events).where(events.c.seq.in_(bulk.INPUT_KEYS))
# A sale with no visitor becomes an anonymous order, whose key also serves as its shopper's.
_ANONYMOUS_SHOPPER = case(
    (events.c.shopper == events.c.customer, func.coalesce(events.c.order, events.c.shopper)), else_=events.c.shopper
)
_CLEAR_CUSTOMER = (
    update(events).where(events.c.seq.in_(bulk.INPUT_KEYS)).values(customer=None, shopper=_ANONYMOUS_SHOPPER)
)


def detach_guests(database: EventDatabase, guest_keys: Collection[int]) -> None:
    """Remove the customers `guest_keys` from sign-ins, clicks and sales, and recompute the credit of those shoppers.

    A log that has none of them costs two indexed queries, and is not written to.
    """
    with database.open_connection() as connection:
        if not any(row.customer in guest_keys for row in _find_guest_rows(connection, guest_keys)):
            return
    # A refund's order is inferred through the sign-ins that are about to be deleted.
    attribution.update_attribution(database)
    with database.begin_write() as connection:
        rows = _find_guest_rows(connection, guest_keys)
        guest_rows = [row for row in rows if row.customer in guest_keys]
        bulk.execute_statement(
            connection, _DELETE_ROWS, [(row.seq,) for row in guest_rows if row.kind == EventKind.LINK]
        )
        bulk.execute_statement(connection, _CLEAR_CUSTOMER, [(row.seq,) for row in guest_rows])
        attribution.recompute_attribution(connection, {row.order for row in rows if row.order})


def _find_guest_rows(connection: Connection, guest_keys: Collection[int]) -> list[EventRow]:
    """Return the sign-ins, clicks and sales of the placeholders and of every visitor that signed in as one."""
    links = journal.fetch_events(connection, _SELECT_LINKS, guest_keys)
    shoppers = {*guest_keys, *(link.shopper for link in links)}
    return journal.fetch_events(connection, _SELECT_SHOPPER_ROWS, shoppers)
