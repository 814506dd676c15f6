"""Events over HTTP: responses are tested in process; multiple workers, crashes and outages with real processes."""

import json
import os
import resource
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pandas as pd
import psutil
import pytest
from fastapi.testclient import TestClient

from item2vec import EventLog, InputError, Recommender, Store, create_app, update_catalog
from item2vec.events.analytics import training_events
from tests.events.workers import make_event, make_visitor_id
from tests.support.processes import (
    ADMIN_HEADERS,
    API_HEADERS,
    KEY_ENVIRONMENT,
    MONITOR_HEADERS,
    find_free_port,
    run_cli,
    run_service,
    wait_for_all_workers,
    wait_until,
)
from tests.support.shops import get_item_ids, republish_version

SETTINGS = {name.removeprefix("ITEM2VEC_").lower(): key for name, key in KEY_ENVIRONMENT.items()} | {
    "access_log": False
}
LIST_PATHS = ["/similar/1001", "/bought-together/1001", "/recommend", "/popular", "/trending"]


@contextmanager
def open_service(store, **settings):
    with TestClient(create_app(store, **SETTINGS, **settings)) as client:
        yield client


@pytest.fixture
def client(store):
    with open_service(store, track=True) as client:
        yield client


def post_events(client, *events, headers=API_HEADERS):
    response = client.post("/events", json={"events": events}, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


def get_json(client, path, headers=API_HEADERS, **parameters):
    response = client.get(path, params=parameters, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


def get_purchased_ids(client, user):
    return set(get_item_ids(get_json(client, "/popular", user_id=user, purchased="only", k=100)))


def start_experiment(client, arms, **design_fields):
    response = client.post(
        "/admin/experiments", json={"name": "trial", "arms": arms, **design_fields}, headers=ADMIN_HEADERS
    )
    assert response.status_code == 201, response.text
    wait_until(lambda: "arm" in get_json(client, "/popular", visitor_id=make_visitor_id("early"), placement="home"))


def test_a_session_is_used_like_a_cart_and_is_never_cached(client, store):
    post_events(
        client,
        make_event("view", "1001", "v"),
        make_event("click", "no such item", "v"),
        make_event("cart", 1002, "v"),
        headers={},
    )
    expected = get_item_ids(get_json(client, "/recommend", item=["1001", "1002"]))
    wait_until(lambda: get_item_ids(get_json(client, "/recommend", {}, visitor_id=make_visitor_id("v"))) == expected)
    assert "unknown" not in get_json(client, "/recommend", {}, visitor_id=make_visitor_id("v"))
    assert get_item_ids(EventLog(store).recommender().recommend(visitor_id=make_visitor_id("v"))) == expected
    with pytest.raises(InputError, match="EventLog"):
        Recommender(store).recommend(visitor_id=make_visitor_id("v"))
    for path in LIST_PATHS:
        for extra_parameters in ({}, {"exclude": [str(n) for n in range(300)]}):
            personal_response = client.get(path, params={"visitor_id": make_visitor_id("v"), **extra_parameters})
            assert (
                "no-store" in personal_response.headers["cache-control"],
                "list_id" in personal_response.json(),
            ) == (True, True)
            public_response = client.get(path, params={"placement": "home", **extra_parameters})
            assert ("public" in public_response.headers["cache-control"], "list_id" in public_response.json()) == (
                True,
                False,
            )


def test_purchases_enter_a_new_customers_history_and_are_hidden_from_their_visitor_id(client):
    initial_response = get_json(client, "/recommend", {}, visitor_id=make_visitor_id("v"))
    assert get_json(client, "/recommend", user_id="new")["unknown_user"]
    post_events(client, *(make_event("purchase", item, "v", "new", order_id=1) for item in ("1001", "1002")))
    wait_until(lambda: get_purchased_ids(client, "new") == {"1001", "1002"})
    response = get_json(client, "/recommend", user_id="new", purchased="exclude")
    assert "unknown_user" not in response
    assert get_item_ids(response) != get_item_ids(initial_response)
    assert {"1001", "1002"}.isdisjoint(get_item_ids(response))
    assert get_json(client, "/recommend", {}, visitor_id=make_visitor_id("v"))["items"] == initial_response["items"]


def test_purchases_affect_trending_and_unauthenticated_events_do_not(client):
    purchased_item, viewed_item = get_item_ids(get_json(client, "/popular", k=100))[-2:]
    etag, trained_trend = (
        client.get("/trending").headers["etag"],
        set(get_item_ids(get_json(client, "/trending", {}, k=100, fill=False))),
    )
    post_events(
        client, *(make_event(kind, viewed_item, n) for n in range(1, 201) for kind in ("view", "cart")), headers={}
    )
    post_events(client, *(make_event("purchase", purchased_item, user=n) for n in range(60)))
    wait_until(
        lambda: (
            set(get_item_ids(get_json(client, "/trending", {}, k=100, fill=False))) - trained_trend == {purchased_item}
        )
    )
    assert client.get("/trending", headers={"if-none-match": etag}).status_code == 200


def test_a_list_a_click_and_a_variants_purchase_appear_in_the_results(client, store, shop):
    catalogue = pd.read_csv(shop / "catalog.csv", dtype=str)
    key = catalogue.columns[0]
    update_catalog(pd.concat([catalogue, pd.DataFrame([{key: "1001-red", "parent_id": "1001"}])]), store, force=True)
    wait_until(lambda: client.get("/items/1001-red").is_success)
    requests = [{"kind": "popular", "visitor_id": make_visitor_id("v"), "placement": "home"}, {"kind": "popular"}]
    visitor_list, anonymous_list = client.post("/batch", json={"requests": requests}).json()["results"]
    assert "list_id" not in anonymous_list
    get_json(client, "/similar/1002", user_id="7")
    post_events(client, make_event("click", "1001", "v", list_id=visitor_list["list_id"]), headers={})
    post_events(client, make_event("purchase", "1001-red", "v", "7", value=12.5))
    expected = {
        "home": {"lists": 1, "clicks": 1, "orders": 1, "revenue": 12.5},
        "similar": {"lists": 1, "clicks": 0, "orders": 0, "revenue": 0},
    }
    assert get_json(client, "/results", MONITOR_HEADERS, days=7)["placements"] == expected
    assert json.loads(run_cli("results", "--store", store, "--json").stdout)["placements"] == expected


@pytest.mark.parametrize("has_middleware", [False, True], ids=["fast path", "route"])
def test_a_rejected_request_stores_nothing(store, has_middleware):
    app = create_app(store, **SETTINGS, track=True)
    if has_middleware:
        app.middleware("http")(lambda request, call_next: call_next(request))
    valid_event = make_event("view", "1001", "v")
    cases = [
        (make_event("purchase", "1001", "v"), {}, 401, "events.1.type"),
        (make_event("refund", "1001", "v"), MONITOR_HEADERS, 401, "events.1.type"),
        (make_event("view", "1001", user="7"), {}, 401, "events.1.user_id"),
        (valid_event, {"authorization": "Bearer wrong"}, 401, "Authorization"),
        (make_event("view", "1001"), API_HEADERS, 422, "events.1.visitor_id"),
        (valid_event | {"visitor_id": "short" + 20 * " "}, API_HEADERS, 422, "events.1.visitor_id"),
        (valid_event | {"type": "like"}, API_HEADERS, 422, "events.1.type"),
        (valid_event | {"item_id": "a\0b"}, API_HEADERS, 422, "events.1.item_id"),
        (valid_event | {"item_id": " "}, API_HEADERS, 422, "events.1.item_id"),
        (valid_event | {"value": -1}, API_HEADERS, 422, "events.1.value"),
        (valid_event | {"value": "NaN"}, API_HEADERS, 422, "events.1.value"),
        (valid_event | {"time": "yesterday"}, API_HEADERS, 422, "events.1.time"),
        (valid_event | {"time": "9999-12-31T23:59:59-12:00"}, API_HEADERS, 422, "events.1.time"),
        (valid_event | {"quantity": 2}, API_HEADERS, 422, "events.1.quantity"),
    ]
    with TestClient(app) as client:
        for invalid_event, headers, status, field in cases:
            response = client.post("/events", json={"events": [valid_event, invalid_event]}, headers=headers)
            assert (response.status_code, response.json()["field"]) == (status, field)
        for body in (b"", b"[]", b"\xff", b'{"events": [], "x": 1}', json.dumps({"events": 1001 * [valid_event]})):
            assert client.post("/events", content=body, headers=API_HEADERS).status_code == 422
        assert not EventLog(store).location.exists()
        assert post_events(client, valid_event | {"user_id": ""}, valid_event | {"time": "0001-01-01T00:00:00"}) == {
            "accepted": 1,
            "expired": 1,
        }
        for method, path in (("GET", "/results"), ("GET", "/admin/experiments"), ("DELETE", "/admin/customers/7")):
            assert client.request(method, path, headers=API_HEADERS).status_code == 401


def test_without_track_an_unauthenticated_request_writes_nothing(store):
    with open_service(store) as client:
        assert client.post("/events", json={"events": [make_event("view", "1001", "v")]}).status_code == 401
        assert get_json(client, "/recommend", {}, visitor_id=make_visitor_id("v"))["list_id"]
        assert get_json(client, "/results", MONITOR_HEADERS)["placements"] == {}
    assert list(store.parent.iterdir()) == [store]


def test_each_arm_serves_the_list_of_its_design(client, store):
    old_version, recommender = Store(store).get_live_name(), Recommender(store)
    republish_version(store, reverse=True)
    wait_until(lambda: get_json(client, "/popular")["model_version"] != old_version)
    rejection = client.post(
        "/admin/experiments",
        json={"name": "x", "arms": {"a": {}, "b": {"where": ["colour=red"]}}},
        headers=ADMIN_HEADERS,
    )
    assert (rejection.status_code, rejection.json()["field"]) == (422, "arms.b")
    expected = {
        "now": get_item_ids(get_json(client, "/similar/1001", where="price>5")),
        "off": [],
        "popular": get_item_ids(recommender.popular(where="price>5", exclude="1001")),
        "old": get_item_ids(recommender.similar("1001", where="price>5")),
        "short": get_item_ids(get_json(client, "/similar/1001", where=["price>5", "price<30"], k=3)),
    }
    arms = {"off": {"off": True}, "popular": {"popular": True}, "old": {"version": old_version}}
    start_experiment(client, {"now": {}, **arms, "short": {"k": 3, "where": ["price<30"]}}, placements=["home"])
    responses = [
        get_json(client, "/similar/1001", {}, where="price>5", visitor_id=make_visitor_id(n), placement="home")
        for n in range(100)
    ]
    assert {response["arm"]: get_item_ids(response) for response in responses} == expected
    assert {response["model_version"] == old_version for response in responses if response["arm"] == "old"} == {True}
    assert "arm" not in get_json(client, "/similar/1001", {}, visitor_id=make_visitor_id(1), placement="cart")
    assert (
        sum(arm["visitors"] for arm in get_json(client, "/admin/experiments/trial", ADMIN_HEADERS)["arms"].values())
        == 101
    )
    assert client.post("/admin/experiments/trial/stop", headers=ADMIN_HEADERS).json()["status"] == "stopped"
    wait_until(lambda: "arm" not in get_json(client, "/popular", visitor_id=make_visitor_id(1), placement="home"))


def test_a_customer_gets_their_visitors_arm_immediately_in_another_worker(client, store, monkeypatch):
    monkeypatch.setattr("item2vec.events.tracker.SIGN_IN_TIMEOUT_SECONDS", 60)
    start_experiment(client, {"a": {}, "b": {}})
    with open_service(store) as other_client:
        wait_until(lambda: "arm" in get_json(other_client, "/popular", visitor_id=make_visitor_id("early")))
        for n in range(1, 21):
            arm = get_json(client, "/popular", visitor_id=make_visitor_id(n))["arm"]
            assert get_json(client, "/popular", visitor_id=make_visitor_id(n), user_id=n)["arm"] == arm
            assert get_json(other_client, "/popular", user_id=n)["arm"] == arm


def test_an_erasure_is_effective_when_the_request_returns(client, shop, monkeypatch):
    monkeypatch.setattr("item2vec.events.tracker.SIGN_IN_TIMEOUT_SECONDS", 60)
    frequent_customer = pd.read_csv(shop / "orders.csv", dtype=str).customer_id.mode()[0]
    post_events(client, make_event("purchase", "1001", user=frequent_customer))
    assert get_purchased_ids(client, frequent_customer)
    assert client.delete(f"/admin/customers/{frequent_customer}", headers=ADMIN_HEADERS).json()["events"] == 1
    assert not get_purchased_ids(client, frequent_customer)


def test_a_log_that_cannot_be_created_disables_only_events(store):
    store.with_name(store.name + "-events").write_text("in the way")
    with open_service(store) as client:
        assert get_json(client, "/recommend", user_id="7")["list_id"]
        assert (
            client.post("/events", json={"events": [make_event("view", "1001", "v")]}, headers=API_HEADERS).status_code
            == 503
        )
        report = get_json(client, "/model", MONITOR_HEADERS)
        assert (report["faults"], "event log" in report["events_fault"]) == ([], True)


@contextmanager
def run_tcp_proxy(port, target_port):
    """Forward `port` to PostgreSQL's `target_port`, so that one test can make the shared database unreachable."""
    sockets = [socket.create_server(("127.0.0.1", port))]

    def copy_bytes(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def accept_connections():
        with suppress(OSError):
            while True:
                pair = sockets[0].accept()[0], socket.create_connection(("127.0.0.1", target_port))
                sockets.extend(pair)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=copy_bytes, args=ends, daemon=True).start()

    threading.Thread(target=accept_connections, daemon=True).start()
    try:
        yield
    finally:
        for open_socket in sockets:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
            open_socket.close()


def test_a_database_outage_at_startup_or_later_disables_only_events(store, postgres_log):
    port, target_port = find_free_port(), httpx.URL(postgres_log).port
    with open_service(store, events_db=postgres_log.replace(f":{target_port}/", f":{port}/")) as client:
        for item in ("1001", "1002"):
            response = client.post(
                "/events", json={"events": [make_event("purchase", item, user="new")]}, headers=API_HEADERS
            )
            assert (response.status_code, "127.0.0.1" in response.text) == (503, False)
            assert get_purchased_ids(client, "new") == ({"1001"} if item == "1002" else set())
            assert EventLog(store, events_db=client.app.service.settings.events_db).recommender().trending()["items"]
            assert "item2vec_event_log_failing 1" in client.get("/metrics", headers=MONITOR_HEADERS).text
            with run_tcp_proxy(port, target_port):
                post_events(client, make_event("purchase", item, user="new"))
                wait_until(lambda item=item: item in get_purchased_ids(client, "new"))
                wait_until(lambda: get_json(client, "/model", MONITOR_HEADERS)["events_fault"] is None)


def test_workers_agree_and_accepted_events_survive_a_kill_and_a_store_restore(store, events_db, tmp_path):
    env = KEY_ENVIRONMENT | ({"ITEM2VEC_EVENTS_DB": events_db} if events_db else {})
    backup, accepted = shutil.copytree(store, tmp_path / "backup"), []
    with run_service(store, "--workers", 2, env=env, start_new_session=True) as client:
        post_events(client, make_event("view", "1001", "v"))
        expected = get_item_ids(get_json(client, "/recommend", item="1001"))
        wait_for_all_workers(
            client,
            f"/recommend?visitor_id={make_visitor_id('v')}",
            lambda response: get_item_ids(response.json()) == expected,
        )

        def send_purchases(sender):
            with suppress(httpx.TransportError):
                for n in range(100_000):
                    post_events(client, make_event("purchase", f"{sender}/{n}", user=sender))
                    accepted.append(f"{sender}/{n}")

        with ThreadPoolExecutor(4) as pool:
            senders = pool.map(send_purchases, range(4))
            wait_until(lambda: len(accepted) > 200)
            os.killpg(client.process.pid, signal.SIGKILL)
            list(senders)
    shutil.rmtree(store)
    shutil.copytree(backup, store)
    assert set(accepted) <= set(
        training_events.read_training_events(
            EventLog(store, events_db=events_db), include_unauthenticated=False
        ).item_ids
    )


def test_a_full_disk_gives_503_and_sqlalchemy_is_not_loaded_before_the_first_event(store):
    with run_service(store, "--no-access-log") as client:
        server = psutil.Process(client.process.pid)
        get_json(client, "/recommend", {}, visitor_id=make_visitor_id("v"))
        assert not any("sqlalchemy" in memory_map.path for memory_map in server.memory_maps())
        post_events(client, make_event("view", "1001", "v"))
        server.rlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
        batch = {"events": [make_event("view", "x" * 500, "v")] * 1000}
        assert client.post("/events", json=batch, headers=API_HEADERS).status_code == 503
        assert get_json(client, "/recommend", user_id="7")["items"]
        server.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        post_events(client, *batch["events"])
