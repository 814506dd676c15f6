"""Renders the Liquid blocks of docs/storefront.md with the objects that a Shopify theme provides."""

import re

from liquid import DictLoader, Environment

from tests.support.processes import REPOSITORY_ROOT

ID_SNIPPET, PRODUCT_TEMPLATE, CART_TEMPLATE = re.findall(
    r"^```liquid\n(.*?)^```", (REPOSITORY_ROOT / "docs/storefront.md").read_text(), re.M | re.S
)
ENVIRONMENT = Environment(loader=DictLoader({"item2vec-id": ID_SNIPPET}), extra=True)  # `extra` adds the json filter
SHOP = {"currency": "USD"}


def build_product(title, sku_by_variant_title):
    variants = [{"title": name, "sku": sku} for name, sku in sku_by_variant_title.items()]
    return {"title": title, "variants": variants, "selected_or_first_available_variant": variants[0]}


def render_product_page(product, selected_variant=None):
    if selected_variant:
        product = product | {"selected_or_first_available_variant": selected_variant}
    return ENVIRONMENT.render(PRODUCT_TEMPLATE, product=product, shop=SHOP)


def render_cart_page(lines):
    """`lines` are (product, variant) pairs, oldest first. Shopify's `cart.items` has the newest first."""
    items = [{"product": product, "variant": variant} for product, variant in reversed(lines)]
    return ENVIRONMENT.render(CART_TEMPLATE, cart={"items": items}, shop=SHOP)
