"""Storage, ordering, expiry, caches and rate limits of the event log, on both databases."""

import itertools
import re
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Select

from item2vec import EventLog
from item2vec.events import storage
from item2vec.events.core.errors import EventLogError, TooManyEventsError
from item2vec.events.core.keys import IdHasher
from item2vec.events.core.rows import EventKind, EventRow, get_time_microseconds
from item2vec.events.core.settings import IntakeSettings
from item2vec.events.realtime import rate_limiter, recent_activity
from item2vec.events.storage import schema
from item2vec.index.core.errors import InputError
from tests.events.workers import ManualTracker, get_past_time, make_event, make_visitor_id, sqlite_only
from tests.support.processes import find_free_port, wait_until


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_match_the_schema(worker):
    with worker.log.database.open_connection() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_log_from_a_newer_release_is_refused(new_worker):
    with new_worker().log.database.begin_write() as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '99'")
    with pytest.raises(EventLogError, match="newer item2vec"):
        new_worker().log.results()


def test_an_event_round_trips_through_the_database(worker):
    item = "ü \"'\\ 漢 \U0001f600 [1]"
    worker.post_events(
        make_event("purchase", item, "a", "7", order_id=1, value=123456.78, time="2026-12-01T10:00:00.123456+01:00")
    )
    row = worker.read_rows()[0]
    assert (row.kind, row.item, row.value, row.time) == (EventKind.PURCHASE, item, 123456.78, 1796115600123456)
    assert (row.shopper, row.customer) == (
        worker.log.get_hasher().hash_visitor(make_visitor_id("a")),
        worker.log.get_hasher().hash_customer("7"),
    )


@sqlite_only
def test_lookups_by_shopper_or_order_use_an_index(worker):
    modules = (storage.attribution, storage.journal)
    queries = [value for module in modules for value in vars(module).values() if isinstance(value, Select)]
    with worker.log.database.open_connection() as connection:
        statements = [sql for query in queries if "item2vec_events" in (sql := str(query.compile(connection)))]
        lookups = [sql for sql in statements if "json_each" in sql]
        assert len(lookups) >= 7
        for sql in lookups:
            plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", (1,) * sql.count("?")).all()
            assert re.search(r"item2vec_events_\w+ \((shopper|customer|order)=", str(plan)), sql


def test_the_same_id_counts_once_in_a_batch_in_a_retry_and_across_workers(new_worker):
    workers, events = [new_worker() for _ in range(3)], [make_event("view", "x", "a", id=n % 50) for n in range(100)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.post_events(*events), 2 * workers))
    assert len(workers[0].read_rows()) == 50


def test_similar_event_ids_have_different_keys():
    ids = {"".join(characters) for length in range(1, 7) for characters in itertools.product("\0\1a1é", repeat=length)}
    assert len(set(map(IdHasher(b"secret").hash_event, ids))) == len(ids)


def test_an_unauthenticated_sender_cannot_claim_a_purchases_id(worker):
    worker.post_events(*2 * [make_event("view", "x", "thief", id="order-1")], unauthenticated=True)
    worker.post_events(make_event("purchase", "y", user="7", id="order-1"))
    assert [row.item for row in worker.read_rows()] == ["x", "y"]


def test_a_slow_commit_is_not_skipped_by_a_consumer(new_worker):
    """PostgreSQL assigns `seq` before the commit, so a consumer that read a later row would miss the slow one."""
    slow_worker, fast_worker, reader = new_worker(), new_worker(), new_worker()
    fast_worker.post_events(make_event("view", "first", "a"))
    later_commit = threading.Thread(target=fast_worker.post_events, args=[make_event("view", "quick", "a")])
    visitor_key = slow_worker.log.get_hasher().hash_visitor(make_visitor_id("a"))
    with slow_worker.log.database.begin_write() as connection:
        storage.journal.append_rows(
            connection, [EventRow(EventKind.VIEW, get_time_microseconds(), visitor_key, item="slow")]
        )
        later_commit.start()
        later_commit.join(0.3)
        assert reader.load_shopper("a").session_items == ["first"]
    later_commit.join()
    assert reader.load_shopper("a").session_items == ["first", "slow", "quick"]


def test_a_late_worker_loads_the_same_state_as_a_running_one(new_worker, monkeypatch):
    running_worker = new_worker()
    running_worker.post_events(make_event("view", "x", "a"))
    running_worker.poll_log()
    for start in range(0, 12_000, 1000):  # more than one page, with few distinct timestamps
        running_worker.post_events(
            *(make_event("view", f"i{n % 7}", f"v{n % 100}") for n in range(start, start + 1000))
        )
    running_worker.post_events(
        make_event("purchase", "x", user="7", order_id=1), make_event("purchase", "y", user="7", order_id=1)
    )
    running_worker.post_events(make_event("refund", "x", order_id=1))
    late_worker = new_worker()
    for worker in (running_worker, late_worker):
        assert worker.load_shopper("v99").session_items == [f"i{n % 7}" for n in range(11_399, 12_000, 100)]
        assert worker.load_shopper("a").session_items == ["x"]
        assert worker.get_purchased_items("7") == ["y"]


def test_old_events_expire_with_their_totals(new_worker):
    worker_30_days = new_worker(keep_events=30)
    assert worker_30_days.post_events(make_event("view", "ancient", "a", time=get_past_time(31))) == 0
    for days in (20, 1):
        worker_30_days.post_events(worker_30_days.make_click(f"{days}", "home", user="7", time=get_past_time(days, 5)))
        worker_30_days.post_events(make_event("purchase", f"{days}", user="7", value=days, time=get_past_time(days)))
    assert worker_30_days.get_attributed_totals() == {"home": (2, 21)}
    worker_10_days = new_worker(keep_events=10)
    assert worker_10_days.get_purchased_items("7") == ["1"]
    wait_until(lambda: worker_30_days.get_attributed_totals() == {"home": (1, 1)})
    assert {row.item for row in worker_30_days.read_rows()} == {"1"}


@sqlite_only
def test_no_file_is_created_before_the_first_write(worker, store):
    assert worker.log.results()["placements"] == {}
    assert worker.log.experiments() == []
    worker.load_shopper("a")
    worker.serve_list("a", unauthenticated=True)
    worker.close()
    assert list(store.parent.iterdir()) == [store]


@sqlite_only
def test_the_file_is_private_and_outside_the_store_and_contains_no_raw_id(worker, store):
    worker.post_events(
        make_event("purchase", "x", "secret-visitor", "ann@example.com", id="event-id", order_id="order-id")
    )
    files = list(store.with_name(store.name + "-events").glob("events.sqlite*"))
    assert {file.stat().st_mode & 0o007 for file in files} == {0}
    content = b"".join(file.read_bytes() for file in files)
    assert not any(text in content for text in (b"secret-visitor", b"ann@", b"event-id", b"order-id"))


@sqlite_only
def test_a_backup_can_be_restored_in_place_of_a_deleted_file(new_worker, tmp_path):
    worker = new_worker()
    worker.post_events(make_event("view", "x", "a"), make_event("view", "y", "a"))
    assert worker.load_shopper("a").session_items == ["x", "y"]
    file = worker.log.location.file
    sqlite3.connect(file).execute("VACUUM INTO ?", [str(tmp_path / "backup.sqlite")]).connection.close()
    worker.post_events(make_event("view", "z", "a"))
    worker.close()
    shutil.rmtree(file.parent)
    file.parent.mkdir()
    shutil.copy(tmp_path / "backup.sqlite", file)
    assert new_worker().load_shopper("a").session_items == ["x", "y"]


@pytest.mark.parametrize("kind", ["bucket", "volume root"])
def test_a_store_with_no_sibling_directory_needs_events_db(kind, postgres_log, tmp_path, monkeypatch, request):
    if kind == "bucket":
        request.getfixturevalue("s3")
        location = "s3://shop/without-log"
    else:
        monkeypatch.setattr(Path, "is_mount", lambda path: path == tmp_path.resolve())
        location = str(tmp_path)
    with pytest.raises(EventLogError, match="--events-db"):
        ManualTracker(IntakeSettings(store=location, user_secret="s")).post_events(make_event("view", "x", "v"))
    with closing(ManualTracker(IntakeSettings(store=location, user_secret="s", events_db=postgres_log))) as worker:
        assert worker.post_events(make_event("view", "x", "v")) == 1


@pytest.mark.parametrize("password", ["hunter2", "x@hunter2"])
def test_the_error_for_an_unreachable_database_omits_the_password(store, password):
    with pytest.raises(EventLogError) as error_info:
        EventLog(store, events_db=f"postgresql://shop:{password}@127.0.0.1:{find_free_port()}/shop").results()
    assert "hunter2" not in str(error_info.value)


@sqlite_only
class TestRealtimeState:
    def test_a_session_is_sorted_by_time_and_ends_after_the_timeout(self, worker):
        age_seconds = {"yesterday": 80_000, "b": 1500, "a": 3000, "c": 10}
        worker.post_events(
            *(make_event("view", item, "v", time=get_past_time(0, age)) for item, age in age_seconds.items())
        )
        worker.post_events(make_event("cart", "a", "v"), make_event("view", "old", "gone", time=get_past_time(0, 2000)))
        assert worker.load_shopper("v").session_items == ["b", "c", "a"]
        assert worker.load_shopper("gone").session_items == []

    def test_a_visitor_id_gives_no_access_to_purchases(self, worker):
        worker.post_events(make_event("view", "seen", "v", "7"), make_event("purchase", "secret", "v", "7"))
        worker.post_events(make_event("purchase", "as a guest", "v"), make_event("view", "elsewhere", "other", "7"))
        shopper = worker.load_shopper("v")
        assert (shopper.session_items, shopper.purchases, shopper.customer) == (["seen"], (), None)
        assert worker.load_shopper(user="7").session_items == ["seen", "elsewhere"]

    def test_customer_ids_and_visitor_ids_have_separate_namespaces(self, worker):
        worker.post_events(make_event("view", "seen", user=make_visitor_id("v")))
        assert worker.load_shopper("v").session_items == []

    def test_only_a_full_refund_removes_a_purchase_from_the_history(self, worker):
        worker.post_events(make_event("refund", "early", order_id=1))
        worker.post_events(
            *(make_event("purchase", item, user="7", order_id=1, value=10) for item in ("early", "a", "b", "c"))
        )
        worker.post_events(make_event("refund", "a", user="7"), make_event("refund", "b", order_id=1, value=4))
        assert worker.get_purchased_items("7") == ["b", "c"]

    def test_all_lines_of_an_order_get_its_earliest_time(self, worker):
        start_time = int(get_past_time(0, 100))
        for item, order, time in (("c", 1, start_time + 9), ("a", 1, start_time), ("b", 2, start_time + 5)):
            worker.post_events(make_event("purchase", item, user="7", order_id=order, time=time))
        assert worker.load_shopper(user="7").purchases == (("a", start_time), ("c", start_time), ("b", start_time + 5))

    def test_full_caches_evict_the_oldest_entries(self, worker, monkeypatch):
        monkeypatch.setattr(recent_activity, "MAX_SESSION_ENTRIES", 300)
        monkeypatch.setattr(recent_activity, "MAX_HISTORY_ROWS", 100)
        worker.post_events(*(make_event(kind, "x", user=n) for n in range(300) for kind in ("view", "purchase")))
        shoppers = [worker.load_shopper(user=str(n)) for n in range(300)]
        expected = [False] * 200 + [True] * 100
        assert [bool(shopper.session_items) for shopper in shoppers] == expected
        assert [bool(shopper.purchases) for shopper in shoppers] == expected

    def test_a_long_session_keeps_its_last_items(self, worker):
        worker.post_events(*(make_event("view", f"{n // 2}", "v") for n in range(200)))
        assert worker.load_shopper("v").session_items == [str(n) for n in range(90, 100)]


@sqlite_only
class TestUnauthenticatedLimits:
    @pytest.fixture(autouse=True)
    def disable_rate_limit_reset(self, monkeypatch):
        monkeypatch.setattr(rate_limiter, "HOUR", 10**15)

    def test_each_visitor_has_an_hourly_limit(self, worker):
        worker.post_events(*1000 * [make_event("view", "x", "bot")], unauthenticated=True)
        with pytest.raises(TooManyEventsError, match="A visitor"):
            worker.post_events(make_event("view", "x", "bot"), unauthenticated=True)
        worker.post_events(make_event("view", "x", "human"), unauthenticated=True)
        worker.post_events(make_event("view", "x", "bot"))

    def test_the_total_limit_is_shared_by_all_workers(self, new_worker):
        first_worker, second_worker = new_worker(track_limit=100), new_worker(track_limit=100)
        first_worker.post_events(make_event("view", "x", "keyed"))
        second_worker.poll_log()
        first_worker.post_events(*(make_event("view", "x", n) for n in range(1, 101)), unauthenticated=True)
        second_worker.poll_log()
        for worker in (first_worker, second_worker):
            with pytest.raises(TooManyEventsError, match="--track-limit"):
                worker.post_events(make_event("view", "x", "late"), unauthenticated=True)
        assert len(first_worker.read_rows()) == 101

    def test_a_long_unknown_item_id_is_rejected(self, worker):
        with pytest.raises(InputError, match=r"events\.0\.item_id"):
            worker.post_events(make_event("view", "x" * 65, "v"), unauthenticated=True)

    def test_excess_placements_are_counted_as_other(self, new_worker):
        worker = new_worker(track=True)
        for n in range(300):
            worker.serve_list("v", placement=f"made-up-{n}", unauthenticated=True)
        worker.serve_list("v", placement="the-shops-own")
        worker.sync_log()
        placements = worker.log.results()["placements"]
        assert (len(placements), placements["other"]["lists"], placements["the-shops-own"]["lists"]) == (102, 200, 1)
