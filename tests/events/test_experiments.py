"""Arm assignment and experiment metrics, on both databases."""

from collections import Counter

import pytest

from item2vec import Store
from item2vec.events import storage
from item2vec.events.core.rows import DAY, get_time_microseconds
from item2vec.events.experiments.design import Design
from item2vec.index.core.errors import ConflictError, InputError, NotFoundError
from tests.events.workers import get_past_time, make_event
from tests.support.shops import republish_version

ARMS = {"a": {"off": True}, "b": {}}


def make_shopper_ids(count):
    """Number the ids from 1, because the `user_id` 0 is a guest placeholder."""
    return [str(number) for number in range(1, count + 1)]


def start_experiment(worker, arms=ARMS, name="trial", **design_fields):
    worker.log.start_experiment(name, arms, **design_fields)
    worker.poll_log()


def get_arm_metrics(worker, *fields):
    worker.sync_log()
    arms = worker.log.experiment("trial")["arms"]
    return {arm: tuple(metrics[field] for field in fields) for arm, metrics in arms.items()}


def test_a_shopper_keeps_their_arm_across_workers_restarts_and_signing_in(new_worker):
    first_worker, second_worker, shoppers = new_worker(), new_worker(), make_shopper_ids(60)
    start_experiment(first_worker)
    second_worker.poll_log()
    arms = [first_worker.serve_list(shopper) for shopper in shoppers]
    assert [second_worker.serve_list(shopper) for shopper in shoppers] == arms
    assert [first_worker.serve_list(shopper, shopper) for shopper in shoppers[:30]] == arms[:30]
    first_worker.post_events(*(make_event("view", "x", shopper, shopper) for shopper in shoppers[30:]))
    assert [first_worker.serve_list(user=shopper) for shopper in shoppers] == arms
    first_worker.sync_log()
    second_worker.sync_log()
    assert [second_worker.serve_list(user=shopper) for shopper in shoppers] == arms
    assert [second_worker.serve_list(f"phone {shopper}", shopper) for shopper in shoppers] == arms
    second_worker.sync_log()
    restarted = new_worker()
    assert [restarted.load_shopper(f"phone {shopper}").arm_name for shopper in shoppers] == arms
    assert get_arm_metrics(first_worker, "visitors") == {arm: (count,) for arm, count in Counter(arms).items()}


def test_a_customer_seen_alone_keeps_their_arm_when_a_visitor_joins(new_worker):
    first_worker, second_worker, shoppers = new_worker(), new_worker(), make_shopper_ids(30)
    start_experiment(first_worker)
    arms = [first_worker.serve_list(user=shopper) for shopper in shoppers]
    first_worker.sync_log()
    second_worker.poll_log()
    assert [second_worker.serve_list(shopper, shopper) for shopper in shoppers] == arms


def test_purchases_after_enrolment_count_net_of_refunds(worker):
    start_experiment(worker)
    worker.post_events(make_event("purchase", "x", "too early", value=1), make_event("view", "x", "guest", "7"))
    arms = {visitor: worker.serve_list(visitor) for visitor in ("too early", "guest", "twice", "refunded", "late")}
    worker.post_events(
        make_event("purchase", "x", "never shown", value=2),
        make_event("purchase", "x", user="7", value=4),
        make_event("purchase", "x", "twice", value=8, order_id=1),
        make_event("purchase", "y", "twice", value=32, order_id=2),
        make_event("purchase", "x", "refunded", value=64, order_id=3),
        make_event("purchase", "x", "twice", value=128, time=get_past_time(1)),
    )
    worker.sync_log()
    worker.log.stop_experiment("trial")
    worker.post_events(make_event("purchase", "x", "late", value=256))
    worker.post_events(make_event("refund", "y", order_id=2, value=16), make_event("refund", "x", "refunded"))
    expected_revenue = {"guest": 4, "twice": 24}
    assert get_arm_metrics(worker, "visitors", "buyers", "revenue") == {
        arm: (
            list(arms.values()).count(arm),
            sum(arms[visitor] == arm for visitor in expected_revenue),
            sum(amount for visitor, amount in expected_revenue.items() if arms[visitor] == arm),
        )
        for arm in ARMS
    }
    assert worker.serve_list("guest") is None


@pytest.mark.parametrize(("metric", "winner"), [("conversion", "b"), ("revenue", "a")])
def test_the_metric_decides_the_winner(worker, monkeypatch, metric, winner):
    start_experiment(worker, metric=metric)
    assert worker.log.experiment("trial")["winner"] is None
    arms = [worker.serve_list(n) for n in range(1, 3001)]
    buyer_interval, value = {"a": 25, "b": 10}, {"a": 100, "b": 5}
    worker.post_events(
        *(
            make_event("purchase", "x", n, value=value[arm])
            for n, arm in enumerate(arms, 1)
            if n % buyer_interval[arm] == 0
        )
    )
    worker.sync_log()
    assert worker.log.experiment("trial")["winner"] is None
    monkeypatch.setattr(
        "item2vec.events.storage.experiments.get_time_microseconds", lambda: get_time_microseconds() + 7 * DAY
    )
    report = worker.log.experiment("trial")
    assert (report["winner"], report["warnings"]) == (winner, [])
    for arm, rate in (("a", 0.04), ("b", 0.1)):
        low, high = report["arms"][arm]["conversion_interval"]
        assert rate - 0.06 < low < rate < high < rate + 0.06


def test_shares_and_placements_are_respected_and_a_sample_ratio_mismatch_gives_a_warning(worker):
    start_experiment(worker, {"a": {"share": 0.1}, "b": {}, "c": {"popular": True}}, placements=["home"])
    assert worker.serve_list("v", placement="cart") is None
    sizes = Counter(worker.serve_list(n) for n in range(1, 4001))
    assert [sizes[arm] / 4000 for arm in "abc"] == pytest.approx([0.1, 0.45, 0.45], abs=0.045)
    with worker.log.database.begin_write() as connection:
        storage.experiments.insert_exposures(
            connection, [("trial", n, "a", get_time_microseconds()) for n in range(400)]
        )
    worker.sync_log()
    assert "do not match their shares" in worker.log.experiment("trial")["warnings"][0]


@pytest.mark.parametrize(("settings", "expected"), [({}, 0), ({"track": True, "track_limit": 10}, 10)])
def test_unauthenticated_visitors_are_enrolled_only_with_track_and_within_its_limit(
    new_worker, monkeypatch, settings, expected
):
    monkeypatch.setattr("item2vec.events.realtime.rate_limiter.HOUR", 10**15)
    worker = new_worker(**settings)
    start_experiment(worker)
    has_arm = [worker.serve_list(number % 50 + 1, unauthenticated=True) is not None for number in range(100)]
    assert has_arm == [number % 50 < expected for number in range(100)]
    assert sum(size for (size,) in get_arm_metrics(worker, "visitors").values()) == expected


def test_only_one_experiment_runs_and_names_are_unique(worker):
    with pytest.raises(NotFoundError):
        worker.log.experiment("trial")
    start_experiment(worker)
    with pytest.raises(ConflictError, match="is running"):
        start_experiment(worker, name="second")
    assert worker.log.stop_experiment("trial") == worker.log.stop_experiment("trial")
    with pytest.raises(ConflictError, match="another name"):
        start_experiment(worker)
    start_experiment(worker, name="second")
    assert [(summary["name"], summary["status"]) for summary in worker.log.experiments()] == [
        ("second", "running"),
        ("trial", "stopped"),
    ]


def test_a_version_in_use_is_not_pruned(worker, store):
    old_version = Store(store).get_live_name()
    with pytest.raises(NotFoundError):
        start_experiment(worker, {"a": {"version": "none such"}, "b": {}})
    start_experiment(worker, {"a": {"version": old_version}, "b": {}})
    for _ in range(3):
        republish_version(store, keep_versions=2)
    assert old_version in Store(store).list_names()
    assert worker.log.experiment("trial")["warnings"] == []
    worker.log.stop_experiment("trial")
    republish_version(store, keep_versions=2)
    assert old_version not in Store(store).list_names()


def test_a_lost_version_reservation_gives_a_warning(worker, store):
    state = (store / "state.json").read_bytes()
    start_experiment(worker, {"a": {"version": Store(store).get_live_name()}, "b": {}})
    (store / "state.json").write_bytes(state)
    assert "no visitor is enrolled" in worker.log.experiment("trial")["warnings"][0]


@pytest.mark.parametrize(
    "arms",
    [
        {"a": {}},
        {"a": {"of": True}, "b": {}},
        {"a": {"off": True, "k": 3}, "b": {}},
        {"a": {"share": 1}, "b": {}},
        {"a": {"share": 1e308}, "b": {"share": 1e308}},
        {"a": {"k": 0}, "b": {}},
        {"a/b": {}, "b": {}},
    ],
)
def test_an_invalid_design_is_rejected(arms):
    with pytest.raises(InputError):
        Design.from_arguments(name="trial", arms=arms)
