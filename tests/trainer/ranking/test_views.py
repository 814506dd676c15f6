"""Views, clicks and carts are used in training, but are never reported as sales."""

import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import item2vec
from item2vec import Recommender
from item2vec.events.core.settings import IntakeSettings
from tests.events.workers import ManualTracker, make_event
from tests.support.shops import get_item_ids, make_clustered_orders

DAY_SECONDS = 86400
END_TIME = int(time.time()) - DAY_SECONDS


def build_purchases():
    return make_clustered_orders(120, group_count=2).assign(
        user_id=lambda rows: "c" + (rows.order_id % 30).astype(str),
        event="purchase",
        time=lambda rows: pd.to_datetime(END_TIME - rows.order_id * DAY_SECONDS // 4, unit="s"),
    )


def build_views():
    """Return 200 visits of the last day to `viewed` and `g0-0`."""
    lines = [(1000 + visit, sku, f"c{visit}", "view") for visit in range(200) for sku in ("viewed", "g0-0")]
    views = pd.DataFrame(lines, columns=["order_id", "sku", "user_id", "event"])
    return views.assign(time=pd.to_datetime(END_TIME, unit="s"))


def train_recommender(export, store, **settings):
    item2vec.train(export, store, threads=1, epochs=5, **settings)
    return Recommender(store)


def get_scores(response):
    return {item["item_id"]: item["score"] for item in response["items"]}


@pytest.mark.parametrize("settings", [{}, {"order": "sequence"}, {"event_weight": ["view=2"]}])
def test_exported_views_do_not_count_as_sales(tmp_path, settings):
    purchases = build_purchases()
    expected = train_recommender(purchases, tmp_path / "purchases")
    recommender = train_recommender(pd.concat([purchases, build_views()]), tmp_path / "mixed", **settings)

    assert get_scores(recommender.popular(100)) == pytest.approx(get_scores(expected.popular(100)) | {"viewed": 0})
    assert get_item_ids(recommender.trending(5)) == get_item_ids(expected.trending(5))
    purchased = set(purchases.sku[purchases.user_id == "c1"])
    assert set(get_item_ids(recommender.popular(100, user_id="c1", purchased="only"))) == purchased
    assert get_item_ids(recommender.popular(100, user_id="c199", purchased="only")) == []

    orders = purchases.groupby("sku").order_id.agg(set).to_dict() | {"viewed": set()}
    model = recommender.snapshot.model
    item_ids, tables = model.product_table.ids.to_pylist(), model.ranker.tables
    assert tables.orders.tolist() == [len(orders[item_id]) for item_id in item_ids]
    pairs = zip(np.repeat(item_ids, np.diff(tables.pair_offsets)), tables.pair_rows, strict=True)
    assert tables.pair_orders.tolist() == [len(orders[item_id] & orders[item_ids[row]]) for item_id, row in pairs]
    reasons = {item["item_id"]: item["explain"] for item in recommender.recommend(["g0-0"], 20, explain=True)["items"]}
    assert reasons["viewed"] == {"signal": "viewed_together", "item_id": "g0-0"}


def test_purchases_may_occur_only_in_the_held_out_period(tmp_path):
    export = make_clustered_orders(1000, group_count=2).assign(user_id=lambda rows: rows.order_id % 30 + 1)
    export["event"] = np.where(export.order_id == 999, "purchase", "view")
    scores = get_scores(train_recommender(export, tmp_path).popular(100))
    assert {item_id for item_id, score in scores.items() if score} == set(export.sku[export.order_id == 999])


def test_without_purchases_views_rank_the_items(tmp_path):
    recommender = train_recommender(pd.concat([build_purchases().assign(event="cart"), build_views()]), tmp_path)
    assert get_item_ids(recommender.popular(2)) == ["g0-0", "viewed"]
    assert set(get_item_ids(recommender.popular(100, user_id="c199", purchased="only"))) == {"g0-0", "viewed"}


def test_a_custom_event_type_with_weight_one_is_a_purchase(tmp_path):
    export = pd.concat([build_purchases().assign(event="paid_in_store"), build_views()])
    recommender = train_recommender(export, tmp_path, event_column="event", event_weight=["paid_in_store=1"])
    assert get_scores(recommender.popular(100))["viewed"] == 0


def test_logged_views_are_not_sales_and_an_exported_view_does_not_deduplicate_a_logged_purchase(tmp_path):
    store, export = tmp_path / "store", pd.concat([build_purchases(), build_views()])
    with closing(ManualTracker(IntakeSettings(store=str(store)))) as worker:
        worker.post_events(
            *(make_event("view", item, f"v{n}", time=END_TIME) for n in range(400) for item in ("logged", "g1-0"))
        )
        worker.post_events(make_event("purchase", "viewed", user="c199", order_id="x", time=END_TIME))
    recommender = train_recommender(export, store, with_events=True)
    assert get_scores(recommender.popular(100))["logged"] == 0
    assert get_item_ids(recommender.popular(100, user_id="c199", purchased="only")) == ["viewed"]
