"""Who is enrolled in an experiment, what the `off` arm returns, and how placements and guests are counted."""

from collections import Counter
from unittest.mock import Mock

import pytest

from item2vec import Recommender
from item2vec.app.api import lists
from item2vec.events.core.placements import MAX_UNAUTHENTICATED_PLACEMENTS
from tests.events.test_service import get_json, open_service, post_events, start_experiment
from tests.events.workers import make_event, make_visitor_id
from tests.support.processes import ADMIN_HEADERS, API_HEADERS, MONITOR_HEADERS, wait_until
from tests.support.shops import get_item_ids

ARMS = {"off": {"off": True}, "on": {}}
NO_KEY = {}


@pytest.fixture(autouse=True)
def disable_rate_limit_reset(monkeypatch):
    """Prevent the hourly window from resetting during a test."""
    monkeypatch.setattr("item2vec.events.realtime.rate_limiter.HOUR", 10**15)


def get_report(client):
    return get_json(client, "/admin/experiments/trial", ADMIN_HEADERS)


def count_visitors(client):
    return Counter({name: arm["visitors"] for name, arm in get_report(client)["arms"].items()})


def get_arm(client, name, headers=API_HEADERS):
    return get_json(client, "/popular", headers, visitor_id=make_visitor_id(name)).get("arm")


@pytest.mark.parametrize("path", ["/similar/no-such-item", "/similar/1001?where=no_such_attribute=1"])
def test_a_request_that_fails_enrols_its_visitor_in_every_arm(store, path):
    with open_service(store) as client:
        start_experiment(client, ARMS)
        sizes_before = count_visitors(client)
        for number in range(40):
            client.get(f"{path}{'&' if '?' in path else '?'}visitor_id={make_visitor_id(number)}", headers=API_HEADERS)
        new_visitors = count_visitors(client) - sizes_before
        assert new_visitors == Counter(get_arm(client, number) for number in range(40))
        assert set(new_visitors) == {"off", "on"}


def test_the_off_arm_returns_the_eligible_candidates_in_the_callers_order(store):
    recommender = Recommender(store)
    recommender.add_rule("pin", items=["1009"], position=1)
    recommender.add_rule("boost", items=["1100"], factor=50)
    recommender.add_rule("bury", items=["1002"])
    recommender.add_rule("block", items=["1005"])
    candidates = ["1002", "new-a", "1003", "1005", "1100", "new-b", "1002", "1009", "1004"]
    expected = ["1002", "new-a", "1003", "1100", "new-b", "1009", "1004"]
    with open_service(store) as client:
        start_experiment(client, ARMS)
        name = next(number for number in range(40) if get_arm(client, number) == "off")

        def rank_candidates(**parameters):
            body = {"candidates": candidates, "visitor_id": make_visitor_id(name), **parameters}
            return get_item_ids(client.post("/rank", json=body, headers=API_HEADERS).json())

        assert (
            rank_candidates()
            == rank_candidates(items=["1001"], diversity=1, explain=True)
            == rank_candidates(fill=False)
            == expected
        )
        assert [item_id for offset in range(0, 9, 3) for item_id in rank_candidates(k=3, offset=offset)] == expected


@pytest.mark.parametrize(("settings", "enrolled_count"), [({}, 0), ({"track": True, "track_limit": 10}, 10)])
def test_a_visitor_who_cannot_be_counted_gets_the_plain_list_and_causes_a_warning(store, settings, enrolled_count):
    with open_service(store, **settings) as client:
        start_experiment(client, ARMS)
        assert get_report(client)["warnings"] == []
        expected = get_item_ids(get_json(client, "/popular"))
        responses = [get_json(client, "/popular", NO_KEY, visitor_id=make_visitor_id(number)) for number in range(40)]
        assert ["arm" in response for response in responses] == [number < enrolled_count for number in range(40)]
        assert all(get_item_ids(response) == expected for response in responses[enrolled_count:])
        assert count_visitors(client).total() == enrolled_count + 1  # `start_experiment` enrols one
        assert "--track" in get_report(client)["warnings"][0]


def test_an_enrolled_visitor_keeps_their_arm_in_a_worker_at_its_rate_limit(store):
    with open_service(store, track=True) as client:
        start_experiment(client, ARMS)
        arms = [get_arm(client, number, NO_KEY) for number in range(20)]
    with open_service(store, track=True, track_limit=1) as client:
        wait_until(lambda: get_arm(client, "uses up the limit", NO_KEY))
        assert get_arm(client, "too late", NO_KEY) is None
        assert [get_arm(client, number, NO_KEY) for number in range(20)] == arms
    assert set(arms) == {"off", "on"}


def test_only_an_enrolment_that_waits_for_the_log_leaves_the_event_loop_and_it_counts_once(store, monkeypatch):
    monkeypatch.setattr("item2vec.events.tracker.SIGN_IN_TIMEOUT_SECONDS", 60)
    route_spy = Mock(wraps=lists._serve_list)
    monkeypatch.setattr(lists, "_serve_list", route_spy)
    with open_service(store) as client:
        start_experiment(client, {"a": {}, "b": {}})

        def is_served_by_route(name, headers, **parameters):
            route_spy.reset_mock()
            get_json(client, "/popular", headers, visitor_id=make_visitor_id(name), placement="cart", **parameters)
            return route_spy.called

        assert not is_served_by_route("known", API_HEADERS)
        assert not is_served_by_route("known", NO_KEY)
        assert is_served_by_route("unknown", NO_KEY)  # only the log knows whether another worker enrolled them
        assert is_served_by_route("known", API_HEADERS, user_id="7")  # a new sign-in
        assert not is_served_by_route("known", API_HEADERS, user_id="7")
        assert get_json(client, "/results", MONITOR_HEADERS)["placements"]["cart"]["lists"] == 3
        assert count_visitors(client).total() == 2  # `start_experiment` enrols one


def request_excess_placements(client):
    for number in range(MAX_UNAUTHENTICATED_PLACEMENTS + 20):
        get_json(client, "/popular", NO_KEY, visitor_id=make_visitor_id("stranger"), placement=f"junk-{number}")


def post_click_and_purchase(client, name, headers):
    response = get_json(client, "/popular", headers, visitor_id=make_visitor_id(name), placement="product-page")
    post_events(client, make_event("click", "1001", name, list_id=response["list_id"]), headers=headers)
    post_events(client, make_event("purchase", "1001", name, order_id=name, value=10))


@pytest.mark.parametrize(("headers", "counted_lists"), [(API_HEADERS, 1), (NO_KEY, 0)], ids=["key", "no key"])
def test_excess_placements_do_not_affect_a_real_placements_sales(store, headers, counted_lists):
    with open_service(store, track=True) as client:
        request_excess_placements(client)
        post_click_and_purchase(client, "buyer", headers)
        placements = get_json(client, "/results", MONITOR_HEADERS)["placements"]
    assert placements["product-page"] == {"lists": counted_lists, "clicks": counted_lists, "orders": 1, "revenue": 10}
    assert placements["other"] == {"lists": 21 - counted_lists, "clicks": 1 - counted_lists, "orders": 0, "revenue": 0}


def test_a_placement_with_an_attributed_order_is_exempt_from_the_limit(store):
    with open_service(store, track=True) as client:
        post_click_and_purchase(client, "first", NO_KEY)
    with open_service(store, track=True) as client:
        wait_until(lambda: client.app.service.tracker.writer.converting_placements)
        request_excess_placements(client)
        post_click_and_purchase(client, "second", NO_KEY)
        placements = get_json(client, "/results", MONITOR_HEADERS)["placements"]
    assert placements["product-page"] == {"lists": 2, "clicks": 2, "orders": 2, "revenue": 20}


@pytest.mark.parametrize("guest_id", ["0", "Guest", " null "])
def test_guests_share_neither_an_arm_nor_a_session(store, guest_id):
    with open_service(store) as client:
        start_experiment(client, ARMS)
        arms = [
            get_json(client, "/popular", visitor_id=make_visitor_id(number), user_id=guest_id)["arm"]
            for number in range(30)
        ]
        assert set(arms) == {"off", "on"}
        assert count_visitors(client).total() == 31
        assert get_json(client, "/popular", user_id=guest_id, purchased="exclude").keys().isdisjoint({"arm", "list_id"})
