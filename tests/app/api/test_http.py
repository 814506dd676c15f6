"""The HTTP API of a running service: responses, errors, authentication, caching, CORS and logging."""

import json
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient

from item2vec import Recommender, create_app, train
from tests.support.processes import (
    ADMIN_HEADERS,
    API_HEADERS,
    KEY_ENVIRONMENT,
    MONITOR_HEADERS,
    run_service,
    wait_until,
)
from tests.support.shops import get_item_ids, make_clustered_orders


@pytest.fixture(scope="module")
def client(trained, tmp_path_factory):
    store = shutil.copytree(trained, tmp_path_factory.mktemp("served") / "store")
    with run_service(store, "--cors-origin", "https://shop.example") as client:
        yield client


def test_http_responses_match_the_python_api(client, trained):
    recommender = Recommender(trained)
    assert client.get("/similar/1001?k=3&where=price<20").json() == recommender.similar("1001", 3, where="price<20")
    explained = client.get(
        "/bought-together/1001?explain=true", headers=API_HEADERS
    ).json()  # order counts require a key
    assert explained == recommender.bought_together("1001", explain=True)
    assert client.get("/popular?utm_source=x").json() == recommender.popular()
    expected = recommender.recommend(["1001", "x"], "7")
    for response in (
        client.get("/recommend?item=1001&item=x&user_id=7", headers=API_HEADERS),
        client.post("/recommend", json={"items": [1001, "x"], "user_id": "7"}, headers=API_HEADERS),
    ):
        assert response.json() == expected | {"list_id": response.json()["list_id"]}
    assert get_item_ids(client.get("/items?q=TEAPOT+sage").json()) == ["1001"]


@pytest.mark.parametrize(
    ("request_line", "body", "headers", "status", "field"),
    [
        ("GET /similar/nothing", None, {}, 404, "item_id"),
        ("GET /items/nothing", None, {}, 404, "item_id"),
        ("GET /nowhere", None, {}, 404, None),
        ("GET /similar/1001?k=101", None, {}, 422, "k"),
        ("GET /similar/" + "x" * 513, None, {}, 422, "item_id"),
        ("GET /popular?" + "where=price>1&" * 51, None, {}, 422, "where"),
        ("GET /popular?where=cost<5", None, {}, 422, "where"),
        ("GET /popular?fields=cost", None, MONITOR_HEADERS, 422, "fields"),
        ("GET /similar/1001?same=cost", None, {}, 422, "same"),
        ("POST /recommend", {"itmes": []}, {}, 422, "itmes"),
        ("POST /recommend", {"items": ["1001"] * 501}, {}, 422, "items"),
        ("POST /recommend", {"items": ["\ud800"]}, {}, 422, "items"),
        ("POST /batch", {"requests": [{}] * 101}, {}, 422, "requests"),
        ("POST /recommend", {"items": ["x" * 500] * 3000}, {}, 413, "body"),
        ("GET /recommend?user_id=7", None, {}, 401, "user_id"),
        ("POST /recommend", {"user_id": "7"}, MONITOR_HEADERS, 401, "user_id"),
        ("GET /popular", None, {"authorization": "Bearer wrong"}, 401, "Authorization"),
        ("GET /metrics", None, API_HEADERS, 401, "Authorization"),
        ("GET /model", None, {}, 401, "Authorization"),
        ("POST /admin/rollback", None, MONITOR_HEADERS, 401, "Authorization"),
        ("POST /admin/rollback", None, ADMIN_HEADERS, 409, None),
        ("POST /admin/rollback", {"version": "../.."}, ADMIN_HEADERS, 404, "version"),
        (
            "PATCH /admin/items",
            {"items": [{"item_id": "1001", "attributes": {"price": "x"}}]},
            ADMIN_HEADERS,
            422,
            "attributes",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_are_problem_documents_that_name_the_field(client, request_line, body, headers, status, field):
    headers = {"content-type": "application/json", **headers}
    response = client.request(*request_line.split(), content=body and json.dumps(body), headers=headers)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert (response.json()["status"], response.json()["field"]) == (status, field)


def test_the_body_size_limit_applies_to_chunked_bodies(client):
    assert client.post("/recommend", content=(b" " * 65_536 for _ in range(17))).status_code == 413


def test_private_columns_need_a_key(client):
    for path in ("/items/1001", "/items?q=sage", "/similar/1001", "/console/map.json"):
        assert "cost" not in client.get(path).text
    assert all(
        item["cost"] < 5
        for item in client.get("/popular?where=cost<5&fields=cost", headers=API_HEADERS).json()["items"]
    )


def test_a_route_whose_key_is_unset_returns_401(trained):
    client = TestClient(create_app(trained, admin_key=""))
    for path in ("/model", "/metrics", "/admin/rules", "/recommend?user_id=7"):
        assert {
            client.get(path, headers={"authorization": value}).status_code for value in ("", "Bearer", "Bearer None")
        } == {401}


def test_an_invalid_batch_entry_does_not_fail_the_others(client):
    entries = [
        {"kind": "similar", "item_id": "1001", "k": 2},
        {"kind": "similar", "item_id": "x"},
        {"kind": "similar"},
        5,
        {"kind": "recommend", "user_id": "7"},
        {"kind": "popular"},
    ]
    results = client.post("/batch", json={"requests": entries}).json()["results"]
    assert [result.get("status") for result in results] == [None, 404, 422, 422, 401, None]
    assert results[0] == client.get("/similar/1001?k=2").json()


def test_public_responses_are_cached_until_stock_changes_and_authenticated_ones_never(client):
    first_response = client.get("/similar/1001")
    conditional_headers = {"if-none-match": first_response.headers["etag"]}
    assert first_response.headers["cache-control"] == "public, max-age=5"
    assert client.get("/similar/1001", headers=conditional_headers).status_code == 304
    for path in ("/similar/1001", "/items/1001", "/model", "/admin/items"):
        assert (
            client.get(path, headers=ADMIN_HEADERS | conditional_headers).headers["cache-control"]
            == "private, no-store"
        )
    for available, status in ((False, 200), (None, 304)):
        changes = [{"item_id": get_item_ids(first_response.json())[0], "available": available}]
        client.patch("/admin/items", json={"items": changes}, headers=ADMIN_HEADERS).raise_for_status()
        assert client.get("/similar/1001", headers=conditional_headers).status_code == status
        expected_overrides = changes if available is False else []
        assert client.get("/admin/items", headers=ADMIN_HEADERS).json()["items"] == expected_overrides


@pytest.mark.parametrize("path", ["/similar/1001", "/items/1001", "/health/ready"])
def test_head_returns_the_headers_of_get_without_a_body(client, path):
    head, get = client.head(path), client.get(path)
    assert (head.status_code, head.content) == (200, b"")
    assert head.headers["content-length"] == get.headers["content-length"]


def test_cors_allows_only_the_configured_origins(client):
    allowed_origins = [
        client.get("/popular", headers={"origin": origin}).headers.get("access-control-allow-origin")
        for origin in ("https://shop.example", "https://other.example")
    ]
    assert allowed_origins == ["https://shop.example", None]
    # Without `Vary: Origin`, a CDN would serve this response, which has no CORS headers, to the shop's pages.
    assert "origin" in client.get("/popular").headers["vary"].lower()
    preflight = {
        "origin": "https://shop.example",
        "access-control-request-method": "POST",
        "access-control-request-headers": "content-type",
    }
    assert client.options("/recommend", headers=preflight).status_code == 200


def test_logs_are_json_with_a_request_id_and_no_secrets(client):
    client.get("/recommend?user_id=ann@example.com", headers=API_HEADERS | {"x-request-id": "trace-1"})
    line = wait_until(lambda: [line for line in client.process.log().splitlines() if "trace-1" in line])[0]
    assert {"request_id": "trace-1", "route": "/recommend", "status": 200}.items() <= json.loads(line).items()
    assert not any(secret in client.process.log() for secret in ("ann@", *KEY_ENVIRONMENT.values()))
    assert client.get("/popular", headers={"x-request-id": '"}'}).headers["x-request-id"] != '"}'


def test_ids_may_contain_slashes_spaces_and_non_ascii_characters(tmp_path):
    train(make_clustered_orders(prefix="gid://shop/茶 100%?"), tmp_path, epochs=10)
    with run_service(tmp_path) as client:
        for query in ("", "?explain=true"):
            response = client.get(f"/similar/{quote('gid://shop/茶 100%?1-1', safe='')}{query}")
            assert get_item_ids(response.json())[0].startswith("gid://shop/茶 100%?1-")


@pytest.mark.parametrize("auth_options", [[], ["-H", "Authorization: Bearer admin-secret"]], ids=["public", "admin"])
def test_generated_requests_cause_no_500_and_responses_match_the_schema(store, tmp_path, auth_options):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.item_id" = "1001"\n' if auth_options else "")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with run_service(store) as client:
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{client.base_url}/openapi.json",
            "--seed=1",
            "-n",
            "25",
            "-c",
            checks,
            *auth_options,
        ]
        process = subprocess.run(
            [*command, "--phases=coverage,fuzzing", "--suppress-health-check=all"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout
        assert "crash" not in client.process.log()
