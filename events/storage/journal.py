"""The events table: appending rows, and reading them by sequence number, time, shopper or order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, Integer, Subquery, bindparam, func, literal_column, or_, select

from item2vec.events.core.ledger import MAX_ORDER_LINES, compute_net_purchases
from item2vec.events.core.rows import MAX_TIMESTAMP, EventKind, EventRow
from item2vec.events.storage import bulk, duplicates, revisions
from item2vec.events.storage.schema import SELECT_ROWS, events, timeline_kind, timeline_time

PAGE_ROWS = 10_000  # per read; a long read would block SQLite's checkpoints
MAX_LINKS_PER_SHOPPER = 50  # only the newest are followed

_insert_rows = bulk.make_inserter(events, EventRow._fields[:-1])  # skips a row whose `id` is already stored

_SELECT_LAST_SEQ = select(func.coalesce(func.max(events.c.seq), 0))
SELECT_SEQ_RANGE = SELECT_ROWS.where(events.c.seq > bindparam("after"), events.c.seq <= bindparam("last"))
_SELECT_NEXT_PAGE = bulk.build_json_query(SELECT_SEQ_RANGE.order_by(events.c.seq).limit(PAGE_ROWS))
_SELECT_PREVIOUS_PAGE = bulk.build_json_query(
    SELECT_ROWS.where(
        timeline_kind == bindparam("kind", type_=Integer),
        timeline_time.between(bindparam("start"), bindparam("time")),
        or_(events.c.time < bindparam("time"), events.c.seq < bindparam("seq")),
    )
    .order_by(timeline_time.desc(), events.c.seq.desc())
    .limit(PAGE_ROWS)
)


def append_rows(connection: Connection, rows: list[EventRow]) -> None:
    """Insert the rows that are new: not resent, and not of an outdated revision of their order."""
    rows = revisions.replace_revised_orders(connection, rows)
    _insert_rows(connection, duplicates.drop_duplicates(connection, rows))


def _decode_rows(records: Iterable[list[Any]]) -> list[EventRow]:
    """Convert lists of column values to rows, sorted by `seq`."""
    return list(map(EventRow._make, sorted(records, key=lambda values: values[-1])))


def fetch_events(
    connection: Connection, query: bulk.SelectQuery, keys: Iterable[int] = (), **values: Any
) -> list[EventRow]:
    """Run a JSON query over `SELECT_ROWS`, with `keys` as `bulk.INPUT_KEYS`. Return its rows sorted by `seq`."""
    return _decode_rows(bulk.fetch_rows(connection, query, [(key,) for key in keys], **values))


def get_last_seq(connection: Connection) -> int:
    """Return the highest `seq`, or 0 if the table is empty."""
    return connection.execute(_SELECT_LAST_SEQ).scalar_one()


def read_page_after(connection: Connection, after_seq: int, last_seq: int) -> list[EventRow]:
    """Return the first `PAGE_ROWS` rows with `after_seq < seq <= last_seq`."""
    return fetch_events(connection, _SELECT_NEXT_PAGE, after=after_seq, last=last_seq)


def iter_pages(
    connection: Connection, kind: EventKind, start: int = 0, end: int = MAX_TIMESTAMP
) -> Iterator[list[EventRow]]:
    """Yield pages of the rows of `kind` with `start <= time <= end`, newest page first."""
    time, seq = end, MAX_TIMESTAMP
    while page := fetch_events(connection, _SELECT_PREVIOUS_PAGE, kind=kind, start=start, time=time, seq=seq):
        time, seq = min((row.time, row.seq) for row in page)
        yield page


def iter_net_purchase_pages(
    connection: Connection, start: int = 0, end: int = MAX_TIMESTAMP
) -> Iterator[list[EventRow]]:
    """Yield pages of the purchases with `start <= time <= end`, net of all refunds so far."""
    refunded_order_rows = [row for page in iter_pages(connection, EventKind.REFUND, start) for row in page]
    refunded_orders = {row.order for row in refunded_order_rows}
    for page in iter_pages(connection, EventKind.PURCHASE, start, end):
        refunded_order_rows += [row for row in page if row.order in refunded_orders]
        yield [row for row in page if row.order not in refunded_orders]
    yield compute_net_purchases(sorted(refunded_order_rows, key=lambda row: row.seq))


def build_newest_rows_query(input_table: Subquery, limit: int, *conditions: Any) -> bulk.SelectQuery:
    """Build a query for `lookup_rows`: the newest `limit` events that meet `conditions`, per row of `input_table`."""
    return bulk.build_correlated_query(
        input_table, SELECT_ROWS.where(*conditions).order_by(events.c.time.desc(), events.c.seq.desc()).limit(limit)
    )


def lookup_rows(
    connection: Connection, query: bulk.SelectQuery, input_rows: Collection[tuple[Any, ...]]
) -> dict[int, list[EventRow]]:
    """Run a `build_newest_rows_query` query, and group its rows by the first value of each input row."""
    rows_by_key: defaultdict[int, list[EventRow]] = defaultdict(list)
    if input_rows:
        for key, rows in bulk.fetch_rows(connection, query, input_rows):
            rows_by_key[key] += _decode_rows(rows)
    return rows_by_key


def match_kind(kind: EventKind) -> Any:
    """Return a condition on `kind` with the value inlined as a literal."""
    return events.c.kind == literal_column(str(int(kind)))


LINK_CONDITIONS = (match_kind(EventKind.LINK), events.c.product == literal_column("''"))
_SELECT_LINKED_CUSTOMERS = build_newest_rows_query(
    bulk.KEY_INPUT, MAX_LINKS_PER_SHOPPER, events.c.shopper == bulk.KEY_INPUT.c.key, *LINK_CONDITIONS
)
_SELECT_LINKED_VISITORS = build_newest_rows_query(
    bulk.KEY_INPUT, MAX_LINKS_PER_SHOPPER, events.c.customer == bulk.KEY_INPUT.c.key, *LINK_CONDITIONS
)
_SELECT_ORDER_LINES = build_newest_rows_query(bulk.KEY_INPUT, MAX_ORDER_LINES, events.c.order == bulk.KEY_INPUT.c.key)


def read_order_lines(connection: Connection, orders: Iterable[int]) -> list[EventRow]:
    """Return the purchases and refunds of `orders`."""
    rows_by_order = lookup_rows(connection, _SELECT_ORDER_LINES, [(order,) for order in orders])
    return [row for rows in rows_by_order.values() for row in rows]


def find_first_links(connection: Connection, links: list[EventRow]) -> list[EventRow]:
    """Return the `links` that are the first to join their shopper and customer. A sign-in is logged again each day."""
    stored_links = lookup_rows(connection, _SELECT_LINKED_CUSTOMERS, {(link.shopper,) for link in links})
    return [
        link
        for link in links
        if not any(row.customer == link.customer and row.seq < link.seq for row in stored_links[link.shopper])
    ]


def resolve_buyer_keys(connection: Connection, rows: Collection[EventRow]) -> list[set[int]]:
    """Return each row's shopper keys: their own, the customers they signed in as, and those customers' visitors."""
    buyers = {row.customer or row.shopper for row in rows}
    customer_links = lookup_rows(connection, _SELECT_LINKED_CUSTOMERS, [(buyer,) for buyer in buyers])
    own_keys = {buyer: {buyer, *(link.customer for link in customer_links[buyer] if link.customer)} for buyer in buyers}
    visitor_links = lookup_rows(
        connection, _SELECT_LINKED_VISITORS, {(key,) for keys in own_keys.values() for key in keys}
    )
    aliases = {
        buyer: keys | {link.shopper for key in keys for link in visitor_links[key]} for buyer, keys in own_keys.items()
    }
    return [aliases[row.customer or row.shopper] | {row.shopper} for row in rows]
