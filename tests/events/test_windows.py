"""Conversion windows: which purchases count, and which visitors decide the winner."""

import numpy as np
import pytest
from fastapi.testclient import TestClient

from item2vec import EventLog, InputError, create_app
from item2vec.events import storage
from item2vec.events.core.rows import DAY, HOUR, get_time_microseconds, make_link_row
from tests.events import backdating, simulation
from tests.events.backdating import NAME, add_purchases, enrol_visitors, start_experiment_at, stop_experiment_at
from tests.index.store.test_format2 import RECORDED, released_store  # noqa: F401
from tests.support.processes import ADMIN_HEADERS, run_cli

ARMS = {"a": {}, "b": {}}
SIMULATION_RUN_COUNT = 100


@pytest.fixture
def log(store, events_db):
    log = EventLog(store, events_db=events_db)
    yield log
    log.close()


def get_totals(metrics):
    return metrics["visitors"], metrics["buyers"], metrics["revenue"]


def set_clock(monkeypatch, time):
    monkeypatch.setattr("item2vec.events.storage.experiments.get_time_microseconds", lambda: time)


def test_a_window_includes_its_end_and_closes_at_its_end(log, monkeypatch):
    start_time = get_time_microseconds() - DAY
    end_time = start_time + HOUR // 2
    start_experiment_at(log, start_time, window_hours=0.5)
    enrol_visitors(log, "a", {1: start_time, 2: start_time, 3: start_time + 1})
    add_purchases(log, [(1, end_time, 1), (1, end_time + 1, 2), (2, end_time + 1, 4), (3, end_time, 8)])
    for time, expected in ((end_time - 1, (0, 0, 0)), (end_time, (2, 1, 1)), (end_time + 1, (3, 2, 9))):
        set_clock(monkeypatch, time)
        report = log.experiment(NAME)
        assert get_totals(report["arms"]["a"]) == (3, 2, 9)
        assert get_totals(report["arms"]["a"]["closed"]) == expected
        assert (report["closed_windows"], report["open_windows"]) == (expected[0], 3 - expected[0])
        assert report["provisional"] == (expected[0] < 3)


def test_open_windows_affect_neither_the_intervals_nor_the_winner(log, monkeypatch):
    backdating.write_experiment_with_open_windows(log, get_time_microseconds() - 8 * DAY, get_time_microseconds() - DAY)
    report = log.experiment(NAME)
    first_arm, second_arm = report["arms"].values()
    assert (first_arm["conversion"], second_arm["conversion"], report["winner"]) == (0.05, 0.5, None)
    for field in ("closed", "conversion_interval", "revenue_per_visitor_interval"):
        assert first_arm[field] == second_arm[field]
    assert sum(second_arm["difference_interval"]) == 0
    set_clock(monkeypatch, get_time_microseconds() + 6 * DAY)
    assert log.experiment(NAME)["winner"] == "b"


def test_a_window_that_is_open_at_the_stop_never_closes(log, monkeypatch):
    backdating.write_experiment_with_open_windows(log, get_time_microseconds() - 8 * DAY, get_time_microseconds() - DAY)
    report = log.stop_experiment(NAME)
    assert (report["closed_windows"], report["open_windows"], report["winner"]) == (200, 200, None)
    add_purchases(log, [(1100, get_time_microseconds() + HOUR, 5)])
    set_clock(monkeypatch, get_time_microseconds() + 30 * DAY)
    assert log.experiment(NAME) == report


def test_a_shopper_with_two_devices_has_one_window_from_their_first_list(log):
    start_time = get_time_microseconds() - 10 * DAY
    laptop, phone, customer = 1, 2, 3
    start_experiment_at(log, start_time)
    enrol_visitors(log, "a", {laptop: start_time, phone: start_time + 5 * DAY})
    with log.database.begin_write() as connection:
        storage.journal.append_rows(
            connection, [make_link_row(key, customer, get_time_microseconds(), NAME, "a") for key in (laptop, phone)]
        )
    add_purchases(log, [(phone, start_time + 6 * DAY, 1), (phone, start_time + 8 * DAY, 2)])
    arm = log.experiment(NAME)["arms"]["a"]
    assert get_totals(arm) == get_totals(arm["closed"]) == (1, 1, 1)


def test_uncounted_lists_are_summed_and_give_a_warning(log):
    assert log.start_experiment(NAME, ARMS)["warnings"] == []
    for count in (2, 3):
        with log.database.begin_write() as connection:
            storage.experiments.add_uncounted_lists(connection, {NAME: count, "expired": 1})
    (warning,) = log.experiment(NAME)["warnings"]
    assert "could not be enrolled: 5." in warning
    assert "raise --track-limit" in warning


@pytest.mark.parametrize("name", RECORDED["experiments"])
def test_an_experiment_stored_without_a_window_keeps_its_report(released_store, monkeypatch, name):  # noqa: F811
    log, expected = EventLog(released_store), RECORDED["experiments"][name]
    set_clock(monkeypatch, int(RECORDED["recorded_at"] * 1e6))
    report = log.experiment(name)
    for arm, metrics in expected["arms"].items():
        assert {field: report["arms"][arm][field] for field in metrics} == metrics
    assert (report["window_hours"], report["provisional"], report["winner"]) == (None, False, expected["winner"])
    assert "without conversion windows" in report["warnings"][0]


def test_an_experiment_stored_without_a_window_counts_late_purchases(released_store):  # noqa: F811
    log = EventLog(released_store)
    revenue_before = log.experiment("running")["arms"]["a"]["revenue"]
    with log.database.begin_write() as connection:
        storage.experiments.insert_exposures(connection, [("running", 1, "a", get_time_microseconds())])
    add_purchases(log, [(1, get_time_microseconds() + 30 * DAY, 5)])
    assert log.experiment("running")["arms"]["a"]["revenue"] == revenue_before + 5


# Interfaces


@pytest.mark.parametrize(
    ("design_fields", "expected"), [({}, 168), ({"window_hours": 0.25}, 0.25), ({"window_hours": 2}, 2)]
)
def test_window_hours_is_stored_over_http(store, design_fields, expected):
    with TestClient(create_app(store=str(store), admin_key="admin-secret"), headers=ADMIN_HEADERS) as client:
        report = client.post("/admin/experiments", json={"name": NAME, "arms": ARMS, **design_fields}).json()
        assert report["window_hours"] == expected
        assert client.get("/admin/experiments").json()["experiments"][0]["window_hours"] == expected


@pytest.mark.parametrize("window_hours", [0, -1, float("nan"), float("inf"), 1e9, None, True, "a week"])
def test_an_invalid_window_hours_is_rejected(trained, window_hours):
    with pytest.raises(InputError, match="window_hours"):
        EventLog(trained).start_experiment(NAME, ARMS, window_hours=window_hours)


def test_window_hours_is_stored_from_the_command_line(store):
    run_cli("experiments", "start", NAME, "--arms", '{"a": {}, "b": {}}', "--window-hours", 0.5, "--store", store)
    assert EventLog(store).experiment(NAME)["window_hours"] == 0.5


def test_the_command_line_separates_provisional_from_closed_figures(store):
    backdating.write_experiment_with_open_windows(
        EventLog(store), get_time_microseconds() - 8 * DAY, get_time_microseconds() - DAY
    )
    output = run_cli("experiments", "show", NAME, "--store", store).stdout
    provisional, closed = output.split("Provisional: all visitors")[1].split("Closed windows")
    assert "50.0%" in provisional
    assert closed.count("10.0% (") == 2
    assert "200 of 400 windows are closed" in closed


# Simulation


def test_bringing_purchases_forward_wins_at_most_5_percent_of_runs_and_more_without_windows():
    rng = np.random.default_rng(0)
    runs = [simulation.simulate_arms(rng, 10_000, (0.04, 0.04), (4, 1)) for _ in range(SIMULATION_RUN_COUNT)]
    assert np.mean([simulation.has_winner_on_any_day(arms, 168) for arms in runs]) <= 0.05
    assert np.mean([simulation.has_winner_on_any_day(arms, None) for arms in runs]) > 0.2


def test_the_database_gives_the_same_report_as_the_simulation(log):
    arms = simulation.simulate_arms(np.random.default_rng(0), 2000, (0.04, 0.2), (4, 1))
    start_experiment_at(log, 0)
    for first_key, (name, arm) in zip((10_000, 20_000), arms.items(), strict=True):
        enrol_visitors(log, name, dict(enumerate(arm.enrolment_times.tolist(), first_key)))
        add_purchases(log, [(first_key + purchase.buyer, purchase.time, purchase.value) for purchase in arm.purchases])
    stop_time = simulation.DURATION_DAYS * DAY
    stop_experiment_at(log, stop_time)
    report, expected = log.experiment(NAME), simulation.build_report(arms, 168, stop_time).model_dump(mode="json")
    assert report["arms"] == expected["arms"]
    assert report["winner"] == expected["winner"] == "b"
