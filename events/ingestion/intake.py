"""Validates the body of `POST /events`, and converts its events to rows."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, cast

import orjson
from pydantic import ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from item2vec.events.core.keys import IdHasher, toggle_refund_namespace
from item2vec.events.core.rows import DAY, NO_SHOPPER, SECOND, UNDATED, EventKind, EventRow
from item2vec.index.core.errors import InputError
from item2vec.index.core.parameters import MAX_ID_LENGTH, VisitorId, is_guest_id

MAX_EVENTS_PER_REQUEST, MAX_EVENT_VALUE = 1000, 1e12
_KIND_BY_TYPE = {name: int(EventKind[name.upper()]) for name in ("view", "cart", "click", "purchase", "refund")}
# `parse_events` rejects unknown fields itself: pydantic creates an error for each, using 140 MB for 1 MB of them.
_CONFIG = ConfigDict(extra="allow", allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)

_Id = Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH)]  # an empty string, as from a template, means none
_ItemId = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00\r\n]*$")]
_Value = Annotated[float, Field(ge=0, le=MAX_EVENT_VALUE)]


@with_config(_CONFIG)
class Event(TypedDict):
    """Requires `visitor_id`, `user_id` or both. For a refund, `order_id` is sufficient."""

    type: Annotated[Literal["view", "click", "cart", "purchase", "refund"], Field(description="The event type.")]
    item_id: Annotated[_ItemId, Field(description="As in the export; a variant or its parent.")]
    visitor_id: NotRequired[Annotated[VisitorId | None, Field(description="A random id created by the shop's page.")]]
    user_id: NotRequired[Annotated[_Id | None, Field(description="The customer, as in the export. Needs the key.")]]
    id: NotRequired[Annotated[_Id | None, Field(description="The same id counts once, so a retry is safe.")]]
    order_id: NotRequired[Annotated[_Id | None, Field(description="Of a purchase or refund, as in the export.")]]
    value: NotRequired[Annotated[_Value | None, Field(description="The line's total, or the refunded amount.")]]
    time: NotRequired[Annotated[datetime | None, Field(description="ISO 8601 or Unix time. Default: now.")]]
    list_id: NotRequired[Annotated[_Id | None, Field(description="Of the list in which an item was clicked.")]]


class OrderEvent(Event):
    """A purchase or refund of an order that is sent in full. `revision` increases with each change to the order."""

    revision: int


@with_config(_CONFIG)
class Events(TypedDict):
    events: Annotated[list[Event], Field(max_length=MAX_EVENTS_PER_REQUEST, fail_fast=True)]


_EVENTS_ADAPTER = TypeAdapter(Events)
_EVENT_FIELDS = frozenset(Event.__annotations__)


def build_request_schema() -> dict[str, Any]:
    """Return the JSON schema of the request body, with its references inlined."""
    schema = _EVENTS_ADAPTER.json_schema()
    schema["properties"]["events"]["items"] = schema.pop("$defs")["Event"] | {"additionalProperties": False}
    return schema | {"additionalProperties": False}


def parse_events(body: bytes) -> list[Event]:
    """Parse a request body. Raises `InputError` that names the first invalid field."""
    try:
        request = _EVENTS_ADAPTER.validate_json(body)
    except ValidationError as error:
        raise _make_input_error(error.errors(include_input=False)[0]) from None
    if len(request) > 1:
        raise InputError("body: `events` is the only allowed field.", "body")
    for index, event in enumerate(request["events"]):
        if not _EVENT_FIELDS.issuperset(event):
            field = f"events.{index}.{min(event.keys() - _EVENT_FIELDS)[:64]}"
            raise InputError(
                f"{field}: an event has no such field. The fields are {', '.join(sorted(_EVENT_FIELDS))}.", field
            )
    return request["events"]


def validate_order_events(events: list[OrderEvent]) -> list[Event]:
    """Validate the events of one order, with no limit on their number. Raises `InputError` as `parse_events` does."""
    validated: list[Event] = []
    for start in range(0, len(events), MAX_EVENTS_PER_REQUEST):
        batch = events[start : start + MAX_EVENTS_PER_REQUEST]
        public_fields = [{name: value for name, value in event.items() if name in _EVENT_FIELDS} for event in batch]
        parsed = parse_events(orjson.dumps({"events": public_fields}))
        validated += [
            OrderEvent(**event, revision=original["revision"]) for event, original in zip(parsed, batch, strict=True)
        ]
    return validated


def _make_input_error(details: Any) -> InputError:
    field = ".".join(map(str, details["loc"]))
    if not field:
        return InputError(f'body: {details["msg"]}. Send JSON: {{"events": [...]}}.', "body")
    if details["type"] == "string_pattern_mismatch":
        return InputError(f"{field}: an id cannot contain a line break or a NUL.", field)
    if details["type"] == "greater_than_equal":
        return InputError(
            f"{field}: the value cannot be negative. Send a `refund` with a positive value instead.", field
        )
    return InputError(f"{field}: {details['msg']}.", field)


def find_restricted_field(events: list[Event]) -> str | None:
    """Return the path of the first field that requires the API key, or None."""
    for index, event in enumerate(events):
        if event["type"] in ("purchase", "refund"):
            return f"events.{index}.type"
        if _get_customer_id(event):
            return f"events.{index}.user_id"
    return None


def _get_customer_id(event: Event) -> str | None:
    """Return the event's `user_id`, unless it is blank or a guest placeholder."""
    user_id = event.get("user_id")
    return None if user_id is None or is_guest_id(user_id) else user_id


def to_rows(
    events: list[Event], hasher: IdHasher, get_product_id: Callable[[str], str | None], unauthenticated: bool, now: int
) -> list[EventRow]:
    """Convert validated events to rows. Raises `InputError` for an event with no shopper, or with a future time.

    `get_product_id` returns an item's parent, or None for an unknown item. `now` is the arrival time in microseconds.
    """
    rows = []
    for index, event in enumerate(events):
        kind, item = _KIND_BY_TYPE[event["type"]], event["item_id"]
        visitor_id, user_id, event_id = event.get("visitor_id"), _get_customer_id(event), event.get("id")
        customer = hasher.hash_customer(user_id) if user_id else None
        shopper = hasher.hash_visitor(visitor_id) if visitor_id else customer
        if shopper is None:
            shopper = _get_anonymous_shopper(event, index, hasher, unauthenticated, now)
        time = _resolve_event_time(event, index, unauthenticated, now) if "time" in event else now
        product = order = value = placement = revision = None
        if event["type"] in ("purchase", "refund"):
            product, value = get_product_id(item) or item, event.get("value")
            order = _resolve_order_key(event, hasher, shopper, time)
            placement = None if event.get("time") else UNDATED
            revision = cast(OrderEvent, event).get("revision")
        elif event["type"] == "click" and (list_id := event.get("list_id")):
            placement = hasher.decode_placement(list_id)
            if placement:
                product = get_product_id(item) or item
        if event_id and unauthenticated:  # scope it to the shopper, or anyone could claim the id of a future purchase
            event_id = f"{shopper}\0{event_id}"
        event_key = hasher.hash_event(event_id) if event_id else None
        if event_key is not None and event["type"] == "refund":
            event_key = toggle_refund_namespace(event_key)
        rows.append(
            EventRow(
                kind,
                time,
                shopper,
                customer,
                item,
                product,
                order,
                value,
                placement,
                int(unauthenticated),
                event_key,
                revision,
            )
        )
    return rows


def _get_anonymous_shopper(event: Event, index: int, hasher: IdHasher, unauthenticated: bool, now: int) -> int:
    """Return the shopper of an event that identifies none: a guest of this order, or else of this request.

    Raises `InputError` unless the event is a guest's, or a refund with an `order_id`.
    """
    user_id, order_id = event.get("user_id"), event.get("order_id")
    if event["type"] == "refund" and order_id:
        return NO_SHOPPER
    is_guest = bool(user_id) or (user_id == "" and event["type"] == "purchase")
    if unauthenticated or not is_guest:
        raise InputError(f"events.{index}: visitor_id or user_id is required.", f"events.{index}.visitor_id")
    return hasher.hash_order(order_id or f"guest\0{now}")


def _resolve_event_time(event: Event, index: int, unauthenticated: bool, now: int) -> int:
    sent_time = event["time"]
    if sent_time is None:
        return now
    time = round((sent_time if sent_time.tzinfo else sent_time.replace(tzinfo=UTC)).timestamp() * SECOND)
    if unauthenticated:  # a browser's clock may be ahead
        return min(time, now)
    if time > now + DAY:
        field = f"events.{index}.time"
        raise InputError(f"{field}: the time is over a day ahead. Check the sender's clock, or omit it.", field)
    if event["type"] in ("purchase", "refund") and not sent_time.microsecond:
        return time + SECOND - 1  # order times have whole seconds; a click within that second came first
    return time


def _resolve_order_key(event: Event, hasher: IdHasher, shopper: int | None, time: int) -> int | None:
    """Return the order key. Without `order_id`, a shopper's purchases with the same time form one order.

    A refund without `order_id` gets None; its order is inferred later.
    """
    if order_id := event.get("order_id"):
        return hasher.hash_order(order_id)
    return hasher.hash_order(f"{shopper}\0{time}") if event["type"] == "purchase" else None
