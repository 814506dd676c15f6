"""The synthetic shop's storefront. It accepts unauthenticated orders, so only `item2vec demo` serves it."""

import secrets
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

import pyarrow as pa
from fastapi import APIRouter, Cookie, Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader

from item2vec.app.api.admin import get_recommender
from item2vec.app.storefront import pictures
from item2vec.app.storefront.storefront_routes import add_trusted_events
from item2vec.events.ingestion import shopify
from item2vec.index.core.errors import UnknownItemError
from item2vec.index.serving.inspection.lookup import ProductLookup

STOREFRONT_DIRECTORY, MAX_CART_ITEMS = Path(__file__).parent, 50
CART_COOKIE, VISITOR_COOKIE = "demo_cart", "demo_visitor"
CONTENT_SECURITY_POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_TEMPLATES = Environment(loader=FileSystemLoader(STOREFRONT_DIRECTORY), autoescape=True)
router = APIRouter(prefix="/shop", include_in_schema=False)
Product = dict[str, Any]


def add_storefront_urls(catalogue: pa.Table) -> pa.Table:
    """Return `catalogue` with `url` and `image` columns that point to this storefront."""
    item_ids = catalogue["item_id"].to_pylist()
    catalogue = catalogue.append_column("url", pa.array([f"/shop/products/{item_id}" for item_id in item_ids]))
    return catalogue.append_column("image", pa.array([f"/shop/pictures/{item_id}.svg" for item_id in item_ids]))


def install_storefront(app: FastAPI, results_key: str | None) -> None:
    """Mount the storefront at `/shop`. `results_key` is disclosed to anyone who opens `/shop/results`."""
    app.state.results_key = results_key
    app.include_router(router)
    app.mount("/shop/static", StaticFiles(directory=STOREFRONT_DIRECTORY / "static"))


def _get_product(request: Request, item_id: str) -> Product:
    """Return a product's attributes. Raises `UnknownItemError` if it is unknown, or hidden from public callers."""
    snapshot = get_recommender(request).snapshot
    ProductLookup(snapshot).get_row(item_id)
    return ProductLookup(snapshot, include_private=True).get_item(item_id)


def _read_cart(request: Request) -> list[Product]:
    """Return one product per unit in the cart cookie, oldest first. An unknown id empties the cart."""
    try:
        item_ids = request.cookies.get(CART_COOKIE, "").split(".")[-MAX_CART_ITEMS:]
        return [_get_product(request, item_id) for item_id in item_ids if item_id]
    except UnknownItemError:
        return []


CartProducts = Annotated[list[Product], Depends(_read_cart)]


def _group_cart_lines(cart: list[Product]) -> list[Product]:
    quantities = Counter(product["item_id"] for product in cart)
    products = {product["item_id"]: product for product in cart}
    return [products[item_id] | {"quantity": quantity} for item_id, quantity in quantities.items()]


def _render_page(template_name: str, cart: list[Product], **context: Any) -> Response:
    total = sum(product["price"] for product in cart)
    html = _TEMPLATES.get_template(f"{template_name}.html").render(
        categories=pictures.CATEGORIES, lines=_group_cart_lines(cart), unit_count=len(cart), total=total, **context
    )
    return HTMLResponse(html, headers={"content-security-policy": CONTENT_SECURITY_POLICY})


def _make_redirect(path: str, cart: list[Product]) -> Response:
    response = RedirectResponse(path, 303)
    response.set_cookie(CART_COOKIE, ".".join(product["item_id"] for product in cart), path="/shop")
    return response


@router.get("")
def get_home_page(cart: CartProducts) -> Response:
    return _render_page("home", cart)


@router.get("/categories/{category}")
def get_category_page(cart: CartProducts, category: str) -> Response:
    return _render_page("category", cart, category=category)


@router.get("/products/{item_id}")
def get_product_page(request: Request, cart: CartProducts, item_id: str) -> Response:
    return _render_page("product", cart, product=_get_product(request, item_id))


@router.get("/pictures/{item_id}.svg")
def get_product_image(request: Request, item_id: str) -> Response:
    svg = pictures.render_product_svg(_get_product(request, item_id).get("title", ""))
    return Response(svg, media_type="image/svg+xml", headers={"cache-control": "public, max-age=3600"})


@router.get("/cart")
def get_cart_page(cart: CartProducts) -> Response:
    return _render_page("cart", cart)


@router.post("/cart/add/{item_id}")
def add_to_cart(request: Request, cart: CartProducts, item_id: str) -> Response:
    return _make_redirect("/shop/cart", [*cart, _get_product(request, item_id)])


@router.post("/cart/remove/{item_id}")
def remove_from_cart(cart: CartProducts, item_id: str) -> Response:
    return _make_redirect("/shop/cart", [product for product in cart if product["item_id"] != item_id])


@router.get("/checkout")
def get_checkout_page(cart: CartProducts) -> Response:
    return _render_page("checkout", cart) if cart else _make_redirect("/shop/cart", cart)


def _build_order(cart: list[Product], visitor_id: str | None) -> shopify.ShopifyOrder:
    """Build the order that Shopify's webhook would deliver for `cart`."""
    order_id = secrets.randbelow(10**12)
    lines = [
        shopify.LineItem(
            id=index, sku=line["item_id"], name=line["title"], quantity=line["quantity"], price=line["price"]
        )
        for index, line in enumerate(_group_cart_lines(cart))
    ]
    visitor_attribute = shopify.NoteAttribute(name=shopify.VISITOR_ATTRIBUTE, value=visitor_id)
    return shopify.ShopifyOrder(
        id=order_id,
        name=f"#{order_id}",
        created_at=datetime.now(UTC),
        line_items=lines,
        note_attributes=[visitor_attribute],
    )


@router.post("/checkout")
async def submit_order(
    request: Request, cart: CartProducts, visitor_id: Annotated[str | None, Cookie(alias=VISITOR_COOKIE)] = None
) -> Response:
    if not cart:
        return _make_redirect("/shop/cart", cart)
    await add_trusted_events(
        request.app.service, shopify.to_events(_build_order(cart, visitor_id), secrets.token_hex())
    )
    return _make_redirect("/shop/thanks", [])


@router.get("/thanks")
def get_confirmation_page(request: Request, cart: CartProducts) -> Response:
    return _render_page("thanks", cart, has_visitor_id=bool(request.cookies.get(VISITOR_COOKIE)))


@router.get("/results")
def redirect_to_results(request: Request) -> Response:
    key = request.app.state.results_key
    return RedirectResponse(f"/console#{urlencode({'key': key, 'page': 'results'})}" if key else "/console#/results")
