"""Unauthenticated requests never expose the attributes of a draft or blocked product. Sold-out ones stay public."""

import shutil

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from item2vec import Recommender, create_app, update_catalog
from item2vec.app.storefront import demo
from item2vec.index.catalogue.publication import find_unpublished_ids
from tests.support.catalogues import build_catalogue, get_column
from tests.support.processes import API_HEADERS, MONITOR_HEADERS
from tests.support.shops import get_item_ids

MARKER, MARKER_PRICE = "embargoed", 987.65
DRAFT, BLOCKED, BLOCKED_BY_CONDITION, SOLD_OUT, PUBLISHED = "1001", "1002", "1003", "1004", "1005"
HIDDEN_PRODUCT_IDS = [DRAFT, BLOCKED, BLOCKED_BY_CONDITION, "unsold-draft", "1001-L", "1002-L"]
HIDDEN_IDS = [*HIDDEN_PRODUCT_IDS, "1005-draft"]
UNKNOWN_ID = "no-such-id"


@pytest.fixture(scope="module")
def client(shop, trained, tmp_path_factory):
    store = shutil.copytree(trained, tmp_path_factory.mktemp("hidden") / "store")
    products = pd.read_csv(shop / "catalog.csv", dtype={"item_id": str}).set_index("item_id")
    products["available"], products["status"] = "true", "active"
    for item_id in HIDDEN_IDS:
        products.loc[item_id, ["title", "price"]] = f"{MARKER} teapot", MARKER_PRICE
        products.loc[item_id, ["url", "image"]] = f"/{MARKER}", f"/{MARKER}.png"
    products.loc[[DRAFT, "unsold-draft", "1005-draft"], "status"] = "draft"
    products.loc[["1001-L", "1002-L", "1005-draft"], "parent"] = DRAFT, BLOCKED, PUBLISHED
    products.loc["1005-L", "parent"] = PUBLISHED
    products.loc[PUBLISHED, ["url", "image"]] = "/published", "/published.png"
    products.loc[BLOCKED_BY_CONDITION, "min_age"] = 18
    products.loc[SOLD_OUT, "available"] = "false"
    update_catalog(products.reset_index(), store)
    recommender = Recommender(store)
    recommender.add_rule(action="block", items=[BLOCKED])
    recommender.add_rule(action="block", where=["min_age>=18"])
    recommender.add_rule(action="block", items=[SOLD_OUT], lists=["trending"])
    recommender.add_rule(action="pin", items=[DRAFT, BLOCKED])
    app = create_app(store, api_key="api-secret", monitor_key="monitor-secret", track=True, access_log=False)
    demo.install_storefront(app, None)
    with TestClient(app) as client:
        yield client


def request_lookups(client, item_id):
    return [
        client.get(f"/items/{item_id}"),
        client.get("/items", params={"q": item_id}),
        client.post("/console/items", json={"items": [item_id, PUBLISHED]}),
        client.get(f"/shop/products/{item_id}"),
        client.get(f"/shop/pictures/{item_id}.svg"),
        client.post(f"/shop/cart/add/{item_id}"),
        client.get("/shop/cart", headers={"cookie": f"{demo.CART_COOKIE}={item_id}"}),
    ]


def request_lists(client, item_id, **options):
    rank_request = {"items": [item_id], "candidates": [*HIDDEN_IDS, PUBLISHED, "1006"]}
    return [
        client.get(f"/similar/{item_id}", params=options),
        client.get(f"/bought-together/{item_id}", params=options),
        client.get("/recommend", params={"item": item_id} | options),
        client.post("/recommend", json={"items": [item_id]} | options),
        client.post("/rank", json=rank_request | options),
        client.post("/batch", json={"requests": [{"kind": "similar", "item_id": item_id} | options]}),
        client.post("/console/lists/similar", json={"item_id": item_id} | options),
    ]


@pytest.mark.parametrize("item_id", HIDDEN_IDS)
def test_lookup_of_a_hidden_id_is_indistinguishable_from_an_unknown_id(client, item_id):
    for actual, expected in zip(request_lookups(client, item_id), request_lookups(client, UNKNOWN_ID), strict=True):
        assert actual.status_code == expected.status_code, actual.url
        assert actual.text == expected.text.replace(UNKNOWN_ID, item_id)
        assert actual.headers["cache-control"] == expected.headers["cache-control"]


def test_no_route_shows_a_hidden_attribute_without_a_key(client):
    responses = [client.get(path) for path, operations in client.app.openapi()["paths"].items() if "get" in operations]
    responses += [client.get(path) for path in ("/openapi.json", "/console/map.json", "/shop", "/shop/categories/Tea")]
    responses += [client.get("/items", params={"q": text}) for text in (MARKER, "teapot", "100")]
    for options in ({}, {"k": 100, "explain": True}, {"where": ["price>900"]}, {"where": ["price>text"]}):
        responses += [client.get(path, params=options) for path in ("/popular", "/trending")]
        for item_id in [*HIDDEN_IDS, PUBLISHED]:
            responses += request_lists(client, item_id, **options)
    for response in responses:
        assert response.status_code < 500, response.url
        assert MARKER not in response.text.lower(), response.url
        assert str(MARKER_PRICE) not in response.text, response.url


def find_reasons(response):
    listing = response.json().get("results", [response.json()])[0]
    return [item["explain"] for item in listing["items"] if "explain" in item]


@pytest.mark.parametrize("item_id", [DRAFT, BLOCKED, "1001-L"])
def test_explain_gives_no_evidence_about_a_hidden_product(client, item_id):
    for response in request_lists(client, item_id, explain=True):
        assert all(not reason["item_id"] and "value" not in reason for reason in find_reasons(response)), response.url
    authenticated_response = client.get(f"/similar/{item_id}?explain=true", headers=API_HEADERS)
    assert any("value" in reason for reason in find_reasons(authenticated_response))
    assert any("value" in reason for reason in find_reasons(client.get(f"/similar/{SOLD_OUT}?explain=true")))


@pytest.mark.parametrize("comparison", ["same", "different"])
def test_a_blocked_products_page_keeps_its_filters_without_a_key(client, comparison):
    path = f"/similar/{BLOCKED}?{comparison}=category"
    assert get_item_ids(client.get(path).json()) == get_item_ids(client.get(path, headers=API_HEADERS).json())


@pytest.mark.parametrize("headers", [API_HEADERS, MONITOR_HEADERS], ids=["api", "monitor"])
def test_a_key_finds_hidden_products(client, headers):
    assert client.get(f"/items/{DRAFT}", headers=headers).json()["price"] == MARKER_PRICE
    assert (
        list(client.post("/console/items", json={"items": HIDDEN_IDS}, headers=headers).json()["items"]) == HIDDEN_IDS
    )


@pytest.mark.parametrize(
    ("attributes", "expected_status"),
    [({"status": "draft"}, 404), ({"archived": "yes"}, 404), ({"status": "sold out"}, 200), ({"stock": 0}, 200)],
)
def test_a_patched_status_hides_a_product_and_patched_stock_does_not(store, attributes, expected_status):
    Recommender(store).update_items([{"item_id": "1001", "attributes": attributes}])
    assert TestClient(create_app(store)).get("/items/1001").status_code == expected_status


def test_a_product_takes_its_price_from_a_published_variant():
    parsed = build_catalogue("sku,parent,title,price,status\ntee,,Tee,,active\nS,tee,,99,draft\nM,tee,,20,active\n")
    assert get_column(parsed, "price") == {"tee": 20}


def test_a_sold_out_product_keeps_its_attributes(client):
    item = client.get(f"/items/{SOLD_OUT}").json()
    assert item["title"]
    assert not item["available"]
    assert client.post("/console/items", json={"items": [SOLD_OUT]}).json()["items"] == {SOLD_OUT: item}


@pytest.mark.parametrize("item_id", [SOLD_OUT, BLOCKED])
def test_the_page_of_a_sold_out_or_blocked_product_gets_its_lists(client, item_id):
    for kind in ("similar", "bought-together"):
        assert len(get_item_ids(client.get(f"/{kind}/{item_id}").json())) == 10


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("sku,stock,status\nin,1,active\nout,0,active\nblank,0,\ndraft,1,draft\nold,0,archived\n", {"draft", "old"}),
        ("sku,status\nin,active\nout,Sold out\ndraft,draft\n", {"draft"}),
        ("sku,is_sold_out,hidden\nin,no,no\nout,yes,no\nhidden,no,yes\n", {"hidden"}),
        ("sku,visibility\nin,visible\nhidden,hidden\n", {"hidden"}),
        ("Handle,Title,SKU,Status\ncap,Cap,S,draft\ncap,,M,\ntee,Tee,T1,active\ntee,,T2,\n", {"cap"}),
        ("sku,parent,status\ntee,,draft\nS,tee,active\ncap,,active\nM,cap,draft\n", {"tee"}),
    ],
)
def test_unpublished_products_are_distinguished_from_sold_out_ones(text, expected_ids):
    parts = build_catalogue(text).parts
    unpublished = find_unpublished_ids(parts).product_ids
    assert {
        item_id for item_id in parts.products["item_id"].to_pylist() if unpublished.get_row(item_id) >= 0
    } == expected_ids
