"""Erasure of a customer, on both databases."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from item2vec import EventLog, Recommender, Store
from item2vec.events import storage
from item2vec.events.analytics import training_events
from item2vec.events.core.keys import to_unsigned
from item2vec.events.core.rows import DAY, EventKind, get_time_microseconds, make_link_row
from item2vec.index.core.errors import NoModelError
from tests.events import faults
from tests.events.workers import get_past_time, make_event, make_visitor_id, sqlite_only
from tests.support.shops import get_item_ids, republish_version


@pytest.fixture(scope="module")
def frequent_customer(shop):
    return str(pd.read_csv(shop / "orders.csv", dtype=str).customer_id.mode()[0])


def has_personal_list(recommender, user):
    return get_item_ids(recommender.recommend(user_id=user)) != get_item_ids(
        recommender.recommend(user_id="a stranger")
    )


def test_erasure_removes_only_the_events_of_the_customer_and_their_visitors(new_worker):
    worker, other_worker = new_worker(), new_worker()
    worker.log.start_experiment("trial", {"a": {}, "b": {}})
    worker.poll_log()
    for name in ("ann", "bob"):
        worker.serve_list(name)
        worker.post_events(worker.make_click(f"{name}'s", "home", name), make_event("view", f"{name}'s", name, name))
        worker.post_events(make_event("purchase", f"{name}'s", user=name, order_id=name, value=5, id=name))
        worker.post_events(make_event("refund", f"{name}'s", order_id=name, value=1))
    worker.sync_log()
    other_worker.poll_log()
    assert worker.log.forget("ann")["events"] == 4
    worker.post_events(make_event("purchase", "ann's", user="ann", id="ann"))  # a retry
    for reader in (worker, other_worker, new_worker()):
        for name, expected_items, is_erased in (("ann", [], True), ("bob", ["bob's"], False)):
            assert reader.load_shopper(name).session_items == expected_items
            assert reader.get_purchased_items(name) == expected_items
            assert reader.load_shopper(user=name).is_erased == is_erased
    assert not [row for row in worker.read_rows() if "ann" in row.item]
    metrics = worker.log.results()["placements"]["home"]
    assert (metrics["clicks"], metrics["orders"], metrics["revenue"]) == (1, 1, 4)
    assert sum(arm["visitors"] for arm in worker.log.experiment("trial")["arms"].values()) == 1
    assert worker.log.forget("ann")["events"] == 0


def test_only_purchases_after_the_erasure_count(worker):
    worker.post_events(make_event("purchase", "before", user="ann"))
    worker.poll_log()
    worker.log.forget("ann")
    worker.poll_log()
    resent = make_event("purchase", "sent again", "v", "ann", time=get_past_time(1))
    assert worker.post_events(resent, make_event("purchase", "after", user="ann")) == 1
    assert EventKind.LINK not in {row.kind for row in worker.read_rows()}
    assert worker.get_purchased_items("ann") == ["after"]


def test_an_erasure_outlasts_the_expiry_of_events(worker, new_worker):
    worker.post_events(make_event("view", "x", user="ann"))
    worker.log.forget("ann")
    storage.erasure.delete_expired_batch(worker.log.database, get_time_microseconds() + DAY)
    assert EventKind.FORGET not in {row.kind for row in worker.read_rows()}
    assert new_worker().load_shopper(user="ann").is_erased


@sqlite_only
def test_erased_events_leave_no_bytes_in_the_sqlite_files(worker):
    worker.post_events(*(make_event("view", f"other-{n}", n + 1) for n in range(500)))
    worker.post_events(*(make_event("purchase", "embarrassing", "v", "ann", id=n) for n in range(200)))
    worker.log.forget("ann")
    assert b"embarrassing" not in b"".join(file.read_bytes() for file in worker.log.location.file.parent.iterdir())


def test_the_stored_history_stays_hidden_after_a_rollback_and_a_restore(store, frequent_customer, tmp_path):
    republish_version(store)
    backup, running_recommender = shutil.copytree(store, tmp_path / "backup"), Recommender(store)
    assert has_personal_list(running_recommender, frequent_customer)
    EventLog(store).forget(frequent_customer)
    running_recommender.loader.poll_store()
    assert not has_personal_list(running_recommender, frequent_customer)
    Store(store).rollback()
    assert not has_personal_list(Recommender(store), frequent_customer)
    shutil.rmtree(store)
    shutil.copytree(backup, store)
    assert not has_personal_list(Recommender(store), frequent_customer)


def test_erasure_in_a_nonexistent_store_fails_and_creates_nothing(tmp_path):
    with pytest.raises(NoModelError):
        EventLog(tmp_path / "typo").forget("ann")
    assert not list(tmp_path.iterdir())


def post_orders(worker, *names):
    for name in names:
        worker.serve_list(name, name)
        worker.post_events(worker.make_click(f"{name}'s", "home", name, time=get_past_time(0, 60)))
        worker.post_events(
            make_event("purchase", f"{name}'s", name, name, order_id=name, value=5, time=int(get_past_time()))
        )
    worker.sync_log()


def count_visitors(log):
    return sum(arm["visitors"] for arm in log.experiment("trial")["arms"].values())


RESTORED_LOG_READERS = {
    "results": lambda worker: worker.get_attributed_totals() == {"home": (1, 5)},
    "experiment": lambda worker: count_visitors(worker.log) == 1,
    "history": lambda worker: (worker.get_purchased_items("ann"), worker.get_purchased_items("bob")) == ([], ["bob's"]),
    "training": lambda worker: (
        training_events.read_training_events(worker.log, include_unauthenticated=True).item_ids == ["bob's"]
    ),
}


@pytest.mark.parametrize("reader", RESTORED_LOG_READERS)
def test_an_erasure_is_reapplied_to_a_restored_log(worker, new_worker, reader):
    worker.log.start_experiment("trial", {"a": {}, "b": {}})
    worker.poll_log()
    post_orders(worker, "ann", "bob")
    worker.close()
    faults.back_up_log(worker.log.location)
    assert worker.log.forget("ann")["events"] == 2
    faults.restore_log(worker.log.location)
    assert RESTORED_LOG_READERS[reader](new_worker())


def test_a_running_worker_reapplies_an_erasure_and_keeps_later_purchases(worker):
    post_orders(worker, "ann")
    faults.back_up_log(worker.log.location)
    worker.log.forget("ann")
    assert worker.get_purchased_items("ann") == []
    faults.restore_log(worker.log.location)
    worker.post_events(*(make_event("purchase", item, user="ann") for item in "abcd"))
    assert worker.get_purchased_items("ann") == list("abcd")
    assert not [row for row in worker.read_rows() if "ann" in row.item]


def test_an_erasure_that_a_release_recorded_without_a_time_is_reapplied_once(worker, new_worker, store):
    post_orders(worker, "ann")
    worker.close()
    hasher = worker.log.get_hasher()
    (store / "forgotten").write_text(
        f"{to_unsigned(hasher.hash_customer('ann')):016x} {to_unsigned(hasher.hash_customer('')):016x}\n"
    )
    assert new_worker().get_purchased_items("ann") == []
    worker.post_events(make_event("purchase", "after", user="ann"))
    assert new_worker().get_purchased_items("ann") == ["after"]


def test_earlier_events_are_dropped_from_a_worker_that_has_not_read_the_erasure(worker, new_worker):
    worker.log.start_experiment("trial", {"a": {}, "b": {}})
    worker.poll_log()
    worker.post_events(make_event("view", "known", "phone", "ann"))
    before_erasure = get_time_microseconds()
    new_worker().log.forget("ann")
    hasher = worker.log.get_hasher()
    phone, ann = hasher.hash_visitor(make_visitor_id("phone")), hasher.hash_customer("ann")
    worker.writer.enqueue_exposure("trial", phone, "a", before_erasure)
    worker.writer.enqueue_link(make_link_row(phone, ann, before_erasure))
    worker.post_events(
        make_event("purchase", "earlier", "laptop", "ann", time=get_past_time(1)),
        make_event("view", "earlier", "laptop", time=get_past_time(1)),
        make_event("view", "earlier", "phone", time=get_past_time(1)),
        make_event("purchase", "later", user="ann"),
        make_event("view", "unrelated", "other", time=get_past_time(1)),
    )
    worker.sync_log()
    assert {row.item for row in worker.read_rows() if row.kind < EventKind.LINK} == {"later", "unrelated"}
    assert [row for row in worker.read_rows() if row.kind == EventKind.LINK and row.shopper != ann] == []
    assert count_visitors(worker.log) == 0


def test_concurrent_erasures_subtract_a_click_once(worker, new_worker):
    post_orders(worker, "ann", "bob")
    with ThreadPoolExecutor() as pool:
        responses = pool.map(lambda eraser: eraser.log.forget("ann"), [new_worker() for _ in range(4)])
    assert sum(response["events"] for response in responses) == 2
    assert worker.log.results()["placements"]["home"]["clicks"] == 1
