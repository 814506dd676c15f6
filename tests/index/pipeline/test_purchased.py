"""The `purchased` option: lists without the customer's purchases, and lists of only those."""

import shutil

import numpy as np
import pandas as pd
import pytest

from item2vec import InputError, Recommender, train, update_catalog
from tests.support.shops import get_item_ids, make_clustered_orders

ALL_IDS = [f"g{group}-{n}" for group in range(40) for n in range(8)]
HEAVY_BUYER_IDS = ALL_IDS[:260]
START = pd.Timestamp("2026-01-01")


def make_orders(customer, days_by_item):
    return pd.DataFrame(
        (f"{customer}-{day}", item, customer, START + pd.Timedelta(days=day))
        for item, days in days_by_item.items()
        for day in days
    ).set_axis(["order_id", "sku", "customer_id", "order_date"], axis=1)


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    """`heavy_buyer` has more purchases than the ranker reads. `regular` buys two items every 30 days."""
    background_orders = make_clustered_orders(4000, group_count=40)
    background_orders["customer_id"] = (background_orders.order_id % 500).astype(str)
    background_orders["order_date"] = START + pd.to_timedelta(background_orders.order_id * 360 / 4000, "D")
    heavy_buyer = make_orders("heavy_buyer", {item: [n // 4] for n, item in enumerate(HEAVY_BUYER_IDS)})
    regular = make_orders("regular", {"g1-1": range(0, 331, 30), "g2-1": range(29, 360, 30)})
    store = tmp_path_factory.mktemp("purchased")
    train(pd.concat([background_orders, heavy_buyer, regular]).astype({"order_id": str}), store, epochs=5, threads=1)
    return Recommender(store)


def fetch_all_ids(recommender, kind, **parameters):
    pages = (recommender.answer(kind, k=100, offset=offset, **parameters) for offset in range(0, 400, 100))
    return [item for page in pages for item in get_item_ids(page)]


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        ("similar", {"item_id": "g0-0", "repeats": True}),
        ("bought-together", {"item_id": "g0-0", "repeats": True}),
        ("recommend", {}),
        ("rank", {"candidates": ALL_IDS}),
        ("popular", {}),
        ("trending", {}),
    ],
)
def test_purchased_partitions_the_items_for_every_kind(recommender, kind, query):
    def fetch_sorted_ids(user_id, purchased):
        return sorted(fetch_all_ids(recommender, kind, user_id=user_id, purchased=purchased, **query))

    assert fetch_sorted_ids("heavy_buyer", "only") == sorted(HEAVY_BUYER_IDS)
    assert fetch_sorted_ids("heavy_buyer", "exclude") == sorted(np.setdiff1d(ALL_IDS, HEAVY_BUYER_IDS))
    assert fetch_sorted_ids("nobody", "only") == []
    assert fetch_sorted_ids("nobody", "exclude") == sorted(ALL_IDS)


def test_an_item_due_for_repurchase_precedes_a_recent_purchase(recommender):
    response = recommender.recommend(user_id="regular", purchased="only")
    assert [(entry["item_id"], entry["source"]) for entry in response["items"]] == [
        ("g1-1", "history"),
        ("g2-1", "history"),
    ]


def test_a_purchase_that_became_a_variant_after_training_counts_as_its_parent(recommender, tmp_path):
    store = shutil.copytree(recommender.store.location, tmp_path / "store")
    parent_ids = {f"g{group}-{n}": f"family-{group}" for group in (1, 2) for n in range(8)}
    update_catalog(pd.DataFrame({"sku": ALL_IDS, "parent_id": map(parent_ids.get, ALL_IDS)}), store)
    merged = Recommender(store)
    assert get_item_ids(merged.recommend(user_id="regular", purchased="only")) == ["family-1", "family-2"]
    unpurchased_ids = get_item_ids(merged.recommend(user_id="regular", purchased="exclude", k=100))
    assert {"family-1", "family-2"}.isdisjoint(unpurchased_ids)
    assert (
        merged.lists("recommend", users=["regular"], purchased="exclude", k=100).neighbour_id.tolist()
        == unpurchased_ids
    )


def test_a_dynamic_pin_selects_the_cold_start_item_most_similar_to_the_history(shop, store):
    products, orders = (pd.read_csv(shop / name, dtype=str) for name in ("catalog.csv", "orders.csv"))
    new_products = products.drop_duplicates("category").assign(added="2027-01-01", item_id=lambda table: table.category)
    update_catalog(new_products, store, merge=True)
    recommender = Recommender(store)
    recommender.add_rule("pin", where=["added>=2027-01-01"], limit=1)
    categories_by_user = orders.sku.map(products.set_index("item_id").category).groupby(orders.customer_id).unique()
    focused_users = categories_by_user[categories_by_user.map(len) <= 3]
    pinned_ids = {
        user: get_item_ids(recommender.recommend(user_id=user, explain=True))[0] for user in focused_users.index
    }
    assert np.mean([pinned_ids[user] in categories for user, categories in focused_users.items()]) > 0.9


def test_purchased_requires_user_id(recommender):
    with pytest.raises(InputError, match=r"^purchased: .*user_id"):
        recommender.popular(purchased="exclude")
