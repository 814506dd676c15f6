"""Popularity bias on product pages, attribute signals, and the correctness of explanations."""

import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import item2vec
from item2vec.index.pipeline.requests.kinds import get_list_kind
from tests.support.shops import get_item_ids, make_clustered_orders

GROUP_COUNT = 30


def make_grocery_data():
    """Return order lines and a catalogue. Bananas are in 80% of orders; each group has a rare and an unsold item."""
    rng = np.random.default_rng(0)
    lines = make_clustered_orders(6000, group_count=GROUP_COUNT, group_size=12)
    bananas = pd.DataFrame({"order_id": rng.choice(6000, 4800, replace=False), "sku": "bananas"})
    rare = [
        (-1 - 2 * group - n, sku)
        for group in range(GROUP_COUNT)
        for n in (0, 1)
        for sku in (f"g{group}-rare", "bananas")
    ]
    lines = pd.concat([pd.DataFrame(rare, columns=["order_id", "sku"]), lines, bananas]).sort_values("order_id")
    skus = pd.Series([*lines.sku.unique(), *(f"g{group}-new" for group in range(GROUP_COUNT))])
    shelves = rng.integers(20, size=len(skus)).astype(str)
    return lines, pd.DataFrame({"sku": skus, "supplier": skus.str.split("-").str[0], "shelf": "s" + shelves})


@pytest.fixture(scope="module")
def lines():
    return make_grocery_data()[0]


@pytest.fixture(scope="module")
def grocery(tmp_path_factory):
    store, (lines, catalogue) = tmp_path_factory.mktemp("grocer") / "store", make_grocery_data()
    item2vec.train(lines, store, catalog=catalogue, threads=1)
    return store


@pytest.fixture(scope="module")
def recommender(grocery):
    return item2vec.Recommender(grocery)


def test_a_ubiquitous_item_is_rare_on_product_pages_but_recommended_for_carts(recommender):
    products = [f"g{group}-{n}" for group in range(GROUP_COUNT) for n in range(12)]
    pages = Counter(other for item in products for other in get_item_ids(recommender.bought_together(item)))
    assert max(pages.values()) <= 0.2 * len(products)
    assert all("bananas" in get_item_ids(recommender.recommend([item])) for item in products[::12])


def test_an_entry_without_evidence_is_labelled_popular_and_omitted_without_fill(recommender):
    for item in ("g1-1", "g2-2", "g3-3"):
        entries = recommender.recommend([item], explain=True)["items"]
        expected = ["popular" if entry["item_id"] == "bananas" else "ranker" for entry in entries]
        assert [entry["source"] for entry in entries] == expected
        assert [entry["explain"]["signal"] == "popular" for entry in entries] == [
            source == "popular" for source in expected
        ]
        assert "bananas" not in get_item_ids(recommender.recommend([item], fill=False))


@pytest.mark.parametrize("kind", ["rare", "new"])
def test_rare_and_unsold_items_get_lists_from_their_attributes(recommender, kind):
    for group in range(0, GROUP_COUNT, 5):
        entries = recommender.bought_together(f"g{group}-{kind}", 5, explain=True, exclude="bananas")["items"]
        assert all(entry["item_id"].startswith(f"g{group}-") for entry in entries)
        for explanation in (entry["explain"] for entry in entries):
            assert explanation["signal"] in ("content", "bought_with_similar")
            assert (explanation["item_id"], explanation.get("shared_orders")) == (f"g{group}-{kind}", None)
            assert explanation.get("attribute", "supplier") == "supplier"


def test_an_uninformative_column_yields_no_terms(recommender):
    assert set(recommender.snapshot.model.version.parts.tables["terms"]["column"].to_pylist()) == {"supplier"}


def test_replacing_the_catalogue_attributes_does_not_change_ranked_lists(grocery, recommender, tmp_path):
    store = shutil.copytree(grocery, tmp_path / "store")
    item2vec.update_catalog(make_grocery_data()[1].assign(supplier="", shelf="", colour="red"), store)
    for cart in (["g1-rare"], ["g1-1", "g2-2"]):
        assert get_item_ids(item2vec.Recommender(store).recommend(cart)) == get_item_ids(recommender.recommend(cart))


def test_order_counts_are_exact_and_unobserved_pairs_are_not_bought_together(recommender, lines):
    orders, checked_count = lines.groupby("sku").order_id.agg(set), 0
    for where in ([], ["supplier=g7"]):
        for entry in recommender.recommend(["g1-1", "g2-2"], k=40, where=where, explain=True)["items"]:
            explanation = entry["explain"]
            if explanation["signal"] == "bought_together" or "shared_orders" in explanation:
                item_orders = orders[explanation["item_id"]]
                assert (explanation["shared_orders"], explanation["orders"]) == (
                    len(item_orders & orders[entry["item_id"]]),
                    len(item_orders),
                )
                checked_count += explanation["shared_orders"] > 0
            if entry["item_id"].startswith("g7-"):
                assert explanation["signal"] not in ("bought_together", "similar_orders", "bought_with_similar")
    assert checked_count >= 20


def test_counts_and_private_attributes_need_a_key(recommender):
    def get_explanation_fields(include_private):
        snapshot, field_names = recommender.snapshot, set()
        for item in ("g1-1", "g1-rare"):
            request = get_list_kind("bought-together").build_request(item_id=item, explain=True)
            body = snapshot.render_list(
                snapshot.compute_list(request, include_private=include_private),
                request.options,
                include_private=include_private,
            )
            field_names.update(name for entry in json.loads(body)["items"] for name in entry["explain"])
        return field_names

    assert get_explanation_fields(include_private=False) == {"signal", "item_id"}
    assert get_explanation_fields(include_private=True) == {
        "signal",
        "item_id",
        "shared_orders",
        "orders",
        "attribute",
        "value",
    }


def test_an_attribute_is_named_only_while_the_products_have_it(grocery, recommender, tmp_path):
    def get_attribute_values(recommender):
        entries = recommender.bought_together("g1-rare", explain=True)["items"]
        return {entry["explain"].get("value") for entry in entries} - {None}

    store, catalogue = shutil.copytree(grocery, tmp_path / "store"), make_grocery_data()[1]
    item2vec.update_catalog(catalogue.replace({"supplier": {"g1": "another"}}), store)
    assert (get_attribute_values(recommender), get_attribute_values(item2vec.Recommender(store))) == ({"g1"}, set())


@pytest.mark.parametrize("has_catalogue", [False, True])
def test_stale_untitled_and_free_items_are_demoted_only_without_a_catalogue(has_catalogue, tmp_path):
    lines = make_clustered_orders(1000, group_count=4).assign(title=lambda rows: "Thing " + rows.sku, price=5.0)
    lines["time"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(4 * lines.order_id, "h")
    lines = lines[(lines.sku != "g0-1") | (lines.order_id < 400)].copy()
    lines.loc[lines.sku == "g0-2", "title"], lines.loc[lines.sku == "g0-3", "price"] = "", 0
    catalogue = pd.DataFrame({"sku": lines.sku.unique()}) if has_catalogue else None
    item2vec.train(lines, tmp_path, catalog=catalogue, threads=1)
    recommender, demoted_ids = item2vec.Recommender(tmp_path), {"g0-1", "g0-2", "g0-3"}
    for response in (recommender.recommend(["g0-0"]), recommender.bought_together("g0-0")):
        assert demoted_ids & set(get_item_ids(response)) == (demoted_ids if has_catalogue else set())
