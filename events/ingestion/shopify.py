"""Converts Shopify's order webhooks to events, with the same ids as its order export.

Each delivery contains the full order, and the log keeps the highest revision, so deliveries may be repeated or arrive
in any order. The fields are those of https://shopify.dev/docs/api/admin-rest/latest/resources/order.
"""

import base64
import hmac
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from item2vec.events.core.rows import SECOND
from item2vec.events.ingestion.intake import Event, OrderEvent
from item2vec.index.catalogue.text.fees import is_fee_title
from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import MAX_ID_LENGTH, VisitorId

VISITOR_ATTRIBUTE = "__item2vec_visitor"  # two underscores make a cart attribute private, so pages stay cacheable
REVERSED_STATUSES = ("refunded", "voided", "expired")  # an export's rows with these financial statuses are left out too
# Breaks ties between states with the same `updated_at`. Every other financial status ranks as paid.
_STATUS_RANKS = {"pending": 0, "authorized": 0, "expired": 1, "voided": 3, "refunded": 3}
_PAID_RANK, _CANCELLED_RANK = 2, 4
SUBSCRIPTION_HINT = "Subscribe to orders/create and orders/updated, as JSON."
_VISITOR_ID_ADAPTER = TypeAdapter(VisitorId)


class DiscountAllocation(BaseModel):
    amount: Decimal


class LineItem(BaseModel):
    """An order line. Amounts are in the shop's currency, regardless of the payment currency."""

    id: int
    sku: str | None = None
    name: str = Field(min_length=1)
    quantity: int
    price: Decimal
    # Unlike `total_discount`, these include the line's share of order-level discounts.
    discount_allocations: list[DiscountAllocation] = []
    tip_payment_gateway: str | None = None

    @property
    def is_fee(self) -> bool:
        """Whether this is a fee or a tip. A tip's name is localized, but only a tip has `tip_payment_gateway`."""
        return is_fee_title(self.name) or (not self.sku and "tip_payment_gateway" in self.model_fields_set)

    @property
    def item_id(self) -> str:
        return ((self.sku or "").strip() or " ".join(map(str.strip, self.name.splitlines())))[:MAX_ID_LENGTH]

    @property
    def total(self) -> float:
        discounts = sum(discount.amount for discount in self.discount_allocations)
        return max(0.0, float(self.price * self.quantity - discounts))


class RefundLineItem(BaseModel):
    id: int
    line_item_id: int
    quantity: int


class ShopifyRefund(BaseModel):
    created_at: datetime
    refund_line_items: list[RefundLineItem] = []


class NoteAttribute(BaseModel):
    name: Any
    value: Any = None


class ShopifyOrder(BaseModel):
    id: int
    name: str
    email: str | None = None
    test: bool = False
    created_at: datetime
    updated_at: datetime | None = None
    cancelled_at: datetime | None = None
    financial_status: str | None = None
    note_attributes: list[NoteAttribute] = []
    line_items: list[LineItem]
    refunds: list[ShopifyRefund] = []

    @property
    def revision(self) -> int:
        """`updated_at` in microseconds. It has whole seconds, so the fraction encodes counts that only increase."""
        unit_count = sum(line.quantity for line in self.line_items)
        unit_count += sum(line.quantity for refund in self.refunds for line in refund.refund_line_items)
        rank = _CANCELLED_RANK if self.cancelled_at else _STATUS_RANKS.get(self.financial_status or "", _PAID_RANK)
        fraction = min(unit_count * (_CANCELLED_RANK + 1) + rank, SECOND - 1)
        return int((self.updated_at or self.created_at).timestamp()) * SECOND + fraction

    @property
    def visitor_id(self) -> str | None:
        """The visitor id in the cart attributes, or None. Shoppers can edit it, so an invalid one is no error."""
        value = next(
            (attribute.value for attribute in self.note_attributes if attribute.name == VISITOR_ATTRIBUTE), None
        )
        try:
            return _VISITOR_ID_ADAPTER.validate_python(value)
        except ValidationError:
            return None


def compute_signature(body: bytes, secret: str) -> bytes:
    """Compute the expected value of the X-Shopify-Hmac-SHA256 header."""
    return base64.b64encode(hmac.digest(secret.encode(), body, "sha256"))


def parse_order(topic: str, body: bytes) -> ShopifyOrder:
    """Parse a webhook body. Raises `InputError` unless it is an order.

    Draft orders and checkouts have the same fields, so `topic` is checked too.
    """
    if not topic.startswith("orders/"):
        raise InputError(f"X-Shopify-Topic: only order topics are accepted. {SUBSCRIPTION_HINT}", "X-Shopify-Topic")
    try:
        return ShopifyOrder.model_validate_json(body)
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
        field = ".".join(map(str, details["loc"])) or "body"
        raise InputError(f"{field}: {details['msg']}. {SUBSCRIPTION_HINT}", field) from None


def to_events(
    order: ShopifyOrder, secret: str, is_trained_product: Callable[[str], bool] = lambda item_id: False
) -> list[OrderEvent]:
    """Return the order's purchases, refunds and cancellations so far. A test order has no events.

    A line that looks like a fee is omitted unless `is_trained_product` accepts its id, as after --include-item.
    """
    if order.test:
        return []
    email, visitor_id = (order.email or "").strip() or None, order.visitor_id
    if not (email or visitor_id):  # as at a point of sale: count the sale under an unguessable visitor id
        visitor_id = compute_signature(b"guest %d" % order.id, secret).decode()
    order_fields: Any = {"order_id": order.name, "user_id": email, "visitor_id": visitor_id, "revision": order.revision}
    lines = [
        line for line in order.line_items if line.quantity > 0 and (not line.is_fee or is_trained_product(line.item_id))
    ]
    events = (*_iter_purchases(order, lines), *_iter_refunds(order, lines), *_iter_cancellations(order, lines))
    return [order_fields | event for event in events]


def _make_event(
    event_type: Literal["purchase", "refund"], path: str, line: LineItem, time: datetime, value: float | None
) -> Event:
    return {"type": event_type, "id": f"shopify/{path}", "item_id": line.item_id, "time": time, "value": value}


def _iter_purchases(order: ShopifyOrder, lines: list[LineItem]) -> Iterator[Event]:
    for line in lines:
        yield _make_event("purchase", f"{order.id}/{line.id}", line, order.created_at, line.total)


def _iter_refunds(order: ShopifyOrder, lines: list[LineItem]) -> Iterator[Event]:
    """Yield each refund with its units' share of the line's total, so that refunding all units leaves zero."""
    lines_by_id, refunded_units = {line.id: line for line in lines}, Counter[int]()
    for refund in order.refunds:
        for refund_line in refund.refund_line_items:
            if line := lines_by_id.get(refund_line.line_item_id):
                refunded_units[line.id] += refund_line.quantity
                value = line.total * refund_line.quantity / line.quantity
                if not value and refunded_units[line.id] < line.quantity:
                    continue  # a refund of 0 would remove the whole of a free line
                yield _make_event("refund", f"{order.id}/refund/{refund_line.id}", line, refund.created_at, value)


def _iter_cancellations(order: ShopifyOrder, lines: list[LineItem]) -> Iterator[Event]:
    if order.cancelled_at or order.financial_status in REVERSED_STATUSES:
        time = order.cancelled_at or order.updated_at or order.created_at
        for line in lines:
            yield _make_event("refund", f"{order.id}/cancel/{line.id}", line, time, None)
