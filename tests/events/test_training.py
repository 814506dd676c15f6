"""Training from the event log, and the exclusion of erased customers from training."""

import shutil
from contextlib import closing

import pandas as pd
import pytest

import item2vec
from item2vec import EventLog, InputError, Recommender
from item2vec.events.core.settings import IntakeSettings
from item2vec.trainer.core.settings import TrainSettings
from item2vec.trainer.ingestion.orders.event_log import load_event_log_inputs
from item2vec.trainer.ingestion.orders.reader import read_events
from tests.events.workers import ManualTracker, get_past_time, make_event, sqlite_only
from tests.support.processes import run_cli
from tests.support.shops import get_item_ids, make_clustered_orders, measure_purity, read_store_files

LAST_WEEK = pd.Timestamp(int(get_past_time(7)), unit="s")
EXPORT = pd.DataFrame(
    {"order_id": ["#1", "#1", "#2"], "sku": ["a", "b", "c"], "email": ["Ann@x.org", "Ann@x.org", "bob@x.org"]}
).assign(created_at=LAST_WEEK)


def read_sentences(worker, export=(), **options):
    """Return a map from each training sentence to its customer index, and the ingestion report."""
    settings = TrainSettings(store=worker.settings.store, events_db=worker.settings.events_db, **options)
    erasure_filter, log_rows = load_event_log_inputs(export, settings)
    events = read_events(export, settings, erasure_filter=erasure_filter, supplement=log_rows)
    item_ids = events.items["item_id"].to_pylist()
    sentences = ["".join(item_ids[item] for item in events.sentences[n]) for n in range(len(events.sentences))]
    return dict(zip(sentences, events.sentences.users.tolist(), strict=True)), events.report


def test_an_order_in_both_the_log_and_the_export_counts_once_and_a_refunded_line_is_omitted(worker):
    worker.post_events(*(make_event("purchase", item, user="ann@x.org", order_id=1) for item in "ab"))
    for item in "def":
        worker.post_events(make_event("purchase", item, user="ann@x.org", order_id=3))
    worker.post_events(
        make_event("refund", "f", user="ann@x.org"), make_event("purchase", "g", "guest", time=int(get_past_time()))
    )
    sentences, report = read_sentences(worker, EXPORT, with_events=True)
    assert sentences == {"ab": 0, "c": 1, "de": 0, "g": -1}
    assert (report["event_log"], report["order"]) == ({"purchases": 3, "also_in_export": 2, "browsing": 0}, "set")
    assert read_sentences(worker, EXPORT)[0].keys() == {"ab", "c"}


@sqlite_only
@pytest.mark.parametrize("missing_columns", [[], ["order_id"], ["created_at"]])
def test_orders_with_different_ids_are_matched_by_customer_items_and_day(worker, missing_columns):
    worker.post_events(
        *(make_event("purchase", item, user="ann@x.org", order_id="gid/9", time=get_past_time(7.2)) for item in "ab")
    )
    worker.post_events(*(make_event("purchase", item, user="ann@x.org", order_id="gid/10") for item in "ad"))
    sentences, report = read_sentences(worker, EXPORT.drop(columns=missing_columns), with_events=True)
    assert (sentences.keys(), report["orders"]) == ({"ab", "c", "ad"}, 3)


@sqlite_only
def test_sessions_have_no_customer_and_unauthenticated_ones_need_their_option(worker):
    worker.post_events(
        make_event("view", "x", "v", "bob@x.org", time=get_past_time(1)),
        make_event("view", "y", "v"),
        make_event("cart", "z", "v"),
    )
    worker.post_events(*(make_event("view", item, "bot") for item in ("p", "q", "1e+10")), unauthenticated=True)
    assert read_sentences(worker, EXPORT, with_events=True)[0] == {"ab": 0, "c": 1, "x": -1, "yz": -1}
    assert read_sentences(worker, with_keyless_events=True)[0].keys() == {"x", "yz", "pq"}
    assert read_sentences(worker, EXPORT, with_events=True, event_weight=["view=0", "cart=0"])[0].keys() == {"ab", "c"}


def test_an_erased_customers_orders_are_left_out_of_an_old_export(worker, store):
    worker.log.forget("ann@x.org")
    if worker.settings.events_db:  # a trainer on another machine has only the database
        (store / "forgotten").unlink()
        shutil.rmtree(store.with_name(store.name + "-events"))
    sentences, report = read_sentences(worker, EXPORT)
    assert (sentences.keys(), report["dropped"]) == ({"c"}, {"customer asked for erasure": 2})
    with pytest.raises(InputError, match="another secret"):
        read_sentences(worker, EXPORT, user_secret="new")


@sqlite_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "or --with-events"),
        ({"with_events": True}, "nothing to learn"),
        ({"with_events": True, "ray": "x"}, "--ray"),
    ],
)
def test_invalid_event_options_raise_an_explanatory_error(worker, options, message):
    with pytest.raises(InputError, match=message):
        read_sentences(worker, **options)


def test_a_shop_with_no_export_trains_from_its_events(tmp_path, postgres_log):
    store, orders = tmp_path / "store", make_clustered_orders(2000)
    lines = [
        make_event("purchase", sku, user=order % 300 + 1, order_id=order + 1, time=get_past_time(0, 2000 - order))
        for order, sku in orders.values.tolist()
    ]
    with closing(ManualTracker(IntakeSettings(store=str(store), events_db=postgres_log))) as worker:
        for start in range(0, len(lines), 1000):
            worker.post_events(*lines[start : start + 1000])
    process = run_cli("train", "--with-events", "--store", store, "--events-db", postgres_log, "--threads", 1)
    assert "The event log gave 8,000 purchases" in process.stdout
    assert b"hunter2" not in b"".join(read_store_files(store).values())
    recommender = Recommender(store)
    assert measure_purity(recommender, set(orders.sku)) > 0.95
    expected_items = set(orders.sku[orders.order_id % 300 == 6])
    assert set(get_item_ids(recommender.popular(100, user_id="7", purchased="only"))) == expected_items
    EventLog(store, events_db=postgres_log).forget("7")
    assert item2vec.train(store=store, with_events=True, events_db=postgres_log, threads=1)["data"]["customers"] == 299
