"""The accounting rules of docs/results.md, on both databases."""

import random
import tarfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from item2vec import EventLog
from item2vec.events import storage
from item2vec.events.core.rows import EventKind, EventRow, get_time_microseconds, make_link_row
from item2vec.events.ingestion import intake, shopify
from item2vec.index.core.errors import InputError
from tests.events.ledger import CUSTOMER_COUNT, generate_ledger
from tests.events.workers import DAY_SECONDS, PARENTS, get_past_time, make_event, make_visitor_id, sqlite_only
from tests.support import shopify as webhooks


def get_sales_metrics(metrics):
    return metrics["orders"], metrics["revenue"]


def get_net_purchases(worker):
    """Return the items and values that experiments and training read."""
    worker.log.update_attribution()
    with worker.log.database.open_connection() as connection:
        return Counter(
            (row.item, row.value) for page in storage.journal.iter_net_purchase_pages(connection) for row in page
        )


def get_trend_items(worker):
    worker.poll_log()
    sales = worker.state.recent_sales
    return Counter(sales._items[line["item"]] for line in sales._lines if not line["is_refunded"])


def append_rows(worker, *rows):
    """Insert rows without deduplication, as commit 6221488 did."""
    with worker.log.database.begin_write() as connection:
        storage.journal._insert_rows(connection, rows)


@pytest.mark.parametrize("seed", range(3))
def test_every_reader_agrees_with_the_ledger_despite_resends_and_arrival_order(new_worker, seed):
    rng, worker = random.Random(seed), new_worker()
    ledger, hasher = generate_ledger(rng), worker.log.get_hasher()
    events = [
        event | {"list_id": hasher.create_list_id(event["list_id"])} if "list_id" in event else event
        for event in ledger.events
    ]
    events += rng.choices(events, k=len(events) // 2)
    rng.shuffle(events)
    for start in range(0, len(events), 40):
        worker.post_events(*events[start : start + 40])
        worker.log.update_attribution()
        worker.poll_log()

    results, lines = worker.log.results(), ledger.get_net_lines()
    assert worker.get_attributed_totals() == ledger.sum_credit(lambda line, placement: placement)
    assert {"all": get_sales_metrics(results["total"])} == ledger.sum_credit(lambda line, placement: "all")
    days = {day["day"]: get_sales_metrics(day["total"]) for day in results["series"] if day["orders"]}
    assert days == ledger.sum_credit(lambda line, placement: f"{datetime.fromtimestamp(line.time, UTC):%F}")
    assert get_net_purchases(worker) == Counter((line.item, line.remaining_value) for line in lines)
    for reader in (worker, new_worker()):
        assert get_trend_items(reader) == Counter(line.item for line in lines)
        for shopper in range(CUSTOMER_COUNT):
            assert Counter(reader.get_purchased_items(f"customer{shopper}")) == Counter(
                line.item for line in lines if line.shopper == shopper
            )
        assert reader.get_purchased_items("0") == []


def test_a_resent_purchase_counts_once_regardless_of_its_time(worker):
    purchase = make_event("purchase", "x", "v", order_id=1, value=5)
    worker.post_events(purchase, purchase)
    worker.post_events(purchase | {"time": get_past_time(1)}, purchase | {"value": 6}, purchase | {"order_id": 2})
    assert get_net_purchases(worker) == {("x", 5): 2, ("x", 6): 1}


def test_a_resent_refund_with_no_order_counts_once(worker):
    refund = make_event("refund", "x", user="7", value=2, time=get_past_time(1))
    worker.post_events(make_event("purchase", "x", user="7", value=5, time=get_past_time(2)), refund, refund)
    worker.log.update_attribution()
    worker.post_events(refund)
    assert get_net_purchases(worker) == {("x", 3): 1}
    worker.poll_log()
    worker.post_events(refund | {"value": 3})
    assert get_trend_items(worker) == {}


def test_sales_stored_by_6221488_are_not_stored_again(worker):
    hasher = worker.log.get_hasher()
    purchase = EventRow(
        EventKind.PURCHASE,
        get_time_microseconds(),
        hasher.hash_visitor(make_visitor_id("v")),
        None,
        "x",
        "x",
        hasher.hash_order("1"),
        10,
    )
    refund = purchase._replace(kind=EventKind.REFUND, value=1)
    append_rows(worker, purchase, refund, refund._replace(value=2, id=hasher.hash_event("refund-id")))
    worker.post_events(
        make_event("purchase", "x", "v", order_id=1, value=10), make_event("refund", "x", order_id=1, value=1)
    )
    worker.post_events(make_event("refund", "x", order_id=1, value=2, id="refund-id"))
    assert get_net_purchases(worker) == {("x", 7): 1}


@sqlite_only
@pytest.mark.parametrize(
    ("lines", "refunds", "expected"),
    [
        ([("mug", 9)], [("mug-red", None)], []),
        ([("mug-blue", 9)], [("mug-red", 4)], [("mug-blue", 5)]),
        ([("mug-blue", 9), ("mug-red", 5)], [("mug-red", 99)], [("mug-blue", 9)]),
        ([("mug-red", 9), ("mug-blue", 5)], [("mug", None), ("mug-red", None)], []),
        ([("x", 0), ("x", 9)], [("x", 9)], [("x", 0)]),
        ([("x", 0), ("x", 9)], [("x", None)], [("x", 0)]),
        ([("x", 9), ("x", 0)], [("x", 0)], [("x", 9)]),
        ([("x", 9), ("x", 5)], [("x", 5)], [("x", 9)]),
        ([("x", 9), ("x", 5)], [("x", 11)], [("x", 3)]),
        ([("x", None)], [("x", 5)], []),
    ],
)
def test_a_refund_is_deducted_from_the_best_matching_line(worker, lines, refunds, expected):
    for kind, sales in (("purchase", lines), ("refund", refunds)):
        worker.post_events(*(make_event(kind, item, "v", order_id=1, value=value) for item, value in sales))
    assert get_net_purchases(worker) == Counter(expected)


@sqlite_only
@pytest.mark.parametrize(("delay", "expected"), [(5, {"home": (1, 5)}), (29, {"home": (1, 5)}), (31, {})])
def test_a_purchase_may_be_dated_shortly_before_its_click(worker, delay, expected):
    time = int(get_past_time(1)) + 0.5
    worker.post_events(make_event("purchase", "x", "v", value=5, time=time))
    worker.log.update_attribution()
    worker.post_events(worker.make_click("x", "home", "v", time=time + delay))
    assert worker.get_attributed_totals() == expected


def test_a_sign_in_attributes_an_earlier_purchase_of_any_age(worker):
    worker.post_events(
        worker.make_click("x", "home", "phone", time=get_past_time(21)),
        make_event("purchase", "x", user="7", value=5, time=get_past_time(20)),
    )
    assert worker.get_attributed_totals() == {}
    worker.post_events(make_event("view", "y", "phone", "7"))
    assert worker.get_attributed_totals() == {"home": (1, 5)}


@sqlite_only
@pytest.mark.parametrize("user_id", ["0", "Guest", "NULL", ""])
def test_a_guests_purchase_with_no_visitor_is_an_anonymous_order(worker, user_id):
    worker.post_events(worker.make_click("x", "home", "v", user_id), worker.make_click("x", "home", user="0"))
    worker.post_events(
        *(make_event("purchase", "x", user=user_id, order_id=order_id, value=5) for order_id in (1, 2, None))
    )
    assert get_net_purchases(worker) == {("x", 5): 3}
    assert worker.get_attributed_totals() == {}
    assert {row.customer for row in worker.read_rows()} == {None}
    assert len({row.shopper for row in worker.read_rows() if row.kind == EventKind.PURCHASE}) == 3


@sqlite_only
def test_an_unauthenticated_guest_needs_a_visitor_id(worker):
    assert intake.find_restricted_field([make_event("view", "x", "v", "0")]) is None
    with pytest.raises(InputError, match="visitor_id"):
        worker.post_events(make_event("view", "x", user="0"), unauthenticated=True)


def test_guests_that_6221488_stored_as_one_customer_are_separated(worker):
    hasher, time = worker.log.get_hasher(), get_time_microseconds()
    guest, ann, bob = (
        hasher.hash_customer("0"),
        hasher.hash_visitor(make_visitor_id("ann")),
        hasher.hash_visitor(make_visitor_id("bob")),
    )
    for clicker in (ann, guest):
        append_rows(worker, EventRow(EventKind.CLICK, time - 1, clicker, guest, "x", "x", placement="home"))
    for order, buyer in enumerate((ann, bob, guest), 1):
        append_rows(worker, EventRow(EventKind.PURCHASE, time, buyer, guest, "x", "x", order, 10**order))
    append_rows(worker, make_link_row(ann, guest, time), make_link_row(bob, guest, time))
    storage.attribution.update_attribution(worker.log.database)
    for _ in range(2):
        storage.guests.detach_guests(worker.log.database, hasher.hash_guest_ids())
        assert worker.get_attributed_totals() == {"home": (1, 10)}
    assert {row.customer for row in worker.read_rows()} == {None}
    assert get_net_purchases(worker).total() == 3


def test_an_order_from_two_placements_counts_once_in_the_total_until_it_is_erased(worker):
    worker.serve_list("v")
    worker.sync_log()
    worker.post_events(worker.make_click("x", "home", "v"), worker.make_click("y", "cart", "v"))
    worker.post_events(*(make_event("purchase", item, "v", "7", order_id=1, value=2.5) for item in "xy"))
    results, expected = worker.log.results(1), {"lists": 1, "clicks": 2, "orders": 1, "revenue": 5}
    assert results["total"] == results["series"][0]["total"] == expected
    assert (results["series"][0]["orders"], list(results["placements"])) == (1, ["cart", "home"])
    worker.log.forget("7")
    assert worker.log.results()["total"] == {"lists": 1, "clicks": 0, "orders": 0, "revenue": 0}


def test_a_log_written_by_6221488_has_its_distinct_orders(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "index/store/format2/shop.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    results = EventLog(tmp_path / "store").results(3660)
    # Of the 8 orders in format2/make.py, one was erased. Three of the others kept their lines from both placements.
    assert results["total"]["orders"] == sum(day["orders"] for day in results["series"]) == 7
    assert sum(metrics["orders"] for metrics in results["placements"].values()) == 10


def post_shopify_orders(worker, *orders):
    """Store the deliveries in one commit."""
    events = [
        event for order in orders for event in shopify.to_events(shopify.ShopifyOrder.model_validate(order), "secret")
    ]
    commit, _ = worker.add_events(intake.validate_order_events(events), False, PARENTS.get)
    assert commit.future.result(60), worker.error
    worker.poll_log()


def test_a_new_revision_replaces_the_order_for_every_reader(new_worker):
    worker, line_item = new_worker(), webhooks.make_line_item("x", "10.00")
    expired = webhooks.make_order(
        line_item, webhooks.make_line_item("y", "0.00", 2), email="ann", financial_status="expired"
    )
    paid = expired | {"financial_status": "paid"}
    increased = paid | {"line_items": [line_item | {"quantity": 3}, paid["line_items"][1]]}
    refunded = webhooks.add_refund(webhooks.add_refund(increased, line_item, 1), paid["line_items"][1], 1)
    post_shopify_orders(worker, expired)
    assert (worker.get_purchased_items("ann"), get_trend_items(worker)) == ([], {})
    post_shopify_orders(worker, paid)
    post_shopify_orders(worker, refunded, increased, refunded)
    assert get_net_purchases(worker) == {("x", 20): 1, ("y", 0): 1}
    for reader in (worker, new_worker()):
        assert (reader.get_purchased_items("ann"), get_trend_items(reader)) == (["x", "y"], {"x": 1, "y": 1})
    worker.log.forget("ann")
    post_shopify_orders(
        worker, refunded | {"updated_at": datetime.fromtimestamp(get_past_time(seconds=-5), UTC).isoformat()}
    )
    assert get_net_purchases(worker) == {}


def test_an_order_that_expired_under_6221488_counts_once_it_is_paid(worker):
    created_at, hasher = int(get_past_time(2)), worker.log.get_hasher()
    order_payload = webhooks.make_order(
        webhooks.make_line_item("x", "10.00"),
        email="ann",
        created_at=datetime.fromtimestamp(created_at, UTC).isoformat(),
    )
    ann, line_id = hasher.hash_customer("ann"), order_payload["line_items"][0]["id"]
    purchase = EventRow(
        EventKind.PURCHASE, created_at * 10**6, ann, ann, "x", "x", hasher.hash_order(order_payload["name"]), 10
    )
    cancellation = purchase._replace(kind=EventKind.REFUND, time=(created_at + DAY_SECONDS) * 10**6, value=None)
    append_rows(worker, purchase._replace(id=hasher.hash_event(f"shopify/{order_payload['id']}/{line_id}")))
    append_rows(worker, cancellation._replace(id=hasher.hash_event(f"shopify/{order_payload['id']}/cancel/{line_id}")))
    post_shopify_orders(worker, order_payload)  # a late retry of the first delivery
    assert (get_net_purchases(worker), worker.get_purchased_items("ann")) == ({}, [])
    post_shopify_orders(worker, order_payload | {"updated_at": datetime.now(UTC).isoformat()})
    assert (get_net_purchases(worker), worker.get_purchased_items("ann")) == ({("x", 10): 1}, ["x"])
