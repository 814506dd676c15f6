"""Data sets in which each sentence is one customer's whole purchase history."""

import numpy as np
import pandas as pd
import pytest

import item2vec
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.evaluation.splits import HoldoutSplit
from item2vec.trainer.ingestion.orders.reader import read_events
from tests.support.shops import get_item_ids, make_clustered_orders


def make_customer_rows(kind):
    """Return the rows and the training options for `kind`. Each customer has four items of one group."""
    rows = make_clustered_orders(1500).rename(columns={"order_id": "user_id"})
    if kind == "sequence":
        return rows.assign(position=np.arange(len(rows)) % 4), {}
    if kind == "orders":
        return rows.assign(order_id=np.arange(len(rows)) // 2), {"sentences": "user"}
    return rows, {}


@pytest.mark.parametrize("kind", ["set", "sequence", "orders"])
def test_customer_without_a_cart_is_recommended_the_rest_of_their_group(kind, tmp_path):
    rows, options = make_customer_rows(kind)
    assert item2vec.train(rows, tmp_path, threads=1, **options)["ranker"] == "fitted"
    recommender, recalls = item2vec.Recommender(tmp_path), []
    for user, purchased in rows[4:404].groupby("user_id").sku:
        group = purchased.iloc[0].split("-")[0]
        expected = {f"{group}-{index}" for index in range(8)} - set(purchased)
        recalls.append(len(expected & set(get_item_ids(recommender.recommend(user_id=str(user), k=4)))) / 4)
    assert np.mean(recalls) > 0.95


def test_evaluate_tests_customers_with_a_training_history():
    methods = item2vec.evaluate(make_customer_rows("set")[0], threads=1)["tasks"]["customer's next order"]["methods"]
    assert methods["item2vec"]["hit_rate"]["value"] > 0.95 > 2 * methods["best sellers"]["hit_rate"]["value"]


@pytest.mark.parametrize("kind", ["set", "sequence"])
def test_held_out_events_are_the_complement_of_training_events(kind):
    guests = make_clustered_orders(300).assign(user_id="", position=lambda rows: np.arange(len(rows)) % 4)
    rows = make_customer_rows(kind)[0].assign(order_id=lambda rows: rows.user_id + 300)
    rows = pd.concat([rows, guests[rows.columns]]).astype(str)
    sentences = read_events(rows, InputSettings(sentences="user")).sentences
    split, time_quantiles = HoldoutSplit(0.9, by_customer=True), np.linspace(0, 1, len(sentences))
    train_sentences = split.select_train(sentences, time_quantiles)
    held_out = split.build_held_out(sentences.take(split.find_held_out_indices(sentences, time_quantiles)))
    unseen = np.concatenate(
        [held_out.sentences[index][held_out.seen_lengths[index] :] for index in range(len(held_out))]
    )
    np.testing.assert_array_equal(
        train_sentences.count_items() + np.bincount(unseen, minlength=80), sentences.count_items()
    )
    customer_indices = np.flatnonzero(held_out.sentences.users >= 0)
    assert (4 - held_out.seen_lengths[customer_indices]).sum() == pytest.approx(0.1 * 1500 * 4, rel=0.1)
    for index in customer_indices[:50]:
        [train_index] = np.flatnonzero(train_sentences.users == held_out.sentences.users[index])
        np.testing.assert_array_equal(
            train_sentences[train_index], held_out.sentences[index][: held_out.seen_lengths[index]]
        )


def test_feature_absent_from_the_training_cases_keeps_its_prior(tmp_path):
    """Only the older orders have customer ids, so no held-out order has a history."""
    orders = make_clustered_orders(3000).assign(
        user_id=lambda rows: (rows.order_id // 2 + 1).astype(str).where(rows.order_id < 1000, "")
    )
    assert item2vec.train(orders, tmp_path, threads=1)["ranker"] == "fitted"
    recommender = item2vec.Recommender(tmp_path)
    for user, purchased in orders[:80].groupby("user_id").sku:
        assert set(get_item_ids(recommender.recommend(user_id=user, k=3))) <= set(purchased)
