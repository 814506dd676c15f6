"""Manual overrides of stock, attributes and products."""

import json
import shutil
from datetime import date

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from item2vec import InputError, Recommender, Store, create_app, train, update_catalog
from item2vec.index.catalogue.changes import storage
from item2vec.index.core.errors import CorruptionError, NotFoundError
from item2vec.index.pipeline import model
from item2vec.index.serving.repair import repair_store
from tests.support.processes import run_cli, wait_until
from tests.support.shops import get_item_ids

NEW_PRODUCT = {"title": "Navy tea cosy", "category": "Tea", "brand": "Demo Studio", "price": 9}
ADMIN_KEY = "an-admin-key-of-some-length"


@pytest.fixture
def recommender(store):
    return Recommender(store)


@pytest.fixture
def products(shop):
    return pd.read_csv(shop / "catalog.csv", dtype=str)


def set_attributes(recommender, item_id, **attributes):
    return recommender.update_items([{"item_id": item_id, "attributes": attributes}])


def test_an_override_applies_to_responses_filters_search_and_rules(recommender):
    recommender.add_rule("block", where=["price>500"])
    assert get_item_ids(recommender.popular(where="price<1")) == []
    set_attributes(recommender, "1002", price="0.5", title='A "cheap" pot', markets=["UK", "DE"], brand="")
    set_attributes(recommender, "1003", price=501)
    [item] = recommender.popular(where=["price<1", "markets=DE"])["items"]
    assert (item["price"], item["title"], "brand" in item) == (0.5, 'A "cheap" pot', False)
    assert get_item_ids({"items": recommender.search("cheap")}) == ["1002"]
    assert not recommender.item("1003")["available"]
    set_attributes(recommender, "1002", title=None)
    assert recommender.item("1002")["title"].endswith(" teapot")


def test_an_override_applies_until_a_catalogue_changes_that_cell(shop, store, recommender, products):
    def get_price_and_brand():
        item = Recommender(store).item("1002")
        return item["price"], item["brand"]

    set_attributes(recommender, "1002", price=1, brand="Ours")
    update_catalog(products[["item_id", "title"]], store)
    update_catalog(pd.DataFrame({"sku": ["1003"], "price": 3}), store, merge=True)
    assert get_price_and_brand() == (1, "Ours")
    update_catalog(pd.DataFrame({"sku": ["1002"], "price": 2}), store, merge=True)
    assert get_price_and_brand() == (2, "Ours")
    update_catalog(store=store, undo=True)
    assert get_price_and_brand() == (1, "Ours")
    train(shop / "orders.csv", store, catalog=products[["item_id"]].assign(price=4), threads=1, epochs=5)
    update_catalog(products[["item_id", "title"]], store)
    assert get_price_and_brand() == (4, "Ours")
    train(shop / "orders.csv", store, drop_catalog=True, threads=1, epochs=5)
    assert Recommender(store).item_overrides() == {"items": [{"item_id": "1002", "attributes": {"brand": "Ours"}}]}


def test_a_new_product_has_neighbours_and_lasts_until_deleted_or_listed(store, recommender, products):
    for item_id in ("new", "other"):
        assert "unknown" not in set_attributes(recommender, item_id, **NEW_PRODUCT)
    neighbours = recommender.similar("new", 4, exclude="other")["items"]
    assert {(item["source"], item["category"]) for item in neighbours} == {("content", "Tea")}
    assert "new" in get_item_ids(recommender.similar(neighbours[0]["item_id"], 20))
    assert {item["category"] for item in recommender.bought_together("new", 4)["items"]} == {"Tea"}

    update_catalog(pd.concat([products, pd.DataFrame([{"item_id": "new", "price": "7"}])]), store)
    recommender.refresh()
    assert (recommender.item("new")["price"], recommender.item("other")["price"]) == (7, 9)
    update_catalog(products, store)
    recommender.delete_item("other")
    for item_id in ("new", "other"):
        with pytest.raises(NotFoundError):
            recommender.item(item_id)


def test_a_new_product_keeps_its_neighbours_once_it_has_sold(shop, store, recommender, tmp_path):
    def summarize_neighbours():
        recommender.refresh()
        neighbours = recommender.similar("cosy", 5)["items"]
        is_reciprocal = "cosy" in get_item_ids(recommender.similar(neighbours[0]["item_id"], 50))
        return {item["category"] for item in neighbours}, {item["source"] for item in neighbours}, is_reciprocal

    set_attributes(recommender, "cosy", **NEW_PRODUCT)
    orders = pd.read_csv(shop / "orders.csv", dtype=str)
    train(pd.concat([orders, orders[-1:].assign(sku="cosy")]), store, threads=1, epochs=5, force=True)
    assert summarize_neighbours() == ({"Tea"}, {"content"}, True)
    update_catalog(pd.DataFrame({"sku": ["cosy"], "price": [30]}), store, merge=True)
    assert summarize_neighbours() == ({"Tea"}, {"content"}, True)


def test_a_date_value_is_accepted_and_an_object_is_rejected(recommender):
    set_attributes(recommender, "1002", added=date(2026, 12, 1))
    assert get_item_ids(recommender.popular(where="added>=2026-12-01")) == ["1002"]
    with pytest.raises(InputError, match="must be text, a number"):
        set_attributes(recommender, "1002", size={"cm": 3})


def test_an_override_for_an_unknown_id_is_stored_and_does_not_fail_the_batch(store, recommender, products):
    assert recommender.set_available({"1002": False, "soon": False, "later": False}) == ["soon", "later"]
    assert recommender.item_overrides()["unknown"] == ["soon", "later"]
    set_attributes(recommender, "soon", **NEW_PRODUCT)
    assert not recommender.item("soon")["available"]
    update_catalog(pd.DataFrame({"sku": ["later"], "title": "Later", "stock": 5}), store, merge=True)
    assert [Recommender(store).item(item_id)["available"] for item_id in ("1002", "later")] == [False, False]


def test_a_price_override_does_not_restore_an_unlisted_product(store, recommender, products):
    update_catalog(products[products.item_id != "1002"], store)
    assert set_attributes(recommender, "1002", price=1)["unknown"] == ["1002"]
    assert not recommender.item("1002")["available"]
    recommender.update_items([{"item_id": "1002", "available": True, "attributes": {"title": "Back"}}])
    assert get_item_ids(recommender.popular(where="price=1")) == ["1002"]


@pytest.mark.parametrize(
    ("invalid_change", "message"),
    [
        ({}, "`available` or `attributes` is required"),
        ({"attributes": {"cost": "18+"}}, "cost must be a number"),
        ({"attributes": {"price": [1, 2]}}, "price must be a number"),
        ({"attributes": {"added": "14.03.2026"}}, "added must be a date"),
        ({"attributes": {"score": 1}}, "is a reserved name"),
        ({"attributes": {"size": {"a": 1}}}, "attributes"),
        ({"attributes": {"price": float("nan")}}, "attributes"),
    ],
)
def test_an_invalid_change_rejects_the_whole_batch(recommender, invalid_change, message):
    set_attributes(recommender, "1001", added="2026-03-14")
    with pytest.raises(InputError, match=message):
        recommender.update_items([{"item_id": "1002", "available": False}, {"item_id": "1003", **invalid_change}])
    assert recommender.item("1002")["available"]


IDS = ["1001", "1002", "1003", "new", "newer"]
CHANGES = st.fixed_dictionaries(
    {"item_id": st.sampled_from(IDS)},
    optional={
        "available": st.sampled_from([True, False, None]),
        "attributes": st.none()
        | st.fixed_dictionaries(
            {},
            optional={
                "price": st.sampled_from([1, 2.5, "", None]),
                "title": st.sampled_from(["Sage teapot", "Navy lamp", None]),
                "stock": st.sampled_from([0, 3, "", None]),
                "in_stock": st.sampled_from([True, False, None]),
                "status": st.sampled_from(["active", "draft", "featured", None]),
                "image": st.sampled_from(["a.jpg", None]),
            },
        ),
    },
).filter(lambda change: len(change) > 1)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.lists(CHANGES, min_size=1, max_size=3), st.booleans()), min_size=3, max_size=10))
def test_incremental_updates_match_a_full_reload(trained, tmp_path_factory, monkeypatch, steps):
    monkeypatch.setattr(storage, "MAX_RECENT_CHANGES", 4)
    store = shutil.copytree(trained, tmp_path_factory.mktemp("changes") / "store")
    writer, reader = Recommender(store), Recommender(store)
    for changes, should_refresh in steps:
        writer.update_items(changes)
        if should_refresh:
            reader.refresh()
    reader.refresh()

    def get_served_state(recommender):
        lists = [recommender.similar(item_id, 20, fallback=True) for item_id in IDS]
        return (
            lists,
            recommender.popular(where="price<3"),
            recommender.search("", 1000),
            recommender.snapshot.content_hash,
        )

    assert get_served_state(writer) == get_served_state(reader) == get_served_state(Recommender(store))


def test_retitling_a_created_product_gives_the_same_order_as_a_full_reload(store, recommender):
    for item_id in ("first", "second", "first"):
        set_attributes(recommender, item_id, **NEW_PRODUCT)
    reloaded = Recommender(store)
    assert recommender.search("Navy tea cosy") == reloaded.search("Navy tea cosy")
    assert recommender.similar("1001", 100) == reloaded.similar("1001", 100)


def test_the_cost_of_a_change_is_independent_of_the_log_length(store, recommender, monkeypatch):
    recommender.set_available({f"old-{n}": False for n in range(5000)})
    applied_counts, patch = [], model.patch_product_table

    def record_and_patch(product_table, changes, base_table):
        applied_counts.append(len(changes))
        return patch(product_table, changes, base_table)

    monkeypatch.setattr(model, "patch_product_table", record_and_patch)
    monkeypatch.setattr(storage, "MAX_RECENT_CHANGES", 2)
    for price in range(24):
        set_attributes(recommender, "1002", price=price)
    assert applied_counts == [1] * 24
    assert (store / "overrides.json").stat().st_size < 5000
    assert len(list((store / "changes").iterdir())) == storage.RETAINED_TABLE_COUNT + 1
    assert len(Recommender(store).item_overrides()["items"]) == 5001


def test_stock_overrides_of_format_1_apply_and_are_migrated(store):
    current_id = Store(store).load_catalogue().manifest.id
    stock = {"1001": (False, "gone"), "1002": (True, "gone"), "1003": (True, current_id)}
    availability = {
        item: {"available": value, "catalogue": catalogue_id} for item, (value, catalogue_id) in stock.items()
    }
    (store / "overrides.json").write_text(json.dumps({"availability": availability, "rules": []}))
    recommender = Recommender(store)
    assert get_item_ids(recommender.item_overrides()) == ["1001", "1003"]
    recommender.set_available({"1004": False})
    for instance in (recommender, Recommender(store)):
        assert [instance.item(item_id)["available"] for item_id in ("1001", "1004")] == [False, False]
        assert get_item_ids(instance.item_overrides()) == ["1001", "1003", "1004"]


def test_a_missing_change_table_keeps_items_hidden_and_is_repaired(store, recommender):
    stale_reader = Recommender(store)
    recommender.set_available({"1001": False})
    stale_reader.refresh()
    recommender.set_available({str(item): False for item in range(1002, 1150)})
    shutil.rmtree(store / "changes")
    for instance in (recommender, stale_reader):
        instance.refresh()
        assert not instance.item("1001")["available"]
    assert "item2vec repair" in stale_reader.errors[0]
    with pytest.raises(CorruptionError, match="item2vec repair"):
        Recommender(store)
    repair_store(Store(store))
    stale_reader.refresh()
    assert (stale_reader.errors, Recommender(store).item("1149")["available"]) == ([], False)


def test_a_block_rule_on_a_removed_attribute_is_reported_as_an_error(recommender):
    set_attributes(recommender, "1002", min_age=18)
    rule = recommender.add_rule("block", where=["min_age>=18"])
    recommender.delete_item("1002")
    assert rule.id in recommender.errors[0]


def test_overrides_can_be_set_over_http_and_on_the_command_line(store):
    changes = [{"item_id": "a/b", "attributes": NEW_PRODUCT}, {"item_id": "typo", "available": False}]
    with TestClient(create_app(store=store, admin_key=ADMIN_KEY)) as client:
        wait_until(lambda: client.get("/health/ready").is_success)
        client.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        response = client.patch("/admin/items", json={"items": changes}).json()
        assert response == client.get("/admin/items").json() == {"items": changes, "unknown": ["typo"]}
        assert client.get("/items/a/b").json()["title"] == NEW_PRODUCT["title"]
        assert [client.delete("/admin/items/a/b").status_code for _ in range(2)] == [204, 404]
        assert client.get("/items/a/b").status_code == 404
    run_cli("overrides", "set", "1002", "price=0.5", "--sold-out", "--store", store)
    item = Recommender(store).item("1002")
    assert (item["price"], item["available"]) == (0.5, False)
