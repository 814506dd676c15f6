"""Attribution of purchases to placements, on both databases."""

import random
from collections import defaultdict

import pytest

from tests.events.workers import DAY_SECONDS, PARENTS, get_past_time, make_event


def test_a_purchase_is_attributed_to_the_last_click_on_its_product(worker):
    worker.post_events(
        worker.make_click("x", "home", "v"), worker.make_click("x", "cart", "v"), worker.make_click("y", "search", "v")
    )
    worker.post_events(worker.make_click("z", "cart", "someone else"), make_event("click", "x", "v"))
    worker.post_events(
        *(make_event("purchase", item, "v", order_id=1, value=value) for item, value in (("x", 5), ("z", 7)))
    )
    worker.post_events(worker.make_click("x", "afterwards", "v"))
    assert worker.get_attributed_totals() == {"cart": (1, 5)}


@pytest.mark.parametrize(("days", "expected"), [(6.99, {"home": (1, 5)}), (7.01, {})])
def test_the_attribution_window_is_seven_days(worker, days, expected):
    worker.post_events(
        worker.make_click("x", "home", "v", time=get_past_time(days)), make_event("purchase", "x", "v", value=5)
    )
    assert worker.get_attributed_totals() == expected


def test_an_order_with_whole_seconds_comes_after_a_click_in_that_second(worker):
    second = int(get_past_time(0, 10))
    worker.post_events(
        worker.make_click("x", "home", "v", time=second + 0.5), make_event("purchase", "x", "v", value=5, time=second)
    )
    assert worker.get_attributed_totals() == {"home": (1, 5)}


def test_variants_are_attributed_through_their_parent_and_an_order_counts_once(worker):
    worker.post_events(worker.make_click("mug", "home", "v"))
    worker.post_events(*(make_event("purchase", item, "v", order_id=1, value=4.1) for item in PARENTS))
    assert worker.get_attributed_totals() == {"home": (1, 8.2)}


def test_a_forged_list_id_is_not_attributed(worker):
    valid_id = worker.log.get_hasher().create_list_id("home")
    for list_id in ("nonsense", "é", valid_id[:-1], valid_id[:20] + "Y2FydA"):
        worker.post_events(make_event("click", "x", "v", list_id=list_id), make_event("purchase", "x", "v", value=5))
    assert worker.log.results()["placements"] == {}


def test_a_later_sign_in_links_a_visitors_clicks_to_the_customer(worker):
    worker.post_events(worker.make_click("x", "home", "phone"), make_event("purchase", "x", "laptop", "7", value=5))
    assert worker.get_attributed_totals() == {}
    worker.serve_list("phone", "7")
    worker.sync_log()
    assert worker.get_attributed_totals() == {"home": (1, 5)}


def test_two_customers_on_one_browser_keep_their_own_clicks(worker):
    worker.post_events(
        worker.make_click("x", "home", "family", "ann"), make_event("purchase", "x", "family", "bob", value=5)
    )
    assert worker.get_attributed_totals() == {}


def test_refunds_reduce_attributed_revenue(worker):
    worker.post_events(worker.make_click("x", "home", user="7"), worker.make_click("y", "home", user="7"))
    worker.post_events(*(make_event("purchase", item, user="7", order_id=1, value=10.1) for item in "xy"))
    for refund, expected in (
        (make_event("refund", "x", order_id=2), {"home": (1, 20.2)}),
        (make_event("refund", "x", order_id=1, value=0.1, id="r"), {"home": (1, 20.1)}),
        (make_event("refund", "x", order_id=1, value=0.1, id="r"), {"home": (1, 20.1)}),
        (make_event("refund", "x", order_id=1, value=99), {"home": (1, 10.1)}),
        (make_event("refund", "y", user="7"), {}),
    ):
        worker.post_events(refund)
        assert worker.get_attributed_totals() == expected
    assert worker.log.results()["placements"] == {"home": {"lists": 0, "clicks": 2, "orders": 0, "revenue": 0}}


def test_the_series_has_every_day(new_worker):
    first_worker, second_worker = new_worker(), new_worker()
    first_worker.post_events(
        first_worker.make_click("x", "home", "v", time=get_past_time(3)),
        make_event("purchase", "x", "v", value=5, time=get_past_time(2)),
    )
    for worker in (first_worker, second_worker):
        worker.serve_list("v")
        worker.sync_log()
    series = first_worker.log.results(7)["series"]
    assert len(series) == 7
    daily_metrics = [(day["lists"], day["clicks"], day["orders"], day["revenue"]) for day in series]
    assert [metrics for metrics in daily_metrics if any(metrics)] == [(0, 1, 0, 0), (0, 0, 1, 5), (2, 0, 0, 0)]
    assert first_worker.get_attributed_totals(days=1) == {}


def generate_history(rng):
    """Return `(person, event)` pairs for five people, each a customer with two browsers."""
    start, history = get_past_time(20), []
    for number in range(150):
        person, item = rng.randrange(5), rng.choice(["x", "y", "mug", *PARENTS])
        ids = rng.choice([(f"{person}a", None), (f"{person}b", None), (None, f"c{person}")])
        time = start + rng.random() * 19 * DAY_SECONDS
        if rng.random() < 0.6:
            history.append((person, make_event("click", item, *ids, time=time, list_id=rng.choice("ABC"))))
            continue
        history.append((person, make_event("purchase", item, *ids, time=time, order_id=number + 1, value=10)))
        if rng.random() < 0.3:
            order = rng.choice([None, number + 1])
            refund = make_event("refund", item, *ids, time=time + 1, order_id=order, value=rng.choice([None, 3]))
            history.append((person, refund))
    return history


def compute_reference_attribution(history):
    """Return `(orders, revenue)` by placement, from the rule in docs/results.md."""
    totals = defaultdict(lambda: (0, 0))
    for buyer, purchase in history:
        if purchase["type"] != "purchase":
            continue
        product = get_product(purchase)
        related = [event for person, event in history if person == buyer and get_product(event) == product]
        clicks = [
            event
            for event in related
            if event["type"] == "click" and 0 < purchase["time"] - event["time"] < 7 * DAY_SECONDS
        ]
        value = 10 - sum(event["value"] or 10 for event in related if event["time"] == purchase["time"] + 1)
        if clicks and value:
            placement = max(clicks, key=lambda click: click["time"])["list_id"]
            totals[placement] = totals[placement][0] + 1, totals[placement][1] + value
    return totals


def get_product(event):
    return PARENTS.get(event["item_id"], event["item_id"])


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_events_match_the_reference_attribution(worker, seed):
    rng = random.Random(seed)
    history = generate_history(rng)
    worker.post_events(
        *(make_event("view", "x", f"{person}{device}", f"c{person}") for person in range(5) for device in "ab")
    )
    events = [
        event | {"list_id": worker.log.get_hasher().create_list_id(event["list_id"])} if "list_id" in event else event
        for _, event in history
    ]
    rng.shuffle(events)
    for start in range(0, len(events), 9):
        worker.post_events(*events[start : start + 9])
        worker.log.update_attribution()
    assert worker.get_attributed_totals() == compute_reference_attribution(history) != {}
