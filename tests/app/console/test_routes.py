"""The API routes that the console calls."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from item2vec import InputError, QualityError, Store, create_app, train
from item2vec.index.serving.inspection import map_projection
from tests.support.processes import ADMIN_HEADERS, KEY_ENVIRONMENT, MONITOR_HEADERS, run_service
from tests.support.shops import get_item_ids, make_clustered_orders, republish_version

SETTINGS = {name.removeprefix("ITEM2VEC_").lower(): key for name, key in KEY_ENVIRONMENT.items()} | {
    "access_log": False
}


@pytest.fixture(scope="module")
def client(console_store):
    with TestClient(create_app(console_store, **SETTINGS)) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "expected_public_ids", "expected_authenticated_ids"),
    [("gone", [], ["1003"]), ("jumbo", ["1006"], ["1006"]), ("draft", [], ["1006"]), ("1006-l", ["1006"], ["1006"])],
)
def test_search_finds_hidden_products_only_with_a_key(client, query, expected_public_ids, expected_authenticated_ids):
    assert get_item_ids(client.get("/items", params={"q": query}).json()) == expected_public_ids
    response = client.get("/items", params={"q": query}, headers=MONITOR_HEADERS)
    assert get_item_ids(response.json()) == expected_authenticated_ids
    assert "cost" not in response.text


def test_search_returns_a_total_and_paginates(client):
    pages = [client.get(f"/items?q=cafetiere&k=5&offset={offset}").json() for offset in (0, 5)]
    assert [page["total"] for page in pages] == [8, 8]
    assert get_item_ids(pages[0]) + get_item_ids(pages[1]) == get_item_ids(client.get("/items?q=CAFETIÈRE").json())


def test_probes_and_previews_are_not_counted_as_list_traffic(client):
    def get_traffic():
        return client.get("/model/status", headers=MONITOR_HEADERS).json()["traffic"]

    before = get_traffic()
    client.get("/health/ready")
    preview = client.post("/console/lists/similar", json={"item_id": "1001"})
    client.post(
        "/console/lists/recommend", json={"items": ["zzz"], "user_id": "7"}, headers=ADMIN_HEADERS
    ).raise_for_status()
    assert get_traffic() == before
    assert client.get("/similar/1001").json() == preview.json()
    assert (get_traffic()["lists"], get_traffic()["requests"]) == (before["lists"] + 1, before["requests"] + 1)


def test_a_preview_has_the_same_access_control_as_a_list(client):
    assert client.post("/console/lists/recommend", json={"user_id": "7"}).status_code == 401
    assert client.post("/console/lists/popular", json={"fields": ["cost"]}).status_code == 422
    assert (
        "shared_orders" not in client.post("/console/lists/recommend", json={"items": ["1001"], "explain": True}).text
    )


@pytest.mark.parametrize(
    ("query", "expected_counts"),
    [
        ("", {"Home": 2, "Gifts": 1, "Home > Garden": 1, "Home > Kitchen": 1}),
        ("kitch", {"Home > Kitchen": 1}),
        ("gfits", {"Gifts": 1}),
    ],
)
def test_suggested_value_counts_equal_the_matches_of_a_rule(client, query, expected_counts):
    suggestions = client.get("/admin/attributes/shelf", params={"q": query}, headers=ADMIN_HEADERS).json()["values"]
    assert {suggestion["value"]: suggestion["products"] for suggestion in suggestions} == expected_counts
    for value, product_count in expected_counts.items():
        draft = {"rule": {"action": "block", "where": [f"shelf={value}"]}}
        assert client.post("/admin/rules/preview", json=draft, headers=ADMIN_HEADERS).json()["matches"] == product_count


def test_hiding_every_variant_is_distinguished_from_being_sold_out(client):
    def get_visibility(item_id):
        visibility = client.get("/model/visibility", params={"item_id": item_id}, headers=MONITOR_HEADERS).json()
        return visibility["obstacles"], visibility["hidden_ids"]

    changes = [{"item_id": item_id, "available": False} for item_id in ("1006-L", "1006")]
    client.patch("/admin/items", json={"items": changes}, headers=ADMIN_HEADERS).raise_for_status()
    assert [get_visibility("1006-D"), get_visibility("1003"), get_visibility("1001")] == [
        (["hidden"], ["1006-L", "1006"]),
        (["sold_out"], []),
        ([], []),
    ]
    client.patch(
        "/admin/items", json={"items": [change | {"available": None} for change in changes]}, headers=ADMIN_HEADERS
    )


def test_every_example_in_the_docs_is_accepted(store):
    republish_version(store)
    with TestClient(create_app(store, **SETTINGS), headers=ADMIN_HEADERS) as client:
        operations = [
            (method, path, operation)
            for path, methods in client.get("/openapi.json").json()["paths"].items()
            for method, operation in methods.items()
            if not path.startswith("/webhooks/")  # only the holder of the secret can sign an example
        ]
        for method, path, operation in sorted(operations, key=lambda entry: entry[0] == "delete"):
            required_parameters = [parameter for parameter in operation.get("parameters", []) if parameter["required"]]
            values = {location: {} for location in ("path", "query")}
            for parameter in required_parameters:
                values[parameter["in"]][parameter["name"]] = parameter["example"]
            body = (
                operation["requestBody"]["content"]["application/json"]["example"]
                if "requestBody" in operation
                else None
            )
            response = client.request(method, path.format(**values["path"]), params=values["query"], json=body)
            assert response.is_success, (method, path, response.text)


def test_the_last_training_reason_is_stored_without_quoted_input(shop, store):
    with pytest.raises(QualityError) as rejection:
        train(pd.read_csv(shop / "orders.csv").tail(2000), store, threads=1, epochs=1)
    assert Store(store).read_last_training().reason == str(rejection.value)
    with pytest.raises(InputError, match=r"ann@example\.com"):
        train(make_clustered_orders(10), store, time_column="ann@example.com")
    failure = Store(store).read_last_training()
    assert failure.outcome == "failed"
    assert "--time-column" in failure.reason
    assert "ann@" not in failure.reason


def test_the_map_clusters_items_of_a_category(client):
    points = client.get("/console/map.json").json()
    coordinates, groups = np.array(points["x"]) + 1j * np.array(points["y"]), np.array(points["group"])
    nearest = np.abs(coordinates[:, None] - coordinates).argsort()[:, 1]
    assert (groups[nearest] == groups).mean() > 0.9


def test_the_map_omits_single_order_items_and_is_computed_if_not_stored(tmp_path):
    single_order = pd.DataFrame({"order_id": 9999, "sku": ["once", "g1-1", "g1-2"]})
    train(pd.concat([make_clustered_orders(), single_order]), tmp_path, threads=1, epochs=3)
    stored_map = TestClient(create_app(tmp_path)).get("/console/map.json").json()
    assert len(stored_map["ids"]) == 80
    assert "once" not in stored_map["ids"]
    store = Store(tmp_path)
    version = store.load_version(store.get_live_name())
    del version.parts.tables[map_projection.MAP_POINTS_PART]
    store.publish_version(dataclasses.replace(version, source_bundle=None))
    assert TestClient(create_app(tmp_path)).get("/console/map.json").json()["ids"] == stored_map["ids"]


@pytest.mark.parametrize("workers", [1, 2])
def test_serving_imports_neither_pandas_nor_scikit_learn(console_store, workers):
    with run_service(
        console_store, "--workers", workers, env=KEY_ENVIRONMENT | {"PYTHONPROFILEIMPORTTIME": "1"}
    ) as client:
        client.headers.update(ADMIN_HEADERS)
        for path in ("/console/map.json", "/items?q=é", "/similar/1001?where=price<9&explain=true", "/results"):
            client.get(path).raise_for_status()
        client.patch("/admin/items", json={"items": [{"item_id": "1300", "available": None}]}).raise_for_status()
        imported_modules = {line.rpartition("|")[2].strip() for line in client.process.log().splitlines()}
    assert "pyarrow.lib" in imported_modules
    assert imported_modules.isdisjoint({"pandas.core", "sklearn"})
