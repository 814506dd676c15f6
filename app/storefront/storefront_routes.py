"""Routes for storefront integration: the web component's script, and the Shopify order webhook."""

import asyncio
import hmac
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from item2vec.app.api.events import Accepted
from item2vec.app.core.auth import AuthenticationError
from item2vec.app.core.service import RecommendationService
from item2vec.events.core.errors import EventLogError
from item2vec.events.ingestion import intake, shopify

router = APIRouter(tags=["storefront"])
WIDGET_SCRIPT = (Path(__file__).parent / "static/widget.js").read_bytes()
WIDGET_HEADERS = {
    "cache-control": "public, max-age=3600",
    "access-control-allow-origin": "*",  # lets it load as a module from any origin, and report CORS errors itself
    "x-content-type-options": "nosniff",
}
SIGNATURE_HEADER = "X-Shopify-Hmac-SHA256"
# Shopify counts a delivery as failed after 5 seconds, which include the connection and the transfer.
WEBHOOK_TIMEOUT_SECONDS = 3.5


class JavaScriptResponse(Response):
    media_type = "text/javascript"


@router.get("/widget.js", response_class=JavaScriptResponse, name="widget")
async def get_widget_script() -> Response:
    """Get the script of the `item2vec-list` web component."""
    return JavaScriptResponse(WIDGET_SCRIPT, headers=WIDGET_HEADERS)


async def add_trusted_events(service: RecommendationService, events: list[intake.OrderEvent]) -> Accepted:
    """Store all of an order's events in one commit. Raises `EventLogError` after `WEBHOOK_TIMEOUT_SECONDS`."""
    try:
        async with asyncio.timeout(WEBHOOK_TIMEOUT_SECONDS):
            commit, stored_count = service.tracker.add_events(
                intake.validate_order_events(events), False, service.get_product_id
            )
            if stored_count:
                await commit.wait_until_durable()
    except TimeoutError:
        raise EventLogError(
            f"The event log did not commit the order within {WEBHOOK_TIMEOUT_SECONDS} seconds. Deliver it again."
        ) from None
    service.request_metrics.counts["events",] += stored_count
    return Accepted(accepted=stored_count, expired=len(events) - stored_count)


def _is_trained_product(service: RecommendationService, item_id: str) -> bool:
    """Return whether training counted `item_id` as a product. A catalogue entry does not suffice: it may be a fee."""
    if service.recommender is None:
        return False
    product_table = service.recommender.snapshot.model.product_table
    return 0 <= product_table.id_index.get_row(item_id) < product_table.sold_count


def _require_shopify_secret(service: RecommendationService) -> str:
    configured_secret = service.settings.shopify_secret
    if secret := configured_secret.get_secret_value().strip() if configured_secret else "":
        return secret
    raise AuthenticationError("This route is disabled until ITEM2VEC_SHOPIFY_SECRET is set.", SIGNATURE_HEADER)


@router.post("/webhooks/shopify", name="shopify_order")
async def receive_shopify_order(
    request: Request,
    signature: Annotated[str, Header(alias=SIGNATURE_HEADER)] = "",
    topic: Annotated[str, Header(alias="X-Shopify-Topic")] = "",
) -> Accepted:
    """Record an order's purchases and refunds from a Shopify webhook, signed with ITEM2VEC_SHOPIFY_SECRET."""
    service, body = request.app.service, await request.body()
    secret = _require_shopify_secret(service)
    if not hmac.compare_digest(signature.encode(), shopify.compute_signature(body, secret)):
        raise AuthenticationError(
            "The signature is invalid. ITEM2VEC_SHOPIFY_SECRET must be the key that Shopify signs with.",
            SIGNATURE_HEADER,
        )
    events = shopify.to_events(shopify.parse_order(topic, body), secret, partial(_is_trained_product, service))
    return await add_trusted_events(service, events)
