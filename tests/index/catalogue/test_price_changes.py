"""Prices by `PATCH`, `overrides set`, Python and `--merge`: their lifetime, unknown ids and invalid values."""

import json

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from item2vec import InputError, Recommender, create_app, train, update_catalog
from item2vec.index.core.errors import NotFoundError
from tests.support.processes import run_cli, wait_until
from tests.support.shops import get_item_ids, make_clustered_orders

ADMIN_KEY = "an-admin-key-of-some-length"
SURROGATE = "x\udcff"


@pytest.fixture
def products(shop):
    return pd.read_csv(shop / "catalog.csv", dtype=str)


@pytest.fixture
def client(store):
    headers = {"authorization": f"Bearer {ADMIN_KEY}", "content-type": "application/json"}
    with TestClient(create_app(store=store, admin_key=ADMIN_KEY), headers=headers) as client:
        wait_until(lambda: client.get("/health/ready").is_success)
        yield client


def set_attributes(store, item_id, **attributes):
    return Recommender(store).update_items([{"item_id": item_id, "attributes": attributes}])


def get_price(store, item_id):
    return Recommender(store).item(item_id)["price"]


def test_a_price_override_applies_until_its_cell_changes(shop, store, products):
    def train_with(catalogue, **options):
        train(shop / "orders.csv", store, catalog=catalogue, threads=1, epochs=5, **options)

    for item_id in ("1001", "1002", "1003"):
        set_attributes(store, item_id, price=2)
    update_catalog(products, store)
    update_catalog(products[:3], store, merge=True)
    products.loc[0, "price"], products.loc[2, "title"] = "30", "Renamed"
    update_catalog(products, store)
    assert [get_price(store, item_id) for item_id in ("1001", "1002", "1003")] == [30, 2, 2]
    products.loc[1, "price"] = "31"
    train_with(products)
    train_with(products, drop_catalog=True)
    assert [get_price(store, item_id) for item_id in ("1001", "1002", "1003")] == [30, 31, 2]


def test_a_price_override_applies_until_the_price_of_any_variant_changes(store):
    variants = pd.DataFrame({"sku": ["S", "M"], "parent": "tee", "title": "Tee", "price": [20, 22]})
    update_catalog(variants, store, merge=True)
    set_attributes(store, "M", price=15)
    update_catalog(pd.DataFrame({"sku": ["S", "M", "L"], "parent": "tee", "price": [20, 22, 24]}), store, merge=True)
    assert get_price(store, "L") == 15
    update_catalog(variants.assign(price=[20, 23]), store, merge=True)
    assert get_price(store, "tee") == 20


def test_an_untitled_new_id_is_unknown_over_http_and_on_the_command_line(store, client, tmp_path):
    changes = [
        {"item_id": "10O2", "attributes": {"price": 5}},
        {"item_id": "10O3", "available": True, "attributes": {"price": 5, "title": " "}},
        {"item_id": "1004", "attributes": {"stock": 0}},
    ]
    assert client.patch("/admin/items", json={"items": changes}).json()["unknown"] == ["10O2", "10O3"]
    assert [client.get(f"/items/{item_id}").status_code for item_id in ("10O2", "10O3")] == [404, 404]
    assert "1004" not in get_item_ids(client.get("/similar/1003", params={"k": 100}).json())
    assert (
        "Unknown or not listed, so not served: 10O5"
        in run_cli("overrides", "set", "10O5", "price=5", "--store", store).stdout
    )
    (path := tmp_path / "changes.csv").write_text("sku,price\n10O6,5\n1006,5\n")
    assert "Unknown ids: 10O6." in run_cli("catalog", path, "--merge", "--store", store).stdout
    assert get_item_ids(Recommender(store).popular(where="price=5")) == ["1006"]


def test_a_merge_adds_only_titled_products(store, products):
    update_catalog(products[products.item_id != "1002"], store)
    report = update_catalog(pd.DataFrame({"sku": ["typo", "1002"], "price": 5}), store, merge=True)
    assert (report["unknown"], report["left_out"]) == (["typo", "1002"], {"with an unknown id and no title": 2})
    rows = pd.DataFrame({"sku": ["typo", "new"], "title": [None, "Kite"], "price": 5})
    assert update_catalog(rows, store, merge=True)["unknown"] == ["typo"]
    assert get_item_ids(Recommender(store).popular(where="price=5")) == ["new"]


def test_a_created_product_exists_only_while_it_has_a_title(store):
    set_attributes(store, "new", price=5)
    set_attributes(store, "new", title="Kite")
    assert get_price(store, "new") == 5
    set_attributes(store, "new", title=None)
    with pytest.raises(NotFoundError):
        get_price(store, "new")


INVALID_CHANGES = [
    *({"attributes": {"price": price}} for price in (-1, -0.01, "-5", "nan", "inf", "1e999", 10**400)),
    *({"attributes": {"price": float(text)}} for text in ("nan", "inf", "-inf")),
    {"attributes": {"title": SURROGATE}},
    {"attributes": {"tags": ["a", SURROGATE]}},
    {"attributes": {SURROGATE: "a"}},
    {"item_id": SURROGATE, "available": False},
    {"available": False, SURROGATE: 1},
]
INVALID_RULES = [
    {"items": [SURROGATE]},
    {"where": [f"title={SURROGATE}"]},
    {"where": [f"{SURROGATE}=a"]},
    *({"items": ["1002"], name: [SURROGATE]} for name in ("for_items", "for_where", "lists")),
    {"items": ["1002"], "end": SURROGATE},
]


def test_invalid_prices_and_surrogates_are_rejected_and_change_nothing(store, client):
    recommender = Recommender(store)
    for change in INVALID_CHANGES:
        items = [{"item_id": "1001", "available": False}, {"item_id": "1002", **change}]
        assert client.patch("/admin/items", content=json.dumps({"items": items})).status_code == 422, change
        with pytest.raises(InputError):
            recommender.update_items(items)
    for rule in INVALID_RULES:
        assert client.post("/admin/rules", content=json.dumps({"action": "block", **rule})).status_code == 422, rule
        with pytest.raises(InputError):
            recommender.add_rule("block", **rule)
    with pytest.raises(InputError, match="item_id"):
        recommender.delete_item(SURROGATE)
    assert (recommender.item_overrides(), recommender.rules()) == ({"items": []}, [])


@pytest.mark.parametrize("value", ["price=-1", f"title={SURROGATE}"], ids=["negative price", "surrogate"])
def test_the_command_rejects_invalid_values(trained, value):
    assert "attributes" in run_cli("overrides", "set", "1002", value, "--store", trained, expected_status=2).stderr


@pytest.mark.parametrize("cells", [{"title": [SURROGATE]}, {"sku": [SURROGATE]}, {SURROGATE: ["a"]}], ids=range(3))
def test_a_surrogate_in_a_data_frame_is_rejected(store, cells):
    columns = {"sku": ["1002"], **cells}
    frame = pd.DataFrame(list(zip(*columns.values(), strict=True)), columns=pd.Index(columns, object), dtype=object)
    with pytest.raises(InputError):
        update_catalog(frame, store, merge=True)


def test_creating_a_product_without_a_catalogue_keeps_inactive_untitled_and_free_items_demoted(tmp_path):
    lines = make_clustered_orders(1000, group_count=4).assign(title=lambda rows: "Thing " + rows.sku, price=5.0)
    lines["time"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(4 * lines.order_id, "h")
    lines = lines[(lines.sku != "g0-1") | (lines.order_id < 400)].copy()
    lines.loc[lines.sku == "g0-2", "title"] = ""
    lines.loc[lines.sku == "g0-3", "price"] = 0
    train(lines, tmp_path, threads=1)
    set_attributes(tmp_path, "new", title="Kite")
    recommender = Recommender(tmp_path)
    for response in (recommender.recommend(["g0-0"]), recommender.bought_together("g0-0")):
        assert {"g0-1", "g0-2", "g0-3"}.isdisjoint(get_item_ids(response))
