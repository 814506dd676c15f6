"""A lost or corrupt log is reported, and its retention changes only when `keep_events` is set."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from item2vec import EventLog, create_app
from item2vec.events import storage
from item2vec.events.core.errors import EventLogError
from item2vec.events.core.rows import DAY, get_time_microseconds
from item2vec.events.storage import properties
from tests.events import faults
from tests.events.workers import get_past_time, make_event, sqlite_only
from tests.support.processes import API_HEADERS, wait_until


def create_client(store, events_db):
    return TestClient(
        create_app(store, events_db=events_db, admin_key="api-secret", access_log=False), headers=API_HEADERS
    )


def post_view(client):
    return client.post("/events", json={"events": [make_event("view", "1001", "v")]}).status_code


def get_events_error(client):
    return client.get("/model").json()["events_fault"] or ""


def assert_loss_is_reported(client):
    assert post_view(client) == 503
    wait_until(lambda: "item2vec bind log" in get_events_error(client))
    assert client.get("/recommend", params={"user_id": "7"}).json()["items"]
    assert client.get("/results").status_code == 503


@pytest.mark.parametrize("lose_log", [faults.delete_log, faults.delete_events, faults.delete_all_rows])
def test_a_lost_log_is_reported_until_it_is_bound_again(store, events_db, lose_log):
    with create_client(store, events_db) as client:
        assert post_view(client) == 200
        client.get("/results").raise_for_status()
        lose_log(client.app.service.tracker.log.location)
        assert_loss_is_reported(client)
    with create_client(store, events_db) as client:
        assert_loss_is_reported(client)
        EventLog(store, events_db=events_db).bind_log()
        assert post_view(client) == 200
        wait_until(lambda: not get_events_error(client))


@sqlite_only
def test_a_file_that_was_truncated_between_starts_is_reported(worker, store):
    worker.post_events(make_event("view", "1001", "v"))
    worker.close()
    os.truncate(worker.log.location.file, 0)
    with create_client(store, None) as client:
        assert_loss_is_reported(client)
        EventLog(store).bind_log()
        assert post_view(client) == 200


def test_a_log_whose_events_all_expired_is_not_lost(worker, new_worker):
    worker.post_events(make_event("view", "x", "v"))
    worker.log.update_attribution()
    storage.erasure.delete_expired_batch(worker.log.database, get_time_microseconds() + DAY)
    assert new_worker().post_events(make_event("view", "y", "v")) == 1


@sqlite_only
def test_corruption_detected_by_one_process_is_reported_by_all_until_a_restore(new_worker, store):
    worker = new_worker()
    worker.post_events(worker.make_click("x", "home", "v"))
    worker.log.update_attribution()
    location = worker.log.location
    faults.back_up_log(location)
    worker.close()
    with closing(sqlite3.connect(location.file)) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'item2vec_totals'").fetchone()
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    with location.file.open("r+b") as file:
        file.seek((page - 1) * page_size)
        file.write(bytes(page_size))
    with closing(EventLog(store)) as log:
        for operation in (log.results, log.bind_log):
            with pytest.raises(EventLogError, match=r"damage.*restore a backup"):
                operation()
    other_worker = new_worker()
    other_worker.post_events(make_event("view", "y", "v"))
    other_worker.poll_log()
    assert "damage" in other_worker.error
    other_worker.close()
    shutil.copy(store.parent / "backup.sqlite", location.file)
    assert new_worker().load_shopper("v").session_items == ["x"]


def run_maintenance(worker):
    """Return the items that remain after the worker has started and expired old events."""
    worker.poll_log()
    worker.close()
    return {row.item for row in worker.read_rows()}


def test_the_retention_changes_only_when_keep_events_is_set(new_worker):
    first_worker = new_worker(keep_events=1000)
    first_worker.post_events(make_event("view", "old", "v", time=get_past_time(500)), make_event("view", "new", "v"))
    first_worker.close()
    second_worker = new_worker()
    assert run_maintenance(second_worker) == {"old", "new"}
    late_event = make_event("view", "late", "v", time=get_past_time(900))
    expired_event = make_event("view", "expired", "v", time=get_past_time(1001))
    assert second_worker.post_events(late_event, expired_event) == 1
    second_worker.close()
    assert run_maintenance(new_worker(keep_events=600)) == {"old", "new"}
    assert run_maintenance(new_worker(keep_events=400)) == {"new"}


@pytest.mark.parametrize(("age_days", "expected_retention_days"), [(399, 400), (500, 36_500)])
def test_a_log_with_no_recorded_retention_loses_nothing(new_worker, age_days, expected_retention_days):
    first_worker = new_worker(keep_events=1000)
    first_worker.post_events(make_event("view", "old", "v", time=get_past_time(age_days)))
    first_worker.close()
    faults.execute_sql(first_worker.log.location, "DELETE FROM item2vec_properties WHERE name = 'retention_days'")
    with first_worker.log.database.begin_write() as connection:
        properties.initialize(connection, log_id=None)  # the last step of the migration from a release
    second_worker = new_worker()
    assert run_maintenance(second_worker) == {"old"}
    assert second_worker.log.database.retention_days == expected_retention_days
