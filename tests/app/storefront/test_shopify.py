"""Shopify order webhooks, from delivery to attributed revenue and training."""

import itertools
import secrets
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from item2vec import Store, create_app, train
from item2vec.app.storefront import storefront_routes
from tests.support.processes import ADMIN_HEADERS, wait_until
from tests.support.shopify import WEBHOOK_SECRET, add_refund, iter_export_rows, make_line_item, make_order, post_webhook
from tests.support.shops import get_item_ids

SETTINGS = {"admin_key": "admin-secret", "track": True, "access_log": False}


@pytest.fixture(scope="module")
def client(trained, tmp_path_factory):
    store = shutil.copytree(trained, tmp_path_factory.mktemp("shopify") / "store")
    with TestClient(create_app(store, shopify_secret=WEBHOOK_SECRET, **SETTINGS)) as client:
        yield client


class Visit:
    """A visitor who has clicked `item_ids` in a placement that no other test uses."""

    def __init__(self, client, *item_ids):
        self.client, self.id = client, secrets.token_hex(16)
        self.cart_attributes = {"gift note": "x", "__item2vec_visitor": self.id}
        list_id = client.get("/popular", params={"visitor_id": self.id, "placement": self.id}).json()["list_id"]
        clicks = [
            {"type": "click", "item_id": item_id, "visitor_id": self.id, "list_id": list_id} for item_id in item_ids
        ]
        client.post("/events", json={"events": clicks}).raise_for_status()

    def deliver_and_get_totals(self, *deliveries):
        """Post each order in `deliveries` to the webhook, and return the placement's order count and revenue."""
        for order in deliveries:
            post_webhook(self.client, order, "orders/updated").raise_for_status()
        totals = self.client.get("/results", headers=ADMIN_HEADERS).json()["placements"][self.id]
        return totals["orders"], round(totals["revenue"], 2)


def test_clicked_lines_are_attributed_their_total_less_discounts_once(client):
    visit = Visit(client, "1001", "Tee - S / Red")
    lines = (
        make_line_item("1001", "20.00", 3, discount="5.50"),
        make_line_item(None, "9.00", name="Tee - S / Red"),
        make_line_item("1002", "70.00"),
    )
    order = make_order(*lines, attributes=visit.cart_attributes)
    assert visit.deliver_and_get_totals(order) == visit.deliver_and_get_totals(order, order) == (1, 63.5)


def test_refunds_reduce_revenue_per_unit_down_to_zero(client):
    visit, line_item = Visit(client, "1001"), make_line_item("1001", "10.00", 3, discount="10.00")
    refunded_once = add_refund(make_order(line_item, attributes=visit.cart_attributes), line_item, 1)
    assert visit.deliver_and_get_totals(refunded_once, refunded_once) == (1, 13.33)
    assert visit.deliver_and_get_totals(add_refund(add_refund(refunded_once, line_item, 1), line_item, 1)) == (0, 0)


@pytest.mark.parametrize("cancellation_field", ["cancelled_at", "financial_status"])
def test_a_cancelled_or_voided_order_has_no_revenue_in_any_delivery_order(client, cancellation_field):
    for indices in itertools.permutations(range(3)):
        visit, line_item = Visit(client, "1001"), make_line_item("1001", "10.00", 2)
        order = make_order(line_item, make_line_item("1001", "12.00"), attributes=visit.cart_attributes)
        refunded = add_refund(order, line_item, 1)
        states = (
            order,
            refunded,
            refunded | {cancellation_field: order["created_at"] if cancellation_field == "cancelled_at" else "voided"},
        )
        assert visit.deliver_and_get_totals(*(states[index] for index in indices)) == (0, 0)


def create_revisions(*states):
    """Give the successive states of an order increasing `updated_at` times."""
    start = datetime.fromisoformat(states[0]["created_at"])
    return [state | {"updated_at": (start + timedelta(seconds=n)).isoformat()} for n, state in enumerate(states)]


def build_expired_then_paid(order, line_item):
    return [order | {"financial_status": status} for status in ("pending", "expired", "paid")]


def build_paid_voided_paid(order, line_item):
    return [order | {"financial_status": status} for status in ("paid", "voided", "paid")]


def build_increased_then_refunded(order, line_item):
    increased_order = order | {"line_items": [line_item | {"quantity": 3}]}
    return [order, increased_order, add_refund(increased_order, line_item, 1)]


@pytest.mark.parametrize(
    ("create_states", "expected_revenue"),
    [(build_expired_then_paid, 10), (build_paid_voided_paid, 10), (build_increased_then_refunded, 20)],
)
def test_the_latest_state_counts_in_any_delivery_order_and_with_repeats(client, create_states, expected_revenue):
    for indices in itertools.permutations(range(3)):
        visit, line_item = Visit(client, "1001"), make_line_item("1001", "10.00")
        states = create_revisions(*create_states(make_order(line_item, attributes=visit.cart_attributes), line_item))
        deliveries = [states[index] for index in (*indices, indices[0])]
        assert visit.deliver_and_get_totals(*deliveries) == (1, expected_revenue), indices


@pytest.mark.parametrize(
    ("create_states", "expected_revenue"), [(build_expired_then_paid, 10), (build_increased_then_refunded, 20)]
)
@pytest.mark.parametrize("step", [1, -1])
def test_states_within_one_second_are_ordered_by_their_contents(client, create_states, expected_revenue, step):
    visit, line_item = Visit(client, "1001"), make_line_item("1001", "10.00")
    states = create_states(make_order(line_item, attributes=visit.cart_attributes), line_item)
    assert visit.deliver_and_get_totals(*states[::step]) == (1, expected_revenue)


def test_a_refund_from_the_backend_survives_a_new_revision(client):
    visit, line_item = Visit(client, "1001"), make_line_item("1001", "10.00")
    order, increased_order, _ = create_revisions(
        *build_increased_then_refunded(make_order(line_item, attributes=visit.cart_attributes), line_item)
    )
    post_webhook(client, order)
    refund = {"type": "refund", "item_id": "1001", "order_id": order["name"], "value": 4}
    client.post("/events", json={"events": [refund]}, headers=ADMIN_HEADERS).raise_for_status()
    assert visit.deliver_and_get_totals(increased_order) == (1, 26)


@pytest.mark.parametrize(
    "fee",
    [
        make_line_item(None, "3.00", name="Tip"),
        make_line_item(None, "3.00", name="Trinkgeld") | {"tip_payment_gateway": None},
        make_line_item("ROUTEINS10", "3.00", name="Shipping Protection by Route - $3.00"),
        make_line_item("NVDPROTECTION1", "3.00", name="Navidium Shipping Protection"),
        make_line_item("", "3.00", name="Handling fee"),
    ],
    ids=lambda fee: fee["name"],
)
def test_a_tip_or_a_fee_is_not_stored(client, fee):
    order = make_order(make_line_item("1001", "5.00"), fee)
    assert post_webhook(client, add_refund(order, fee, 1)).json()["accepted"] == 1


@pytest.mark.parametrize(
    ("sku", "name"), [("", "Felt tip"), ("", "Tip jar"), ("", "Delivery by Moonlight"), ("1001", "Manual")]
)
def test_a_product_that_resembles_a_fee_is_stored(client, sku, name):
    assert post_webhook(client, make_order(make_line_item(sku, "5.00", name=name))).json()["accepted"] == 1


def test_a_locked_log_gives_a_503_and_the_retry_counts_once(client, monkeypatch):
    assert storefront_routes.WEBHOOK_TIMEOUT_SECONDS < 5
    visit = Visit(client, "1001")
    order = make_order(
        make_line_item("1001", "5.00"),
        *(make_line_item("1003", "1.00") for _ in range(3)),
        attributes=visit.cart_attributes,
    )
    log_file = client.app.service.tracker.log.location.file
    with closing(sqlite3.connect(log_file)) as connection, monkeypatch.context() as patch:
        patch.setattr(storefront_routes, "WEBHOOK_TIMEOUT_SECONDS", 0.2)
        connection.execute("BEGIN IMMEDIATE")
        response = post_webhook(client, order)
    assert response.status_code == 503
    assert "within 0.2 seconds" in response.json()["detail"]
    assert visit.deliver_and_get_totals(order) == (1, 5)


def test_a_test_order_is_acknowledged_and_not_stored(client):
    visit = Visit(client, "1001")
    order = make_order(make_line_item("1001", "5.00"), attributes=visit.cart_attributes, test=True)
    assert post_webhook(client, order).json()["accepted"] == 0
    assert visit.deliver_and_get_totals() == (0, 0)


@pytest.mark.parametrize("visitor", ["", "short", "x" * 600, 7, None, ["a"]])
@pytest.mark.parametrize("email", ["", None, "known@example.com"])
def test_an_order_is_accepted_with_any_visitor_attribute_or_email(client, visitor, email):
    order = make_order(
        make_line_item("1001", "5.00"), make_line_item("1002", "5.00", 0), attributes={"__item2vec_visitor": visitor}
    )
    assert post_webhook(client, order | {"email": email}).json() == {"accepted": 1, "expired": 0}


def test_an_order_may_exceed_the_event_limit_of_a_request(client):
    order = make_order(*(make_line_item("1003", "1.00") for _ in range(501)), financial_status="refunded")
    assert post_webhook(client, order).json()["accepted"] == 1002


def test_a_purchase_is_added_to_the_history_of_the_customer_with_that_email(client):
    order = make_order(make_line_item("1100", "5.00"))
    post_webhook(client, order)
    parameters = {"user_id": order["email"].lower(), "purchased": "only"}
    wait_until(
        lambda: get_item_ids(client.get("/recommend", params=parameters, headers=ADMIN_HEADERS).json()) == ["1100"]
    )


def test_a_bad_signature_or_topic_is_rejected_with_a_remedy(client):
    order = make_order(make_line_item("1001", "5.00"))
    for response, expected_status, expected_text in (
        (post_webhook(client, order, secret="another"), 401, "ITEM2VEC_SHOPIFY_SECRET"),
        (client.post("/webhooks/shopify", json=order, headers=ADMIN_HEADERS), 401, "signature"),
        (client.post("/webhooks/shopify", headers={"X-Shopify-Hmac-Sha256": b"\xe9"}), 401, "signature"),
        (post_webhook(client, order, "draft_orders/create"), 422, "orders/updated"),
        (post_webhook(client, {"order_edit": {}}, "orders/edited"), 422, "orders/updated"),
    ):
        assert response.status_code == expected_status
        assert expected_text in response.json()["detail"]


@pytest.mark.parametrize("secret", [None, "", " "])
def test_the_webhook_is_disabled_without_a_secret(trained, secret):
    response = post_webhook(
        TestClient(create_app(trained, shopify_secret=secret)), make_order(make_line_item("1", "5.00")), secret=""
    )
    assert response.status_code == 401
    assert "disabled" in response.json()["detail"]


def test_an_order_in_the_export_and_the_log_counts_once_under_the_same_ids(tmp_path):
    def build_order(index):
        lines = (
            make_line_item(f"00{index % 5}", "4.00"),
            make_line_item("", "9.00", name=f"Tee - {'SML'[index % 3]} / Red"),
        )
        return make_order(
            *lines, created_at=(datetime.now(UTC) - timedelta(hours=60 - index)).isoformat(timespec="seconds")
        )

    exported_orders, store = [build_order(index) for index in range(60)], tmp_path / "store"
    pd.DataFrame([row for exported_order in exported_orders for row in iter_export_rows(exported_order)]).to_csv(
        tmp_path / "orders.csv", index=False
    )
    with TestClient(create_app(store, shopify_secret=WEBHOOK_SECRET, **SETTINGS)) as client:
        for order in (*exported_orders[-15:], build_order(0) | {"email": exported_orders[0]["email"]}):
            post_webhook(client, order).raise_for_status()

    train(tmp_path / "orders.csv", store, with_events=True, epochs=1, threads=1)
    input_summary = Store(store).load_version(Store(store).get_live_name()).manifest.to_json()["data"]
    assert (input_summary["orders"], input_summary["items"], input_summary["customers"]) == (61, 8, 60)
    assert (input_summary["event_log"]["purchases"], input_summary["event_log"]["also_in_export"]) == (2, 30)
