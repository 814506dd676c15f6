"""An item with a single buyer must not reveal that buyer's basket."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import item2vec
from item2vec.index.store.contents import Version
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.orders.reader import read_events
from item2vec.trainer.ranking.buyers import compute_single_buyer_mask, find_sole_buyers
from tests.support.shops import get_item_ids, make_clustered_orders

PRIVATE_ITEMS = ["rare-0", "rare-1", "rare-2"]
ORDERS = [
    ("", ["once", *PRIVATE_ITEMS]),
    ("ann", ["hers", *PRIVATE_ITEMS]),
    ("ann", ["hers", *PRIVATE_ITEMS]),
    ("", ["once-and-alone", *PRIVATE_ITEMS]),
    ("", ["once-and-alone"]),
    ("", ["two-guests", *PRIVATE_ITEMS]),
    ("", ["two-guests", *PRIVATE_ITEMS]),
    ("ann", ["two-customers", *PRIVATE_ITEMS]),
    ("bob", ["two-customers", *PRIVATE_ITEMS]),
    ("ann", ["guest-and-customer", *PRIVATE_ITEMS]),
    ("", ["guest-and-customer", *PRIVATE_ITEMS]),
]
SINGLE_BUYER_ITEMS = ["hers", "once", "once-and-alone"]


@pytest.fixture(scope="module")
def orders():
    rows = [(-1 - n, sku, user) for n, (user, skus) in enumerate(ORDERS) for sku in skus]
    return pd.concat(
        [pd.DataFrame(rows, columns=["order_id", "sku", "user_id"]), make_clustered_orders(1000).assign(user_id="")]
    )


@pytest.fixture(scope="module", params=[False, True], ids=["ranker", "vectors only"])
def recommender(request, orders, tmp_path_factory):
    store = tmp_path_factory.mktemp("single_buyer")
    item2vec.train(orders, store, threads=1, vectors_only=request.param)
    return item2vec.Recommender(store)


@pytest.mark.parametrize("item", SINGLE_BUYER_ITEMS)
def test_a_single_buyer_item_is_answered_with_best_sellers(recommender, item):
    for response in (recommender.similar(item), recommender.bought_together(item), recommender.recommend([item])):
        assert get_item_ids(response) == get_item_ids(recommender.popular())
        assert "unknown" not in response


@pytest.mark.parametrize("item", SINGLE_BUYER_ITEMS)
def test_a_single_buyer_item_in_a_cart_does_not_affect_the_list(recommender, item):
    options = {"k": 100, "explain": True, "exclude": [item]}
    assert recommender.recommend(["g1-1", item], **options) == recommender.recommend(["g1-1"], **options)


def test_the_python_api_returns_the_vectors_of_single_buyer_items(recommender, orders):
    assert sorted(recommender.vectors().index) == sorted(set(orders.sku))


def test_an_item_with_two_buyers_keeps_its_bought_together_list(recommender):
    for item in ("two-guests", "two-customers", "guest-and-customer"):
        assert set(PRIVATE_ITEMS) <= set(get_item_ids(recommender.bought_together(item)))


def test_the_single_buyer_mask_is_independent_of_the_shard_count(orders):
    events = read_events(orders, InputSettings())
    for shard_count in (1, 2, 3):
        buyers = [
            find_sole_buyers(events.sentences.take(np.arange(n, len(events.sentences), shard_count)))
            for n in range(shard_count)
        ]
        assert events.items.filter(compute_single_buyer_mask(buyers))["item_id"].to_pylist() == SINGLE_BUYER_ITEMS


def test_the_single_buyer_mask_is_derived_for_a_version_that_lacks_it(orders, tmp_path):
    item2vec.train(orders, tmp_path, threads=1)
    store = item2vec.Store(tmp_path)
    stored = store.load_version(store.get_live_name()).source_bundle
    del stored.parts["lone"]
    parts = Version.from_bundle(dataclasses.replace(stored, format_version=1)).parts
    assert sorted(parts.items.filter(parts.single_buyer_mask)["item_id"].to_pylist()) == SINGLE_BUYER_ITEMS
