"""A logged purchase is in its customer's history once, whether or not the version's export has it."""

import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import item2vec
from item2vec import EventLog, Recommender
from item2vec.events.core.settings import IntakeSettings
from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.pipeline.query import resolve_history
from item2vec.index.pipeline.requests.activity import RealtimeActivity
from item2vec.index.pipeline.requests.options import ListOptions
from item2vec.index.ranking.history import ORDER_SHARE, ORDERS_SINCE
from item2vec.index.retrieval.trending import LivePurchases
from tests.events.workers import ManualTracker, make_event
from tests.support.shops import get_item_ids, make_clustered_orders

HOUR, DAY = 3600, 86400
COLUMNS = ["order_id", "sku", "user_id", "time"]
# The export's UTC offset in hours, and the unit to which it truncates times.
TIME_FORMATS = [(0, "s"), (14, "s"), (-11, "s"), (0, "D"), (10, "D"), (-8, "D")]


def build_export(lines, end, utc_offset=0, precision="s"):
    """Return 30 days of guests' orders up to `end`, and `lines`, in local times with no offset."""
    guests = make_clustered_orders(120, group_count=2).assign(
        user_id="", time=lambda rows: end - rows.order_id * DAY // 4
    )
    export = pd.concat([guests.astype({"order_id": str}), pd.DataFrame(lines, columns=COLUMNS)])
    local_times = pd.to_datetime(export.time.astype(float) + utc_offset * HOUR, unit="s")
    return export.assign(time=local_times.dt.floor(precision))


def train_model(export, store, **settings):
    item2vec.train(export, store, threads=1, epochs=5, **settings)
    return Recommender(store).snapshot.model


def get_history(model, purchases):
    """Return the order count, and each item's (order count, orders since) for the customer `ann`."""
    history = resolve_history(model, ListOptions(user_id="ann"), RealtimeActivity(purchases=purchases))
    values = decode_bfloat16_array(history.values)
    counts = np.rint(values[:, ORDER_SHARE] * (history.order_count + 1))
    item_ids = model.product_table.ids.take(history.rows).to_pylist()
    return history.order_count, dict(zip(item_ids, zip(counts, values[:, ORDERS_SINCE], strict=True), strict=True))


@pytest.mark.parametrize(("utc_offset", "precision"), TIME_FORMATS)
def test_each_purchase_counts_once_in_any_time_zone(tmp_path, utc_offset, precision):
    now = int(time.time())
    # (age in seconds, items, is in the export, is in the log)
    orders = [
        (400 * DAY, ["g0-0", "g0-1"], True, True),
        (25 * DAY, ["g0-0", "g0-2"], True, False),
        (20 * DAY, ["g0-0", "g0-3"], True, True),
        (15 * DAY, ["g0-1", "g1-0"], False, True),
        (8 * DAY, ["g0-0", "g1-1"], True, True),
        (4 * DAY, ["g0-0", "g1-2"], False, True),
        (2 * HOUR, ["g1-3"], True, True),
        (HOUR, ["g1-4"], False, True),
        (-60, ["g1-3"], False, True),
    ]
    lines = [(f"a{age}", item, "ann", now - age) for age, items, exported, _ in orders for item in items if exported]
    logged = [(item, now - age) for age, items, _, is_logged in orders for item in items if is_logged]
    model = train_model(build_export(lines, now - HOUR, utc_offset, precision), tmp_path)
    logged[-1] = ("g1-3", int(time.time()) + 2)

    order_count, items = get_history(model, logged)
    all_items = [item for _, order_items, _, _ in orders for item in order_items]
    assert order_count == len(orders)
    assert {item: count for item, (count, _) in items.items()} == {item: all_items.count(item) for item in all_items}
    assert [items[item][1] for item in ("g0-3", "g1-0", "g1-1", "g1-2", "g1-4", "g1-3")] == [6, 5, 4, 3, 1, 0]


@pytest.mark.parametrize("variant", ["no times", "by customer", "a mistyped date"])
def test_each_purchase_counts_once_without_usable_times(tmp_path, variant):
    now = int(time.time())
    lines = [("a1", "g0-0", "ann", now - 9 * DAY), ("a2", "g0-1", "ann", now - 3 * DAY)]
    if variant == "a mistyped date":
        lines.append(("z", "g0-0", "", now + 3000 * DAY))
    export = build_export(lines, now - DAY)
    if variant == "no times":
        export = export.drop(columns="time")
    model = train_model(export, tmp_path, sentences="user" if variant == "by customer" else "session")
    logged = [("g0-0", now - 9 * DAY), ("g0-1", now - 3 * DAY), ("g1-0", now - 2 * DAY)]
    assert {item: count for item, (count, _) in get_history(model, logged)[1].items()} == {
        "g0-0": 1,
        "g0-1": 1,
        "g1-0": 1,
    }


def test_a_purchase_survives_a_retraining_whose_export_lacks_it(tmp_path):
    store, now = tmp_path / "store", int(time.time())
    lines = [("a1", "g0-0", "ann", now - 9 * DAY)]
    train_model(build_export(lines, now - 3 * DAY), store)
    with closing(ManualTracker(IntakeSettings(store=str(store)))) as worker:
        worker.post_events(make_event("purchase", "g1-0", user="ann", order_id="a2", time=now - 2 * DAY))
    train_model(build_export(lines, now - HOUR), store, force=True)
    recommender = EventLog(store).recommender()
    assert set(get_item_ids(recommender.popular(100, user_id="ann", purchased="only"))) == {"g0-0", "g1-0"}
    assert "g1-0" not in get_item_ids(recommender.recommend(k=100, user_id="ann", purchased="exclude"))


def get_trending_ids(model, item_id, purchase_time):
    """Return what is trending after 50 different buyers bought `item_id` at `purchase_time`."""
    rows = np.full(50, model.product_table.id_index.get_row(item_id))
    trend = model.trending.rank_with_purchases(
        LivePurchases(rows, np.arange(50, dtype=np.uint64), np.full(50, purchase_time))
    )
    return model.product_table.ids.take(trend.rows).to_pylist()


def test_live_purchases_trend_when_the_export_is_ahead_of_utc(tmp_path):
    model = train_model(build_export([], int(time.time()) - HOUR, utc_offset=10), tmp_path)
    assert get_trending_ids(model, "g0-0", time.time() + 1) == ["g0-0"]


def test_the_last_day_of_a_date_only_export_does_not_trend_twice(tmp_path):
    noon = (int(time.time()) // DAY - 2) * DAY + 12 * HOUR
    model = train_model(build_export([], noon, precision="D"), tmp_path)
    assert get_trending_ids(model, "g0-0", noon) == []
    assert get_trending_ids(model, "g0-0", noon + DAY) == ["g0-0"]
