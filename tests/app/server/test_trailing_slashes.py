"""A path with a trailing slash is served without a redirect, and no redirect contains a scheme or a host."""

import re
import shutil
from urllib.parse import urljoin, urlsplit

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from item2vec import Recommender, create_app
from item2vec.app.storefront import demo
from tests.support.processes import ADMIN_HEADERS, KEY_ENVIRONMENT, run_service
from tests.support.shopify import WEBHOOK_SECRET, make_line_item, make_order, post_webhook

ID_PARAMETERS = ("{item_id}", "{user_id}")


@pytest.fixture(scope="module")
def client(trained, tmp_path_factory):
    store = shutil.copytree(trained, tmp_path_factory.mktemp("slashes") / "store")
    Recommender(store).update_items([{"item_id": "1001/", "attributes": {"title": "Slash teapot", "price": 5}}])
    with run_service(store, env=KEY_ENVIRONMENT | {"ITEM2VEC_SHOPIFY_SECRET": WEBHOOK_SECRET}) as client:
        yield client


def test_every_route_gives_the_same_response_with_a_trailing_slash(client):
    paths = client.get("/openapi.json/").json()["paths"]
    for template, operations in paths.items():
        for method in operations:
            path = re.sub(r"{\w+}", "example", template)
            expected, actual = (client.request(method, url, follow_redirects=False) for url in (path, f"{path}/"))
            assert actual.status_code == expected.status_code, (method, template)
            if not template.endswith(ID_PARAMETERS):
                assert actual.content == expected.content, (method, template)


def test_a_webhook_delivery_with_a_trailing_slash_is_stored(client):
    request = post_webhook(client, make_order(make_line_item("1001", "5.00"))).request
    response = client.post("/webhooks/shopify/", content=request.content, headers=request.headers)
    assert (response.status_code, response.history) == (200, [])
    assert "accepted" in response.json()


def test_the_query_string_and_the_key_are_kept(client):
    assert len(client.get("/popular/?k=3").json()["items"]) == 3
    assert client.get("/items/?q=sage+teapot").json()["items"][0]["item_id"] == "1001"
    assert (
        client.get("/admin/items/", headers=ADMIN_HEADERS).json()
        == client.get("/admin/items", headers=ADMIN_HEADERS).json()
    )


def test_a_trailing_slash_stays_part_of_an_id(client):
    for path in ("/items/1001/", "/items/1001%2F"):
        assert client.get(path).json()["title"] == "Slash teapot"
    assert client.get("/items/1001").json()["title"] == "Sage teapot"
    assert client.get("/similar/1002/").status_code == 404


@pytest.mark.parametrize(("path", "expected_path"), [("/", "/console"), ("/console/", "/console"), ("/docs/", "/docs")])
def test_a_redirect_keeps_the_scheme_host_and_prefix_of_the_proxy(client, path, expected_path):
    location = client.get(path, follow_redirects=False).headers["location"]
    assert urljoin(f"https://shop.example/lists{path}", location) == f"https://shop.example/lists{expected_path}"


def test_a_path_without_a_route_is_not_redirected(client):
    for path in ("/similar", "/unknown/", "/popular//"):
        assert client.get(path, follow_redirects=False).status_code == 404


def test_a_mounted_app_serves_a_trailing_slash_without_a_redirect(trained):
    parent = FastAPI()
    parent.mount("/lists", create_app(trained))
    assert TestClient(parent).get("/lists/popular/", follow_redirects=False).status_code == 200


def test_the_demo_shop_builds_no_absolute_url(trained):
    app = create_app(trained)
    demo.install_storefront(app, None)
    client = TestClient(app, follow_redirects=False)
    for path in ("/shop", "/shop/", "/shop/cart/", "/shop/products/1001/"):
        response = client.get(path)
        assert response.status_code == 200
        assert "http://" not in response.text
    for response in (client.get("/shop/results/"), client.get("/shop/checkout"), client.post("/shop/cart/add/1001")):
        assert urlsplit(response.headers["location"])[:2] == ("", "")
