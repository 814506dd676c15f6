"""Rejection of unknown query parameters."""

import re

import pytest
from fastapi.testclient import TestClient

from item2vec import Store, create_app
from tests.support.processes import ADMIN_HEADERS
from tests.support.shops import republish_version


@pytest.fixture(scope="module")
def client(trained):
    return TestClient(create_app(trained, admin_key="admin-secret"), headers=ADMIN_HEADERS)


@pytest.mark.parametrize(
    ("request_line", "field", "expected_hint"),
    [
        ("GET /recommend?items=1001", "items", "Did you mean `item`?"),
        ("GET /recommend?item=1001&userId=7", "userId", "Did you mean `user_id`?"),
        ("GET /similar/1001?wehre=price<20", "wehre", "Did you mean `where`?"),
        ("GET /bought-together/1001?exclude[]=1002", "exclude[]", "Did you mean `exclude`?"),
        ("GET /popular?K=3", "K", "Did you mean `k`?"),
        ("GET /popular?zone=7", "zone", "It accepts k, offset, exclude, where"),
        ("GET /items?search=tea", "search", "It accepts q, k, offset."),
        ("GET /items/1001?fields=title", "fields", "It accepts no query parameters."),
        ("GET /model/changes?older=a&new=b", "older", "Did you mean `old`?"),
        ("POST /recommend?k=3", "k", "in the body"),
    ],
)
def test_an_unknown_query_parameter_is_rejected_with_a_hint(client, request_line, field, expected_hint):
    response = client.request(*request_line.split(), json={})
    assert (response.status_code, response.json()["field"]) == (422, field)
    assert expected_hint in response.json()["detail"]


def test_every_route_rejects_an_unknown_query_parameter(client):
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            response = client.request(method, re.sub(r"\{.*\}", "1001", path), params={"bogus": ""}, json={})
            assert (response.status_code, response.json()["field"]) == (422, "bogus"), path


@pytest.mark.parametrize("request_line", ["GET /similar/1001", "GET /items/1001", "GET /recommend", "POST /recommend"])
def test_cache_busters_and_tracking_tags_are_ignored(client, request_line):
    tagged_response = client.request(*request_line.split(), params={"_": 1, "_ga": 2, "utm_source": "mail"}, json={})
    assert (tagged_response.status_code, tagged_response.content) == (
        200,
        client.request(*request_line.split(), json={}).content,
    )


def test_rollback_with_hold_in_the_query_string_is_rejected_and_changes_nothing(store):
    live_version = republish_version(store)
    client = TestClient(create_app(store, admin_key="admin-secret"))
    assert client.post("/admin/rollback?hold=true", headers=ADMIN_HEADERS).status_code == 422
    assert Store(store).get_live_name() == live_version
