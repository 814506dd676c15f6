"""The documented Liquid snippets produce the same item ids as Shopify's order export, product export and webhook."""

import json
import random
from html.parser import HTMLParser
from urllib.parse import quote

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from item2vec import create_app, train
from item2vec.events.ingestion.shopify import LineItem
from tests.app.storefront.theme import build_product, render_cart_page, render_product_page
from tests.support.shopify import iter_export_rows, make_line_item, make_order

MARKUP_TITLE = "12\" pan, <b>Chef's</b> & co \\ &amp;"
# Product title, variant title, SKU, and the name on an order line.
VARIANTS = [
    ("Tee", "S", None, "Tee - S"),
    ("Tee", "M", "", "Tee - M"),
    ("Tee", "L", "TEE-L", "Tee - L"),
    ("Hoodie", "S / Red / Wool", None, "Hoodie - S / Red / Wool"),
    ("Hoodie", "M / Blue / Wool", None, "Hoodie - M / Blue / Wool"),
    ("Mug", "Default Title", None, "Mug"),
    ("Bowl", "Default", None, "Bowl"),
    ("Cap", "Default Title", " 007 ", "Cap"),
    ("Scarf", "One size", " ", "Scarf - One size"),
    (MARKUP_TITLE, 'Wide, 3"', None, f'{MARKUP_TITLE} - Wide, 3"'),
    ("[Sale] Crème 100% #1?", "Default Title", None, "[Sale] Crème 100% #1?"),
]
CART_LINES = [
    (product, product["variants"][0])
    for product in (build_product(title, {variant_title: sku}) for title, variant_title, sku, _ in VARIANTS)
]
ORDER_LINES = [make_line_item(sku, "10.00", name=name) for _, _, sku, name in VARIANTS]
WEBHOOK_IDS = [LineItem(**order_line).item_id for order_line in ORDER_LINES]


def parse_attributes(html):
    """Return the attributes of the only element in `html`."""
    elements, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append(dict(attributes))
    parser.feed(html)
    [attributes] = elements
    return attributes


def build_product_export():
    rows, handles = [], {}
    for title, variant_title, sku, _ in VARIANTS:
        row = {"Title": None if title in handles else title, "Variant SKU": sku, "Variant Price": "10.00"}
        options = {f"Option{number} Value": value for number, value in enumerate(variant_title.split(" / "), 1)}
        rows.append({"Handle": handles.setdefault(title, f"handle-{len(handles)}")} | row | options)
    return pd.DataFrame(rows)


@pytest.fixture(scope="module", params=[False, True], ids=["without_catalogue", "with_catalogue"])
def client(request, tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("liquid"), random.Random(0)
    rows = [row for _ in range(200) for row in iter_export_rows(make_order(*generator.sample(ORDER_LINES, 3)))]
    pd.DataFrame(rows).to_csv(directory / "orders.csv", index=False)
    build_product_export().to_csv(directory / "products.csv", index=False)
    catalogue = directory / "products.csv" if request.param else None
    train(directory / "orders.csv", directory / "store", catalog=catalogue, threads=1)
    with TestClient(create_app(directory / "store", access_log=False)) as client:
        yield client


def test_the_product_page_of_every_variant_gets_a_list(client):
    for (product, variant), expected_id in zip(CART_LINES, WEBHOOK_IDS, strict=True):
        item_id = parse_attributes(render_product_page(product, variant))["item"]
        assert item_id == expected_id
        assert client.get(f"/similar/{quote(item_id, safe='')}").json()["items"]
        assert client.get(f"/items/{quote(item_id, safe='')}").json()["available"]


def test_the_cart_page_sends_known_ids_oldest_first(client):
    item_ids = json.loads(parse_attributes(render_cart_page(CART_LINES))["items"])
    assert item_ids == WEBHOOK_IDS
    assert not client.get("/recommend", params={"item": item_ids}).json().get("unknown")
    assert client.get("/recommend", params={"item": item_ids[:2]}).json()["items"]


def test_an_empty_cart_is_an_empty_array():
    assert parse_attributes(render_cart_page([]))["items"] == "[]"
