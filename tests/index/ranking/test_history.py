"""Purchase histories, repurchase timing, and time decay."""

import json

import numpy as np
import pandas as pd
import pytest

import item2vec
from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.pipeline.serialization.explanations import explain_ranked_entries
from item2vec.index.ranking.history import NO_HISTORY
from tests.support.shops import make_clustered_orders

START = pd.Timestamp("2026-01-01")


def make_orders(user, days_and_items):
    lines = [(f"{user}-{day}", sku, user, day) for day, skus in days_and_items for sku in skus]
    return pd.DataFrame(lines, columns=["order_id", "sku", "user_id", "day"])


def train_recommender(lines, store):
    item2vec.train(lines.assign(time=START + pd.to_timedelta(lines.day, "D")).drop(columns="day"), store, threads=1)
    return item2vec.Recommender(store)


def make_guest_orders(days):
    return (
        make_clustered_orders(100, group_count=2)
        .assign(user_id="", day=lambda rows: rows.order_id * days // 99)
        .astype({"order_id": str})
    )


def get_history_by_id(model, history):
    return dict(
        zip(model.product_table.ids.take(history.rows).to_pylist(), decode_bfloat16_array(history.values), strict=True)
    )


@pytest.mark.parametrize("exported_order_count", [2, 0], ids=["existing customer", "new customer"])
def test_extending_a_history_matches_retraining_on_the_same_purchases(exported_order_count, tmp_path):
    orders = [(10, ["g0-0", "g0-1"]), (40, ["g0-0", "g0-2"]), (105, ["g0-1", "g1-0"]), (120, ["g0-0", "g1-0", "g1-0"])]
    before = train_recommender(
        pd.concat([make_guest_orders(100), make_orders("ann", orders[:exported_order_count])]), tmp_path / "before"
    ).snapshot.model
    after = train_recommender(
        pd.concat([make_guest_orders(100), make_orders("ann", orders)]), tmp_path / "after"
    ).snapshot.model
    logged_orders = make_orders("ann", orders[exported_order_count:]).sample(frac=1, random_state=0)
    history = before.ranker.extend_history(
        before.ranker.get_history(before.customers.find_customer("ann")),
        before.product_table.id_index.get_known_rows(list(logged_orders.sku)),
        START.timestamp() + 86400 * logged_orders.day.to_numpy(),
    )
    extended, trained = get_history_by_id(before, history), get_history_by_id(after, after.ranker.get_history(0))
    assert (history.order_count, extended.keys()) == (4, trained.keys())
    for item, values in trained.items():
        np.testing.assert_allclose(extended[item], values, rtol=0.02, atol=1e-3, err_msg=item)


def test_a_logged_purchase_gives_a_new_customer_related_items(trained):
    snapshot = item2vec.Recommender(trained).snapshot
    model, ranker = snapshot.model, snapshot.model.ranker
    categories = np.array(model.product_table.products["category"].to_pylist())
    purchase_times = np.array([model.version.manifest.data.newest_event + 60])
    category_matches, signals = [], []
    for purchased_rows in np.arange(200, dtype=np.int32)[:, None]:
        history = ranker.extend_history(NO_HISTORY, purchased_rows, purchase_times)
        entries = ranker.recommend_items(purchased_rows[:0], history, snapshot.eligible_mask, purchased_rows, 5)
        category_matches.extend(categories[entries["row"]] == categories[purchased_rows[0]])
        explanations = explain_ranked_entries(
            ranker.packed_tables,
            model.renderer.fragments,
            model.get_term_locators().ranker,
            purchased_rows[:0],
            history,
            entries,
            True,
        )
        signals.extend(json.loads(line)["signal"] for line in explanations.splitlines())
    assert np.mean(category_matches) > 0.95
    assert set(signals) <= {"taste", "popular"}  # a best seller of the category may be explained by its sales
    assert signals.count("taste") > 0.7 * len(signals)


def test_repurchase_ranking_covers_every_purchase_and_puts_due_items_first(tmp_path):
    weekly = [(day, ["milk"]) for day in range(1, 100, 7)]  # last bought yesterday
    monthly = [(day, ["coffee"]) for day in (10, 40, 70)]  # a month ago
    once = [(0, [f"thing-{n}" for n in range(300)])]
    recommender = train_recommender(
        pd.concat([make_guest_orders(100), make_orders("ann", weekly + monthly + once)]), tmp_path
    )
    model = recommender.snapshot.model
    rows, _ = model.ranker.rank_repurchases(model.ranker.get_history(0))
    assert len(set(rows)) == 302
    assert model.product_table.ids.take(rows[:2]).to_pylist() == ["coffee", "milk"]


@pytest.mark.parametrize("older_years", [0, 5])
def test_time_decay_does_not_depend_on_the_length_of_the_export(older_years, tmp_path):
    """`steady` sold twice as much as `new`, but two months before it."""
    lines = [
        make_orders("", [(day, ["steady", "x"]) for day in range(40)]),
        make_orders("", [(day, ["new", "x"]) for day in range(80, 100)]),
    ]
    lines.append(make_orders("", [(-day, [f"old-{day}", "y"]) for day in range(1, 365 * older_years, 3)]))
    recommender = train_recommender(pd.concat(frame for frame in lines if len(frame)), tmp_path)
    scores = {item["item_id"]: item["score"] for item in recommender.popular(100)["items"]}
    new, steady = ((0.5 ** ((99 - days) / 36) + 0.05).sum() for days in (np.arange(80, 100), np.arange(40)))
    assert scores["new"] / scores["steady"] == pytest.approx(new / steady, rel=0.01)


def test_an_outlier_date_does_not_shift_the_ages_of_other_orders(tmp_path):
    early = make_orders("", [(day / 10, ["was", "x"]) for day in range(300)])
    late = make_orders("", [(day / 10 + 70, ["is", "x"]) for day in range(200)])
    model = train_recommender(pd.concat([early, late, make_orders("", [(3000, ["x", "y"])])]), tmp_path).snapshot.model
    assert model.product_table.ids.to_pylist()[:3] == ["x", "is", "was"]
