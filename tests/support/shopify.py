"""Orders in the formats of Shopify's webhooks and of its CSV export."""

import base64
import hashlib
import hmac
import itertools
import json
from datetime import UTC, datetime

WEBHOOK_SECRET = "the-signing-key"
_id_counter = itertools.count(5001)


def make_line_item(sku, price, quantity=1, discount=None, name="A product"):
    return {
        "id": 866550311766430000 + next(_id_counter),
        "sku": sku,
        "name": name,
        "price": price,
        "quantity": quantity,
        "total_discount": "0.00",
        "discount_allocations": [{"amount": discount, "discount_application_index": 0}] if discount else [],
    }


def make_order(*lines, attributes=None, **fields):
    number = next(_id_counter)
    return {
        "id": 820982911946150000 + number,
        "name": f"#{number}",
        "email": f"Shopper{number}@example.com",
        "test": False,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "cancelled_at": None,
        "financial_status": "paid",
        "note_attributes": [{"name": name, "value": value} for name, value in (attributes or {}).items()],
        "line_items": list(lines),
        "refunds": [],
    } | fields


def add_refund(order, line_item, quantity):
    lines = [{"id": next(_id_counter), "line_item_id": line_item["id"], "quantity": quantity}]
    return order | {"refunds": [*order["refunds"], {"created_at": order["created_at"], "refund_line_items": lines}]}


def post_webhook(client, order, topic="orders/create", secret=WEBHOOK_SECRET):
    body = json.dumps(order).encode()
    signature = base64.b64encode(hmac.new(secret.encode(), body, hashlib.sha256).digest())
    headers = {"content-type": "application/json", "X-Shopify-Topic": topic, "X-Shopify-Hmac-Sha256": signature}
    return client.post("/webhooks/shopify", content=body, headers=headers)


def iter_export_rows(order):
    """Yield an order's CSV rows. Only the first row has the order-level columns."""
    for number, line in enumerate(order["line_items"]):
        yield {
            "Name": order["name"],
            "Email": order["email"],
            "Financial Status": None if number else order["financial_status"],
            "Created at": datetime.fromisoformat(order["created_at"]).strftime("%Y-%m-%d %H:%M:%S %z"),
            "Lineitem quantity": line["quantity"],
            "Lineitem name": line["name"],
            "Lineitem price": line["price"],
            "Lineitem sku": line["sku"],
            "Id": None if number else str(order["id"]),
        }
