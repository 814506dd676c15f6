"""The catalogue quality gate, and merging or undoing a catalogue in a store."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from item2vec import InputError, QualityError, Recommender, Store, train, update_catalog
from tests.support.processes import run_cli
from tests.support.shops import get_item_ids


@pytest.fixture
def products(shop):
    return pd.read_csv(shop / "catalog.csv", dtype=str)


@pytest.fixture(params=["catalog", "train"])
def publish_catalogue(request, shop, store):
    """Return a function that publishes a catalogue, through `update_catalog` or through `train`."""
    if request.param == "catalog":
        return lambda frame, **options: update_catalog(frame, store, **options)
    return lambda frame, **options: train(shop / "orders.csv", store, catalog=frame, threads=1, epochs=5, **options)


def is_available(store, item_id):
    return Recommender(store).item(item_id)["available"]


def test_price_only_file_keeps_stock_and_block_rules(store, products, publish_catalogue):
    update_catalog(products.assign(stock=np.where(products.item_id == "1300", 0, 5)), store)
    Recommender(store).add_rule("block", where=["category=Tea"])
    publish_catalogue(products[["item_id"]].assign(price=1))
    assert (is_available(store, "1300"), is_available(store, "1001"), is_available(store, "1301")) == (
        False,
        False,
        True,
    )
    assert Recommender(store).item("1301")["price"] == 1


def test_catalogue_that_breaks_a_rule_condition_is_rejected(store, products, publish_catalogue):
    def assign_ages(second_age):
        return products.assign(min_age=["18", second_age, *["0"] * (len(products) - 2)])

    update_catalog(assign_ages("N/A"), store)
    rule = Recommender(store).add_rule("block", where=["min_age>=18"])
    with pytest.raises(InputError, match=rf"{rule.id}.*min_age>=18.*'1002' has '18\+'"):
        publish_catalogue(assign_ages("18+"), force=True)
    assert (is_available(store, "1001"), is_available(store, "1002")) == (False, True)


def test_catalogue_required_by_a_block_rule_cannot_be_dropped_or_undone(shop, store, products):
    update_catalog(products.assign(min_age=18), store)
    rule = Recommender(store).add_rule("block", where=["min_age>=21"])
    with pytest.raises(InputError, match=rule.id):
        update_catalog(store=store, undo=True)
    with pytest.raises(InputError, match=rule.id):
        train(shop / "orders.csv", store, drop_catalog=True)


def test_feed_that_would_empty_the_lists_is_rejected(shop, store, products, publish_catalogue):
    state, sales = Store(store).read_state(), pd.read_csv(shop / "orders.csv", dtype=str).sku.value_counts()
    without_best_sellers = products[~products.item_id.isin(sales.index[: len(products) // 3])]
    for invalid_feed in (products.assign(stock=0), products[: len(products) * 2 // 5], without_best_sellers):
        with pytest.raises(QualityError, match="--force"):
            publish_catalogue(invalid_feed)
    assert Store(store).read_state() == state


@pytest.mark.parametrize("factor", [100, 0.01])
def test_prices_in_another_unit_are_rejected_unless_forced(store, products, publish_catalogue, factor):
    state, scaled = Store(store).read_state(), products.assign(price=(products.price.astype(float) * factor).round(2))
    with pytest.raises(QualityError, match=r"factor of 50 or more, such as '1001'.*--force"):
        publish_catalogue(scaled)
    assert Store(store).read_state() == state
    publish_catalogue(scaled, force=True)
    assert Recommender(store).item("1001")["price"] == scaled.price[0]


def test_discount_and_one_price_correction_pass_the_gate(store, products):
    prices = products.price.astype(float) * 0.1
    prices[0] *= 1000
    update_catalog(products.assign(price=prices), store)
    assert Recommender(store).item("1002")["price"] == pytest.approx(prices[1])


def test_partial_feed_in_another_unit_is_rejected(store, products, tmp_path):
    scaled = products.assign(price=products.price.astype(float) * 100)
    with pytest.raises(QualityError, match="100 of"):
        update_catalog(pd.concat([scaled[:100], products[100:]]), store)
    scaled.loc[:1, ["item_id", "price"]].to_csv(path := tmp_path / "cents.csv", index=False)
    assert "2 of 2 prices" in run_cli("catalog", path, "--merge", "--store", store, expected_status=3).stderr


def test_gate_compares_against_current_availability(store, products):
    is_sold_out = products.index % 4 > 0
    Recommender(store).set_available(dict.fromkeys(products.item_id[is_sold_out], False))
    assert update_catalog(products.assign(available=~is_sold_out), store)["available"] == len(products) / 4


def test_gate_counts_products_hidden_by_block_rules(store, products):
    Recommender(store).add_rule("block", where=["price<2"])
    with pytest.raises(QualityError, match="no product would be for sale"):
        update_catalog(products.assign(price=0), store)


def test_first_catalogue_with_no_available_product_is_rejected(shop, products, tmp_path):
    with pytest.raises(QualityError, match="no product is for sale"):
        train(shop / "orders.csv", tmp_path / "new", catalog=products.assign(stock=0))


def test_catalog_command_rejects_forces_undoes_and_merges(store, products, tmp_path):
    products.assign(stock=0).to_csv(empty := tmp_path / "empty.csv", index=False)
    (changes := tmp_path / "changes.csv").write_text("sku,price\n1001,0.5\n")
    run_cli("catalog", empty, "--store", store, expected_status=3)
    update_catalog(empty, store, force=True)
    assert get_item_ids(Recommender(store).popular()) == []
    run_cli("catalog", "--undo", "--store", store)
    run_cli("catalog", changes, "--merge", "--store", store)
    recommender = Recommender(store)
    assert (get_item_ids(recommender.popular(where="price<1")), len(get_item_ids(recommender.popular()))) == (
        ["1001"],
        10,
    )


@pytest.mark.parametrize("arguments", [{}, {"catalog": "a.csv", "undo": True}, {"undo": True, "merge": True}])
def test_either_a_file_or_undo_is_required(trained, arguments):
    with pytest.raises(InputError, match="--undo"):
        update_catalog(store=trained, **arguments)


def test_concurrent_merges_lose_no_update(store):
    items = ["1001", "1002", "1003", "1004"]
    with ThreadPoolExecutor(len(items)) as pool:
        list(pool.map(lambda item: update_catalog(pd.DataFrame({"sku": [item], "price": 0}), store, merge=True), items))
    assert sorted(get_item_ids(Recommender(store).popular(where="price=0"))) == items
