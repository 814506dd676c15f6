"""The HTTP fast path against the FastAPI routes, for the options that are declared as cheap."""

import re
import shutil
from unittest.mock import Mock
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.middleware.trustedhost import TrustedHostMiddleware

from item2vec import create_app
from item2vec.app.api import lists
from item2vec.app.api.list_routes import LIST_ROUTES
from item2vec.app.server import fast_path
from item2vec.index.pipeline.execution import executor
from tests.index.pipeline.option_examples import EXAMPLE_VALUES, VISITOR_ID, patch_products
from tests.support.processes import API_HEADERS, wait_until

ROUTES = {f"{route.method} {route.path_template}": route for route in LIST_ROUTES}
# Invalid or unusual values, and names that are not options.
UNUSUAL_VALUES = {
    "k": [7, "3", 0, "x", 2.0, ""],
    "diversity": [2],
    "fallback": ["no"],
    "user_id": [""],
    "visitor_id": ["short"],
    "offset": [101, -1],
    "exclude": [[""]],
    "where": [["category=tea", "category=Garden"], ["cost<9"], ["?"]],
    "fields": [["cost"]],
    "other": [1],
    "utm_source": ["mail"],
}


@pytest.fixture(scope="module")
def app(trained, tmp_path_factory):
    """A running service with patched products, in which VISITOR_ID has viewed two items."""
    store = shutil.copytree(trained, tmp_path_factory.mktemp("fast_path") / "store")  # a counted list creates a log
    app = create_app(store, api_key="api-secret")
    patch_products(app.service.recommender)
    with TestClient(app) as client:
        events = [{"type": "view", "item_id": item_id, "visitor_id": VISITOR_ID} for item_id in ("1150", "1151")]
        client.post("/events", json={"events": events}, headers=API_HEADERS).raise_for_status()
        expected = client.get("/recommend", params={"item": ["1150", "1151"]}).json()["items"]
        wait_until(lambda: client.get("/recommend", params={"visitor_id": VISITOR_ID}).json()["items"] == expected)
        yield app


def send_request(handler, route, item_ids, options, headers):
    """Send a request for `item_ids` to the ASGI `handler`. `options` override the default query and candidates."""
    path = route.path_template.format(item_id=quote(item_ids[0], safe=""))
    defaults = {"item": item_ids, "items": item_ids, "candidates": EXAMPLE_VALUES["candidates"][0]}
    parameters = {name: value for name, value in defaults.items() if name in route.parameter_model.model_fields}
    argument = "json" if route.method == "POST" else "params"
    return TestClient(handler).request(route.method, path, headers=headers, **{argument: parameters | options})


def assert_same_response(response, expected):
    def remove_list_id(content):  # it is random
        return re.sub(rb'"list_id":"[^"]*"', b'"list_id":""', content)

    assert response.status_code == expected.status_code
    assert remove_list_id(response.content) == remove_list_id(expected.content)
    assert set(expected.headers.items()) <= set(response.headers.items())


@pytest.mark.parametrize(
    ("route_name", "option"),
    [(name, option) for name, route in ROUTES.items() for option in route.parameter_model.model_fields],
)
def test_an_option_takes_the_paths_that_it_declares(app, route_name, option, monkeypatch):
    route = ROUTES[route_name]
    declaration = route.parameter_model.get_fast_paths()[option]
    route_spy, general_steps_spy = Mock(wraps=lists._serve_list), Mock(wraps=executor.resolve_query)
    monkeypatch.setattr(lists, "_serve_list", route_spy)
    monkeypatch.setattr(executor, "resolve_query", general_steps_spy)
    inline_count = fused_count = 0
    for value in EXAMPLE_VALUES[option]:
        options = {"k": 5, option: value} | ({"user_id": "7"} if option == "purchased" else {})
        for headers in ({}, API_HEADERS):
            expected = send_request(app.fastapi_handler, route, ["1001"], options, headers)
            assert expected.is_success or ("user_id" in options and not headers)
            route_spy.reset_mock()
            general_steps_spy.reset_mock()
            assert_same_response(send_request(app, route, ["1001"], options, headers), expected)
            if expected.is_success and not route_spy.called:
                inline_count += 1
                fused_count += not general_steps_spy.called
    assert (inline_count > 0) == (declaration.inline != "never")
    if inline_count:
        assert (fused_count > 0) == (route.kind.primary_source in declaration.fused)


@settings(max_examples=400)
@given(
    route_name=st.sampled_from(list(ROUTES)),
    item_ids=st.lists(st.sampled_from(["1001", "1200", " 1050", "a/b", "é\n", ""]), min_size=1, max_size=3),
    options=st.lists(
        st.sampled_from(
            [
                (name, value)
                for values_by_name in (EXAMPLE_VALUES, UNUSUAL_VALUES)
                for name, values in values_by_name.items()
                for value in values
            ]
        ),
        max_size=3,
    ).map(dict),
    headers=st.sampled_from([{}, {}, API_HEADERS, {"authorization": "Bearer wrong"}]),
)
def test_the_fast_path_matches_the_routes_on_random_requests(app, route_name, item_ids, options, headers):
    arguments = ROUTES[route_name], item_ids, options, headers
    assert_same_response(send_request(app, *arguments), send_request(app.fastapi_handler, *arguments))


def test_the_fast_path_serves_patched_attributes(app):
    response = send_request(app, ROUTES["POST /rank"], ["1001"], {"candidates": ["1002", "1009"]}, {})
    assert [(entry["title"], entry["price"]) for entry in response.json()["items"]] == [('Patched "kettle"', 34.5)]


def test_the_declarations_are_absent_from_the_openapi_schema(app):
    assert not re.search(r"\b(FastPaths|fused|batched|within_limits)\b", str(app.openapi()))


def test_the_fast_path_is_taken_unless_a_caller_added_middleware(app, trained):
    scope = {"method": "GET", "path": "/similar/1001", "query_string": b"k=5"}
    assert fast_path.try_serve_request(app.service, scope, {}, b"")[:2] == ("/similar/{item_id}", 200)

    guarded_app = create_app(trained)
    guarded_app.add_middleware(TrustedHostMiddleware, allowed_hosts=["shop.example"])
    assert TestClient(guarded_app).get("/similar/1001").status_code == 400
