"""How catalogue updates affect the lists that are served."""

import pandas as pd
import pytest

from item2vec import InputError, Recommender, Store, train, update_catalog
from tests.support.shops import get_item_ids, make_clustered_orders, republish_version


def test_variants_train_as_one_product_that_is_available_while_any_is_in_stock(tmp_path):
    orders = make_clustered_orders()
    catalogue = pd.DataFrame({"sku": sorted(set(orders.sku) - {"g0-0"}), "parent": None, "available": "yes"})
    variants = pd.DataFrame(
        {"sku": ["S", "M"], "parent": "shirt", "available": ["out of stock", "3"], "title": "Shirt"}
    )
    orders.loc[orders.sku == "g0-0", "sku"] = orders.order_id.map(lambda order: "SM"[order % 2])
    train(orders, tmp_path, catalog=pd.concat([catalogue, variants]))
    recommender = Recommender(tmp_path)

    def find_similar_shirts(**options):
        return set(get_item_ids(recommender.similar("g0-1", 7, **options))) & {"shirt", "S", "M"}

    assert recommender.similar("S") == recommender.similar("M") == recommender.similar("shirt")
    assert (find_similar_shirts(), find_similar_shirts(exclude="S"), recommender.item("M")["title"]) == (
        {"shirt"},
        set(),
        "Shirt",
    )
    for change, expected in (({"M": False}, set()), ({"S": True}, {"shirt"}), ({"shirt": False}, set())):
        recommender.set_available(change)
        assert find_similar_shirts() == expected


def test_catalogue_update_persists_through_retraining_and_rollback(shop, store):
    catalogue, recommender = pd.read_csv(shop / "catalog.csv", dtype=str), Recommender(store)
    version, (delisted, sold_out, cheap) = recommender.version, get_item_ids(recommender.similar("1001", 3))
    republish_version(store)
    catalogue.loc[catalogue.item_id == cheap, "price"] = "0,99"
    catalogue["In stock?"] = catalogue.item_id != sold_out
    assert update_catalog(catalogue[catalogue.item_id != delisted], store)["sold_but_not_listed"] == 1
    for change in (
        lambda: None,
        lambda: Store(store).rollback(version),
        lambda: train(shop / "orders.csv", store, epochs=5),
    ):
        change()
        recommender.refresh()
        assert not {delisted, sold_out} & set(get_item_ids(recommender.similar("1001", 100)))
        assert get_item_ids(recommender.popular(where="price<1")) == [cheap]
    train(shop / "orders.csv", store, epochs=5, drop_catalog=True)
    assert {delisted, sold_out} <= set(get_item_ids(Recommender(store).similar("1001", 100)))


def test_unavailable_override_lasts_until_cleared_and_available_until_the_next_catalogue(shop, store):
    catalogue = pd.read_csv(shop / "catalog.csv", dtype=str).assign(stock=5)
    catalogue.loc[catalogue.item_id == "1002", "stock"] = 0
    update_catalog(catalogue, store)
    Recommender(store).set_available({"1002": True, "1003": False})

    def get_availability():
        return [Recommender(store).item(item)["available"] for item in ("1002", "1003")]

    train(shop / "orders.csv", store, epochs=5)
    assert get_availability() == [True, False]
    update_catalog(catalogue, store)
    assert get_availability() == [False, False]
    Recommender(store).set_available({"1003": None})
    assert get_availability() == [False, True]


def test_cold_start_item_is_embedded_by_its_title_and_attributes(shop, store):
    new_product = pd.DataFrame(
        [{"item_id": "new", "title": "Navy tea cosy", "category": "Tea", "brand": "Demo Studio", "price": 9}]
    )
    update_catalog(pd.concat([pd.read_csv(shop / "catalog.csv"), new_product]), store)
    recommender = Recommender(store)
    for item in recommender.similar("new", 4)["items"]:
        assert (item["source"], item["category"], item["title"].split()[0]) == ("content", "Tea", "Navy")
    assert {item["category"] for item in recommender.bought_together("new", 4)["items"]} == {"Tea"}
    neighbours = recommender.similar(get_item_ids(recommender.similar("new"))[0])["items"]
    assert {"new": "content"}.items() <= {item["item_id"]: item["source"] for item in neighbours}.items()


@pytest.mark.parametrize(
    ("catalogue", "message"),
    [
        ({"sku": ["1001", "x", "y"]}, "lists only 0%"),
        ({"name": ["Mug"]}, "no id column"),
        ({"sku": ["1001"], "available": ["perhaps"]}, "'perhaps'"),
        ({"sku": []}, "empty"),
    ],
)
def test_invalid_catalogue_is_rejected(shop, store, catalogue, message):
    with pytest.raises(InputError, match=message):
        update_catalog(pd.DataFrame(catalogue), store)
    with pytest.raises(InputError, match=message):
        train(shop / "orders.csv", store, catalog=pd.DataFrame(catalogue))
    assert Recommender(store).item("1001")["title"] == "Sage teapot"
