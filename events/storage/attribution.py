"""Last-click attribution of purchases to placements.

An order's credit is recomputed whenever a row arrives that could change it, so events may arrive late and in any order.
"""

from collections.abc import Collection

from sqlalchemy import BigInteger, Connection, Text, delete, or_, select, update

from item2vec.events.core.ledger import MAX_ORDER_LINES, compute_net_purchases, find_refunded_order
from item2vec.events.core.placements import get_sales_placement, get_traffic_placement
from item2vec.events.core.rows import (
    ALL_PLACEMENTS,
    DAY,
    INFERRED_ORDER_MARKER,
    MAX_TIMESTAMP,
    SECOND,
    UNDATED,
    EventKind,
    EventRow,
)
from item2vec.events.storage import bulk, journal
from item2vec.events.storage.database import EventDatabase
from item2vec.events.storage.schema import SELECT_WATERMARK, credits, events, progress
from item2vec.events.storage.totals import DailyTotal, add_totals

ATTRIBUTION_WINDOW_MICROSECONDS = 7 * DAY + SECOND  # a whole-second order time is stored at the end of that second
CLOCK_SKEW_TOLERANCE = 30 * SECOND  # how far a purchase's `time` may precede the click that led to it
BATCH_ROWS = 5000  # per transaction, which blocks other writers

_SELECT_UNATTRIBUTED = bulk.build_json_query(journal.SELECT_SEQ_RANGE.where(events.c.product.is_not(None)))
_IN_INPUT_ORDERS = credits.c.order.in_(bulk.INPUT_KEYS)
_SELECT_CREDITS = bulk.build_json_query(
    select(credits.c.day, credits.c.placement, credits.c.revenue).where(_IN_INPUT_ORDERS)
)
_DELETE_CREDITS = delete(credits).where(_IN_INPUT_ORDERS)
_insert_credits = bulk.make_inserter(credits, ("order", "day", "placement", "revenue"))

_LOOKUP_INPUT = bulk.define_input_table(
    key=BigInteger, shopper=BigInteger, product=Text, start=BigInteger, end=BigInteger, customer=BigInteger
)
_IN_PERIOD = (
    events.c.shopper == _LOOKUP_INPUT.c.shopper,
    events.c.time.between(_LOOKUP_INPUT.c.start, _LOOKUP_INPUT.c.end),
)
# Two customers may share a browser.
_CUSTOMER_MATCHES = or_(
    events.c.customer.is_(None), _LOOKUP_INPUT.c.customer.is_(None), events.c.customer == _LOOKUP_INPUT.c.customer
)


def _build_product_query(kind: EventKind, limit: int, *conditions: object) -> bulk.SelectQuery:
    product_conditions = (journal.match_kind(kind), events.c.product == _LOOKUP_INPUT.c.product, _CUSTOMER_MATCHES)
    return journal.build_newest_rows_query(_LOOKUP_INPUT, limit, *_IN_PERIOD, *product_conditions, *conditions)


# Two clicks, because the last may have the purchase's time and a higher `seq`.
_SELECT_LAST_CLICKS = _build_product_query(EventKind.CLICK, 2)
_SELECT_LAST_PURCHASES = _build_product_query(EventKind.PURCHASE, 20)  # some may be of other variants
_SELECT_PRODUCT_PURCHASES = _build_product_query(EventKind.PURCHASE, MAX_ORDER_LINES)
_SELECT_ORDERLESS_REFUNDS = _build_product_query(
    EventKind.REFUND, MAX_ORDER_LINES, or_(events.c.order.is_(None), events.c.placement == INFERRED_ORDER_MARKER)
)
_SELECT_ALL_PURCHASES = journal.build_newest_rows_query(
    _LOOKUP_INPUT, MAX_ORDER_LINES, *_IN_PERIOD, journal.match_kind(EventKind.PURCHASE), events.c.product.is_not(None)
)


def update_attribution(database: EventDatabase) -> None:
    """Update the credits and totals with all rows committed before this call. Safe to call concurrently."""
    with database.open_connection() as connection:
        watermark, last_seq = connection.execute(SELECT_WATERMARK).scalar_one(), journal.get_last_seq(connection)
    while watermark < last_seq:
        with database.begin_write() as connection:
            watermark = attribute_next_batch(connection, last_seq)


def attribute_next_batch(connection: Connection, last_seq: int) -> int:
    """Attribute up to `BATCH_ROWS` more rows, not beyond `last_seq`, and return the new watermark."""
    watermark = connection.execute(SELECT_WATERMARK).scalar_one()
    if watermark >= last_seq:
        return watermark
    end_seq = min(last_seq, watermark + BATCH_ROWS)
    if rows := journal.fetch_events(connection, _SELECT_UNATTRIBUTED, after=watermark, last=end_seq):
        _attribute_rows(connection, rows)
    connection.execute(update(progress).values(settled=end_seq))
    return end_seq


def _attribute_rows(connection: Connection, rows: list[EventRow]) -> None:
    clicks, purchases, refunds, links = (
        [row for row in rows if row.kind == kind]
        for kind in (EventKind.CLICK, EventKind.PURCHASE, EventKind.REFUND, EventKind.LINK)
    )
    update_click_totals(connection, clicks, 1)
    orders = {row.order for row in purchases + refunds if row.order}
    orders |= _match_refunds_to_orders(connection, refunds, purchases)
    clicked_purchases = _find_related_rows(
        connection, _SELECT_PRODUCT_PURCHASES, _keep_earliest_rows(clicks), -CLOCK_SKEW_TOLERANCE, None
    )
    linked_purchases = _find_linked_purchases(connection, links)
    orders |= {row.order for related_rows in clicked_purchases + linked_purchases for row in related_rows if row.order}
    recompute_attribution(connection, orders)


def _find_linked_purchases(connection: Connection, links: list[EventRow]) -> list[list[EventRow]]:
    """Return the purchases whose credit `links` may change. A first sign-in affects purchases of any age."""
    purchases = []
    for rows, start_offset in (
        (journal.find_first_links(connection, links), None),
        (links, -ATTRIBUTION_WINDOW_MICROSECONDS),
    ):
        visitors = _keep_earliest_rows([row._replace(customer=None) for row in rows])
        purchases += _find_related_rows(connection, _SELECT_ALL_PURCHASES, visitors, start_offset, None)
    return purchases


def update_click_totals(connection: Connection, clicks: list[EventRow], sign: int) -> None:
    """Add `clicks` to the daily totals if `sign` is 1, or subtract them if it is -1."""
    counts = [
        DailyTotal(row.time // DAY, get_traffic_placement(row.placement), click_count=sign)
        for row in clicks
        if row.placement
    ]
    add_totals(connection, counts)


def _keep_earliest_rows(rows: list[EventRow]) -> list[EventRow]:
    """Keep the earliest row per shopper and product; the lookups would otherwise be quadratic in the repeats."""
    latest_first = sorted(rows, key=lambda row: -row.time)
    return list({(row.shopper, row.customer, row.product): row for row in latest_first}.values())


def _find_related_rows(
    connection: Connection,
    query: bulk.SelectQuery,
    rows: list[EventRow],
    start_offset: int | None,
    end_offset: int | None,
) -> list[list[EventRow]]:
    """Run `query` for each of `rows`, over all the keys of its shopper.

    The offsets bound the period in microseconds relative to the row's time; None is unbounded.
    """
    lookups = []
    for index, (row, shopper_keys) in enumerate(zip(rows, journal.resolve_buyer_keys(connection, rows), strict=True)):
        period = (
            0 if start_offset is None else row.time + start_offset,
            MAX_TIMESTAMP if end_offset is None else row.time + end_offset,
        )
        lookups += [(index, shopper, row.product, *period, row.customer) for shopper in shopper_keys]
    rows_by_index = journal.lookup_rows(connection, query, lookups)
    return [rows_by_index[index] for index in range(len(rows))]


def _find_credited_placements(connection: Connection, lines: list[EventRow]) -> list[str | None]:
    """Return the placement of the last click that led to each line, or None."""
    deadlines = [line._replace(time=line.time + _get_skew_tolerance(line)) for line in lines]
    clicks_by_line = _find_related_rows(
        connection, _SELECT_LAST_CLICKS, deadlines, -ATTRIBUTION_WINDOW_MICROSECONDS - CLOCK_SKEW_TOLERANCE, 0
    )
    placements = []
    for line, deadline, clicks in zip(lines, deadlines, clicks_by_line, strict=True):
        eligible_clicks = [
            click
            for click in clicks
            if click.time >= line.time - ATTRIBUTION_WINDOW_MICROSECONDS
            and (click.time, click.seq) < (deadline.time, deadline.seq)
        ]
        placement = (
            max(eligible_clicks, key=lambda click: (click.time, click.seq)).placement if eligible_clicks else None
        )
        placements.append(placement and get_sales_placement(placement))
    return placements


def _get_skew_tolerance(line: EventRow) -> int:
    return 0 if line.placement == UNDATED else CLOCK_SKEW_TOLERANCE


def _match_refunds_to_orders(connection: Connection, refunds: list[EventRow], purchases: list[EventRow]) -> set[int]:
    """Assign each refund without an order id to the shopper's last order of the item. Return the affected orders.

    A purchase that arrives late may be a better match for a stored refund.
    """
    stored_refunds = [
        row
        for related_rows in _find_related_rows(
            connection, _SELECT_ORDERLESS_REFUNDS, _keep_earliest_rows(purchases), 0, None
        )
        for row in related_rows
    ]
    orderless_refunds = list({*stored_refunds, *(row for row in refunds if row.order is None)})
    affected_orders: set[int | None] = set()
    for refund, related_rows in zip(
        orderless_refunds,
        _find_related_rows(connection, _SELECT_LAST_PURCHASES, orderless_refunds, None, 0),
        strict=True,
    ):
        order = find_refunded_order(refund, related_rows)
        if order != refund.order:
            connection.execute(
                update(events).where(events.c.seq == refund.seq).values(order=order, placement=INFERRED_ORDER_MARKER)
            )
            affected_orders |= {order, refund.order}
    return set(filter(None, affected_orders))


def _compute_credits(connection: Connection, orders: Collection[int]) -> dict[tuple[int | None, str], DailyTotal]:
    """Return the credit by order and placement. An order counts on the day of its first purchase."""
    sales = journal.read_order_lines(connection, orders)
    purchases = sorted((row for row in sales if row.kind == EventKind.PURCHASE), key=lambda row: -row.time)
    days = {row.order: row.time // DAY for row in purchases}
    lines = compute_net_purchases(sales)
    order_credits: dict[tuple[int | None, str], DailyTotal] = {}
    for line, placement in zip(lines, _find_credited_placements(connection, lines), strict=True):
        if placement:
            subtotal = order_credits.get(
                (line.order, placement), DailyTotal(days[line.order], placement, order_count=1)
            )
            order_credits[line.order, placement] = subtotal._replace(revenue=subtotal.revenue + (line.value or 0))
            order_credits[line.order, ALL_PLACEMENTS] = DailyTotal(days[line.order], ALL_PLACEMENTS, order_count=1)
    return order_credits


def recompute_attribution(connection: Connection, orders: Collection[int]) -> None:
    """Recompute the credit of `orders` from their current rows, and adjust the daily totals."""
    if not orders:
        return
    new_credits = _compute_credits(connection, orders)
    keys = [(order,) for order in orders]
    reversals = [
        DailyTotal(day, placement, order_count=-1, revenue=-revenue)
        for day, placement, revenue in bulk.fetch_rows(connection, _SELECT_CREDITS, keys)
    ]
    if reversals:
        bulk.execute_statement(connection, _DELETE_CREDITS, keys)
    _insert_credits(
        connection,
        [(order, credit.day, credit.placement, credit.revenue) for (order, _), credit in new_credits.items()],
    )
    add_totals(connection, [*reversals, *new_credits.values()])
