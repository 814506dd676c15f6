"""Deletion of rows: erasure of a customer's events, and expiry after the retention period."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, and_, bindparam, delete, select, union_all, update

from item2vec.events.core.rows import (
    DAY,
    HOUR,
    MAX_TIMESTAMP,
    NO_SHOPPER,
    SECOND,
    EventKind,
    EventRow,
    get_time_microseconds,
)
from item2vec.events.storage import attribution, bulk, journal, properties
from item2vec.events.storage.database import EventDatabase
from item2vec.events.storage.schema import (
    SELECT_ROWS,
    SELECT_WATERMARK,
    credits,
    erased_customers,
    events,
    experiments,
    exposures,
    timeline_kind,
    timeline_time,
    totals,
)

Exposure = tuple[str, int, str, int]  # experiment, shopper, arm, time

_AFTER_SEQ = events.c.seq > bindparam("after")
_SELECT_CUSTOMER_ROWS = bulk.build_json_query(SELECT_ROWS.where(_AFTER_SEQ, events.c.customer == bindparam("customer")))
_SELECT_VISITOR_ROWS = bulk.build_json_query(
    SELECT_ROWS.where(_AFTER_SEQ, and_(events.c.shopper.in_(bulk.INPUT_KEYS), events.c.customer.is_(None)))
)
_SELECT_UNERASED_ROWS = bulk.build_json_query(
    SELECT_ROWS.where(events.c.seq.in_(bulk.INPUT_KEYS), events.c.kind != int(EventKind.ERASED))
)
_TOMBSTONE_VALUES = dict.fromkeys(("customer", "product", "order", "value", "placement", "revision")) | {
    "shopper": NO_SHOPPER,
    "item": "",
}
_DELETE_ROWS = delete(events).where(events.c.seq.in_(bulk.INPUT_KEYS), events.c.id.is_(None))
_WRITE_TOMBSTONES = (
    update(events).where(events.c.seq.in_(bulk.INPUT_KEYS)).values(kind=int(EventKind.ERASED), **_TOMBSTONE_VALUES)
)
_DELETE_EXPOSURES = delete(exposures).where(
    exposures.c.experiment.in_(select(experiments.c.name)),
    exposures.c.shopper.in_(bulk.INPUT_KEYS),
    exposures.c.time <= bindparam("until"),
)
_SELECT_ERASED_CUSTOMERS = bulk.build_json_query(select(erased_customers))
_SELECT_ERASURE_TIMES = bulk.build_json_query(
    union_all(
        select(erased_customers.c.customer, erased_customers.c.time).where(
            erased_customers.c.customer.in_(bulk.INPUT_KEYS)
        ),
        select(events.c.shopper, events.c.time).where(
            timeline_kind == int(EventKind.FORGET), timeline_time >= bindparam("since")
        ),
    )
    .subquery()
    .select()
)
_insert_erased_customers = bulk.make_inserter(erased_customers, ("customer", "secret", "time"))


def read_erased_customers(connection: Connection) -> list[tuple[int, int, int]]:
    """Return `(customer key, check value of the secret, time of the last erasure)` for each erased customer."""
    return bulk.fetch_rows(connection, _SELECT_ERASED_CUSTOMERS)


def erase_customer(database: EventDatabase, customer: int, secret_check: int) -> tuple[int, int]:
    """Erase a customer's events, and those of their visitors. Return the event count and the erasure's time."""
    with _lock_rows(database, customer) as (connection, rows):
        erasure_time = get_time_microseconds()
        event_count = _erase_rows(connection, rows)
        _drop_exposures(connection, customer, rows, MAX_TIMESTAMP)
        _record_erasure(connection, customer, secret_check, erasure_time, rows)
    return event_count, erasure_time


def reapply_erasure(database: EventDatabase, customer: int, secret_check: int, erasure_time: int) -> None:
    """Apply an erasure that the log lacks, as after a restore. Events after `erasure_time` are kept."""
    with _lock_rows(database, customer) as (connection, rows):
        recorded_time = connection.execute(
            select(erased_customers.c.time).where(erased_customers.c.customer == customer)
        ).scalar()
        if recorded_time is not None and recorded_time >= erasure_time:  # another process has applied it
            return
        _erase_rows(connection, {row for row in rows if _get_earliest_time(row) <= erasure_time})
        _drop_exposures(connection, customer, rows, erasure_time)
        _record_erasure(connection, customer, secret_check, erasure_time, rows)
        properties.write_value(connection, properties.LAST_REAPPLY_TIME, get_time_microseconds())


def _read_erasure_times(connection: Connection, keys: set[int], since: int) -> dict[int, int]:
    """Return the latest erasure time of the customers in `keys`, and of the visitors erased from `since` on.

    A visitor's key is kept only for an hour after the erasure.
    """
    return dict(sorted(bulk.fetch_rows(connection, _SELECT_ERASURE_TIMES, [(key,) for key in keys], since=since)))


def exclude_erased(connection: Connection, rows: list[EventRow]) -> list[EventRow]:
    """Return the rows that do not predate their shopper's erasure. Call it in the transaction that appends them."""
    if not rows:
        return rows
    customers = {row.customer for row in rows if row.customer}
    erasure_times = _read_erasure_times(connection, customers, min(row.time for row in rows) - SECOND)
    if not erasure_times:
        return rows
    visitor_times = {row.shopper: erasure_times[row.customer] for row in rows if row.customer in erasure_times}

    def is_erased(row: EventRow) -> bool:
        if row.customer:
            return _get_earliest_time(row) <= erasure_times.get(row.customer, -1)
        return _get_earliest_time(row) <= max(erasure_times.get(row.shopper, -1), visitor_times.get(row.shopper, -1))

    # A link has its arrival time, so it is dropped with the events that it was derived from.
    erased_pairs = {(row.shopper, row.customer) for row in rows if is_erased(row)}
    kept_rows = [row for row in rows if not is_erased(row)]
    erased_pairs -= {(row.shopper, row.customer) for row in kept_rows if row.kind != EventKind.LINK}
    return [row for row in kept_rows if (row.shopper, row.customer) not in erased_pairs]


def exclude_erased_exposures(connection: Connection, rows: list[Exposure]) -> list[Exposure]:
    """Return the exposures that do not predate their shopper's erasure."""
    if not rows:
        return rows
    shoppers, since = {shopper for _, shopper, _, _ in rows}, min(time for *_, time in rows)
    erasure_times = _read_erasure_times(connection, shoppers, since)
    return [(name, shopper, arm, time) for name, shopper, arm, time in rows if time > erasure_times.get(shopper, -1)]


def _get_earliest_time(row: EventRow) -> int:
    """Return the earliest time that `row` may have. A whole-second order time is stored at the end of that second."""
    return row.time - (SECOND - 1) if row.time % SECOND == SECOND - 1 else row.time


@contextmanager
def _lock_rows(database: EventDatabase, customer: int) -> Iterator[tuple[Connection, set[EventRow]]]:
    """Begin a write transaction with the totals up to date, and find the rows of a customer and their visitors."""
    attribution.update_attribution(database)
    with database.open_connection() as connection:  # views are not indexed, so scan without the write lock
        searched_seq = journal.get_last_seq(connection)
        rows = _find_customer_rows(connection, customer, set(), 0)
    with database.begin_write() as connection:
        last_seq = journal.get_last_seq(connection)
        while attribution.attribute_next_batch(connection, last_seq) < last_seq:
            pass
        rows |= _find_customer_rows(connection, customer, {row.shopper for row in rows}, searched_seq)
        # A concurrent erasure may have removed some, and their clicks must not be subtracted twice.
        yield connection, set(journal.fetch_events(connection, _SELECT_UNERASED_ROWS, [row.seq for row in rows]))


def _get_shoppers(customer: int, rows: set[EventRow]) -> set[int]:
    return {customer, *(row.shopper for row in rows)} - {NO_SHOPPER}


def _drop_exposures(connection: Connection, customer: int, rows: set[EventRow], end_time: int) -> None:
    bulk.execute_statement(
        connection, _DELETE_EXPOSURES, [(shopper,) for shopper in _get_shoppers(customer, rows)], until=end_time
    )


def _record_erasure(connection: Connection, customer: int, secret_check: int, time: int, rows: set[EventRow]) -> None:
    connection.execute(delete(erased_customers).where(erased_customers.c.customer == customer))
    _insert_erased_customers(connection, [(customer, secret_check, time)])
    journal.append_rows(
        connection, [EventRow(EventKind.FORGET, time, shopper) for shopper in _get_shoppers(customer, rows)]
    )
    properties.write_value(connection, properties.LAST_ERASURE_TIME, time)


def _find_customer_rows(connection: Connection, customer: int, visitors: set[int], after_seq: int) -> set[EventRow]:
    """Return the rows after `after_seq` of `customer`, and the anonymous rows of their visitors and of `visitors`."""
    rows = journal.fetch_events(connection, _SELECT_CUSTOMER_ROWS, after=after_seq, customer=customer)
    if visitors := (visitors | {row.shopper for row in rows}) - {customer}:
        rows += journal.fetch_events(connection, _SELECT_VISITOR_ROWS, visitors, after=after_seq)
    return {row for row in rows if row.kind != EventKind.FORGET}


def _erase_rows(connection: Connection, rows: set[EventRow]) -> int:
    """Erase `rows` and their orders' anonymous refunds, update the totals, and return the event count.

    A row that has an `id` becomes a tombstone, so that a retry does not restore it.
    """
    orders = {row.order for row in rows if row.order}
    refunds = [row for row in journal.read_order_lines(connection, orders) if row.shopper == NO_SHOPPER]
    rows_by_seq = {row.seq: row for row in (*rows, *refunds)}
    for statement in (_DELETE_ROWS, _WRITE_TOMBSTONES):
        bulk.execute_statement(connection, statement, [(seq,) for seq in rows_by_seq])
    attribution.update_click_totals(
        connection, [row for row in rows_by_seq.values() if row.kind == EventKind.CLICK], -1
    )
    attribution.recompute_attribution(connection, orders)
    return sum(row.kind != EventKind.LINK for row in rows_by_seq.values())


def set_retention(database: EventDatabase, days: float) -> None:
    with database.begin_write() as connection:
        properties.write_value(connection, properties.RETENTION_DAYS, days)


def delete_expired_batch(database: EventDatabase, cutoff: int | None = None) -> bool:
    """Delete a batch of rows older than `cutoff`, by default the log's retention. Return whether more remain."""
    with database.begin_write() as connection:
        if cutoff is None:
            cutoff = get_time_microseconds() - int(database.retention_days * DAY)
        last_seq = journal.get_last_seq(connection)
        has_more = _delete_expired(connection, cutoff)
        if last_seq and journal.get_last_seq(connection) == 0:
            # Rows after `last_seq` may have been attributed and then have expired.
            highest_seq = max(last_seq, connection.execute(SELECT_WATERMARK).scalar_one())
            properties.write_value(connection, properties.EMPTY_AT_SEQ, highest_seq)
    return has_more


def _delete_expired(connection: Connection, cutoff: int) -> bool:
    notification_cutoff = get_time_microseconds() - HOUR  # every worker has read an older FORGET row
    for kind in EventKind:
        kind_cutoff = max(cutoff, notification_cutoff) if kind == EventKind.FORGET else cutoff
        expired_rows = (
            select(events.c.seq).where(timeline_kind == int(kind), timeline_time < kind_cutoff).order_by(timeline_time)
        )
        deleted = connection.execute(delete(events).where(events.c.seq.in_(expired_rows.limit(attribution.BATCH_ROWS))))
        if deleted.rowcount == attribution.BATCH_ROWS:
            return True
    connection.execute(delete(credits).where(credits.c.day < cutoff // DAY))
    connection.execute(delete(totals).where(totals.c.day < cutoff // DAY))
    connection.execute(delete(exposures).where(exposures.c.time < cutoff))
    connection.execute(delete(experiments).where(experiments.c.stopped < cutoff))
    return False
